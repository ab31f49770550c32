//! The verbs of a scenario's steps. Their doc comments become the schema that editors show.

mod action;
mod expectation;
mod fault;
mod groups;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::action::*;
pub use self::expectation::*;
pub use self::fault::*;
pub(super) use self::groups::fields;
pub use self::groups::{Command, PluginCall, Target, Timing};

/// A free-form mapping: all or part of a Kubernetes object, or chart values.
pub type Object = Map<String, Value>;

/// One step of a scenario: a verb and its fields.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    // Actions.
    /// Creates a StorageClass with croft as its provisioner.
    Class(Class),
    /// Creates a PVC.
    Claim(Claim),
    /// Starts a pod of the tools image, and waits until it runs.
    Pod(Pod),
    /// Creates a VolumeSnapshot of a PVC, and waits until it is ready.
    Snapshot(Snapshot),
    /// Writes pseudo-random bytes, made from the run's seed, to a file or a device, and syncs them.
    Write(Write),
    /// Checks that a file holds exactly, or a device starts with, what was last written to it.
    Verify(Verify),
    /// Changes the storage that a PVC requests.
    Resize(Resize),
    /// Deletes an object, and waits until it is gone.
    Delete(Delete),
    /// Creates any Kubernetes object.
    Apply(Object),
    /// Changes an object with a JSON merge patch.
    Patch(Patch),
    /// Runs a shell script in a pod.
    Exec(Exec),
    /// Runs a shell script as root on a node.
    OnNode(OnNode),
    /// Makes a dry-run API request with the token of a node's agent.
    AsAgent(AsAgent),
    /// Runs `kubectl croft` on the host, in the scenario's namespace.
    Croft(Croft),
    /// Starts `kubectl croft`, and leaves it running beside the steps that follow.
    StartCroft(StartCroft),
    /// Waits for the `kubectl croft` that `start-croft` has left running, or kills it.
    EndCroft(EndCroft),
    /// Runs a shell script on the host, with `kubectl-croft` on its PATH.
    OnHost(OnHost),
    /// Runs the program given as --csi-sanity on a node, against the CSI socket of its agent.
    CsiSanity(CsiSanity),
    /// Runs storage suites of the program given as --e2e-test, side by side.
    StorageSuites(StorageSuites),
    /// Installs or upgrades the chart.
    Install(Install),
    /// Uninstalls the chart, and waits until the agents are gone.
    Uninstall(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Installs the snapshot CRDs and a controller again, after a step has removed them.
    InstallSnapshotApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Removes the snapshot CRDs and their controller.
    RemoveSnapshotApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),

    // Faults.
    /// Makes the agent halt the next operation that reaches a crash point.
    ArmCrash(ArmCrash),
    /// Kills the agent with SIGKILL, and waits until kubelet has started it again.
    KillAgent(KillAgent),
    /// Stops the agent with SIGTERM, and keeps it stopped.
    StopAgent(NodeFault),
    /// Starts a stopped agent.
    StartAgent(StartAgent),
    /// Restarts kubelet, and waits until the agent is registered again.
    RestartKubelet(NodeFault),
    /// Kills the API server.
    StopApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Starts the API server.
    StartApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Erases etcd, then restores the nodes and the scenario's namespace, but not croft.
    WipeEtcd(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Drops all traffic between a node and the cluster.
    CutNetwork(NodeFault),
    /// Reconnects a node to the cluster.
    RestoreNetwork(NodeFault),
    /// Silently drops the packets of the agent's open connections to the API server. New
    /// connections work.
    DropConnections(NodeFault),
    /// Leaves some of the agent's API requests unanswered for ever, on connections that stay open.
    HoldRequests(HoldRequests),
    /// Waits until a request has been held, and then has the agent's new requests answered.
    AnswerRequests(NodeFault),
    /// Shuts a node down cleanly, and boots it.
    Reboot(NodeFault),
    /// Stops a node's machine at once. Its disks lose what was not flushed.
    PowerCut(PowerCut),
    /// Boots a node, and waits for its agent.
    PowerOn(NodeFault),
    /// Unmounts a disk and unplugs it.
    DetachDisk(DiskFault),
    /// Plugs a node's original disk back in and mounts it, or moves another node's disk to it.
    AttachDisk(AttachDisk),
    /// Replaces a disk with a blank one.
    ReplaceDisk(DiskFault),
    /// Limits the requests that a disk serves each second.
    SlowDisk(SlowDisk),
    /// Leaves every request to a disk unanswered.
    HangDisk(DiskFault),
    /// Fails every read and write of a disk with an I/O error.
    FailDisk(DiskFault),
    /// Has a slow, hung or failing disk work normally.
    HealDisk(DiskFault),
    /// Deletes a Node object, while its machine keeps running.
    DeleteNode(NodeFault),
    /// Makes kubelet register a deleted Node again, and waits for the node's agent.
    RegisterNode(NodeFault),

    // Expectations.
    /// Checks a PVC.
    ExpectClaim(ExpectClaim),
    /// Checks a pod.
    ExpectPod(ExpectPod),
    /// Checks a PVC's PV and volume directory, even after the PVC is deleted.
    ExpectVolume(ExpectVolume),
    /// Checks a VolumeSnapshot and its data, even after the VolumeSnapshot is deleted.
    ExpectSnapshot(ExpectSnapshot),
    /// Checks the events of an object.
    ExpectEvent(ExpectEvent),
    /// Checks a volume's project quota, as xfs_quota reports it.
    ExpectQuota(ExpectQuota),
    /// Checks the volumes that this scenario has added to a pool.
    ExpectPool(ExpectPool),
    /// Checks a Prometheus metric of the agent or of kubelet.
    ExpectMetric(ExpectMetric),
    /// Checks the fields of any object.
    ExpectObject(ExpectObject),
    /// Counts the objects of a kind that have certain fields.
    ExpectObjects(ExpectObjects),
    /// Checks what a script prints, in a pod or on a node. The script may run many times, so it
    /// must change nothing.
    ExpectOutput(ExpectOutput),
    /// Checks a node's agent.
    ExpectAgent(ExpectAgent),
    /// Checks what `kubectl croft` prints. The command may run many times, so it must change
    /// nothing.
    ExpectCroft(ExpectCroft),
}

fields! {
    /// The empty mapping that follows a verb with no fields.
    Nothing {}
}
