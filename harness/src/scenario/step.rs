//! The verbs. Their doc comments become the schema that editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::value::{Amount, Either, Errno, Name, Size, Span};

pub type Object = Map<String, Value>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Creates a StorageClass of croft's.
    Class(Class),
    /// Creates a claim.
    Claim(Claim),
    /// Starts a pod of the tools image, and waits until it runs.
    Pod(Pod),
    /// Writes a file of seeded bytes, and syncs it and its folder.
    Write(Write),
    /// Checks that a file holds exactly what was last written to it.
    Verify(Verify),
    /// Changes a claim's request.
    Resize(Resize),
    /// Deletes an object, and waits until it is gone.
    Delete(Delete),
    /// Creates any object.
    Apply(Object),
    /// Changes an object with a JSON merge patch.
    Patch(Patch),
    /// Runs a shell script in a pod.
    Exec(Exec),
    /// Runs a shell script as root on a node.
    OnNode(OnNode),
    /// Makes a request with a node's agent's own token, as a dry run.
    AsAgent(AsAgent),
    /// Installs or upgrades the chart.
    Install(Install),
    /// Uninstalls the chart, and waits until the agents are gone.
    Uninstall(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),

    /// Kills the agent with SIGKILL, and waits until kubelet has started it again.
    KillAgent(OnOneNode),
    /// Stops the agent with SIGTERM, and keeps it stopped.
    StopAgent(OnOneNode),
    /// Starts a stopped agent.
    StartAgent(StartAgent),
    /// Restarts kubelet, and waits until the agent is registered again.
    RestartKubelet(OnOneNode),
    /// Kills the API server.
    StopApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Starts the API server.
    StartApi(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Drops all traffic between a node and the cluster.
    CutNetwork(OnOneNode),
    /// Reconnects a node.
    RestoreNetwork(OnOneNode),
    /// Shuts a node down in good order, and boots it.
    Reboot(OnOneNode),
    /// Stops a node's machine at once.
    PowerCut(OnOneNode),
    /// Boots a node, and waits for its agent.
    PowerOn(OnOneNode),
    /// Unmounts a disk and unplugs it.
    DetachDisk(OnOneDisk),
    /// Plugs the original disk back in and mounts it.
    AttachDisk(OnOneDisk),
    /// Puts a blank disk in a disk's place.
    ReplaceDisk(OnOneDisk),
    /// Deletes the Node object, while its machine runs on.
    DeleteNode(OnOneNode),
    /// Has kubelet register a deleted Node again, and waits for its agent.
    RegisterNode(OnOneNode),

    /// Checks a claim.
    ExpectClaim(ExpectClaim),
    /// Checks a pod.
    ExpectPod(ExpectPod),
    /// Checks a claim's PersistentVolume and directory, also after the claim is deleted.
    ExpectVolume(ExpectVolume),
    /// Checks the events of an object.
    ExpectEvent(ExpectEvent),
    /// Checks a volume's project quota, as xfs_quota reports it.
    ExpectQuota(ExpectQuota),
    /// Checks what this scenario has put in a pool.
    ExpectPool(ExpectPool),
    /// Checks a Prometheus metric of the agent or of kubelet.
    ExpectMetric(ExpectMetric),
    /// Checks the fields of any object.
    ExpectObject(ExpectObject),
    /// Checks what a script prints, in a pod or on a node. It may run many times, so it must change nothing.
    ExpectOutput(ExpectOutput),
    /// Checks a node's agent.
    ExpectAgent(ExpectAgent),
}

/// How long an expectation may take to hold, and how long it must then last.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub within: Option<Span>,
    pub lasting: Option<Span>,
}

/// The object that a step is about. Exactly one of the ways to name it must be used.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    pub pod: &'a Option<Name>,
    pub claim: &'a Option<Name>,
    pub volume: &'a Option<Name>,
    pub class: &'a Option<Name>,
    pub node: &'a Option<Name>,
    pub kind: &'a Option<String>,
    pub name: &'a Option<Name>,
    pub namespace: &'a Option<String>,
}

/// Declares a verb's fields. Shared groups are spliced in, since `serde(flatten)` would lose line numbers.
macro_rules! fields {
    ($(#[$meta:meta])* $verb:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $verb { $($fields)* }
    };
    ($verb:ident + patience $(+ $more:ident)* { $($fields:tt)* }) => {
        fields! { $verb $(+ $more)* {
            $($fields)*
            /// How long the state may take to appear. The default is 1m, or no time at all beside `for`.
            pub within: Option<Span>,
            /// How long the state must then last.
            #[serde(rename = "for")]
            pub lasting: Option<Span>,
        }}
        impl $verb {
            pub fn patience(&self) -> Patience {
                Patience { within: self.within, lasting: self.lasting }
            }
        }
    };
    ($verb:ident + target $(+ $more:ident)* { $($fields:tt)* }) => {
        fields! { $verb $(+ $more)* {
            pub pod: Option<Name>,
            pub claim: Option<Name>,
            /// The PersistentVolume of this claim.
            pub volume: Option<Name>,
            pub class: Option<Name>,
            pub node: Option<Name>,
            /// Any kind of object, with `name`.
            pub kind: Option<String>,
            pub name: Option<Name>,
            /// With `kind`. The default is the scenario's own.
            pub namespace: Option<String>,
            $($fields)*
        }}
        impl $verb {
            pub fn target(&self) -> Target<'_> {
                let Self { pod, claim, volume, class, node, kind, name, namespace, .. } = self;
                Target { pod, claim, volume, class, node, kind, name, namespace }
            }
        }
    };
    ($verb:ident + script $(+ $more:ident)* { $($fields:tt)* }) => {
        fields! { $verb $(+ $more)* {
            $($fields)*
            /// The script, run by `sh -eu`.
            pub run: String,
            /// Its arguments, $1 and on.
            #[serde(default)]
            pub args: Vec<String>,
            /// The exit status that it must have. The default is 0.
            pub status: Option<i32>,
            /// It must fail, and print this error.
            pub fails: Option<Errno>,
            /// All that it must print, white space at either end aside.
            pub output: Option<String>,
            /// Something that it must print.
            pub contains: Option<String>,
        }}
        impl $verb {
            pub fn command(&self) -> Command<'_> {
                let Self { run, args, status, fails, output, contains, .. } = self;
                Command { run, args, status: *status, fails: *fails, output, contains }
            }
        }
    };
}
pub(super) use fields;

/// A script, and how it must end.
#[derive(Debug, Clone, Copy)]
pub struct Command<'a> {
    pub run: &'a str,
    pub args: &'a [String],
    pub status: Option<i32>,
    pub fails: Option<Errno>,
    pub output: &'a Option<String>,
    pub contains: &'a Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Reclaim {
    Delete,
    Retain,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::enum_variant_names, reason = "these are Kubernetes' names")]
pub enum Access {
    ReadWriteOnce,
    ReadWriteOncePod,
    ReadWriteMany,
    ReadOnlyMany,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Bound,
    Lost,
    Available,
    Released,
    Running,
    Succeeded,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Exporter {
    #[default]
    Agent,
    Kubelet,
}

fields! { Nothing {} }

fields! { OnOneNode { pub node: Name, } }

fields! { StartAgent {
    pub node: Name,
    /// With `false`, goes on without waiting for the agent to be Ready.
    pub wait: Option<bool>,
}}

fields! { OnOneDisk {
    pub node: Name,
    /// A disk declared for the node. The default is `pool`, which holds the default pool.
    pub disk: Option<Name>,
}}

fields! { Class {
    pub name: Name,
    /// The default is Delete.
    pub reclaim: Option<Reclaim>,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    #[serde(default)]
    pub mount_options: Vec<String>,
}}

fields! { Claim {
    pub name: Name,
    pub size: Size,
    /// The default is `local`.
    pub class: Option<Name>,
    /// Places the claim on this node, as the scheduler would, with no pod.
    pub node: Option<Name>,
    /// The default is ReadWriteOnce.
    pub access: Option<Access>,
    /// Binds the volume that this earlier claim left behind, re-creating its PersistentVolume if need be.
    pub volume_of: Option<Name>,
    /// More fields for the claim's spec.
    pub spec: Option<Object>,
}}

fields! { Pod {
    pub name: Name,
    /// The node that the scheduler must choose. The default is any of the scenario's.
    pub node: Option<Name>,
    /// The claim to mount at each path.
    #[serde(default)]
    pub mounts: BTreeMap<String, Either<String, Mount>>,
    /// The user and group id to run as. The default is root.
    pub user: Option<u32>,
    pub fs_group: Option<u32>,
    /// With `false`, goes on without waiting for the pod to run.
    pub wait: Option<bool>,
}}

fields! { Mount {
    /// The claim. With `ephemeral`, it is created with the pod and is named POD-CLAIM.
    pub claim: String,
    #[serde(default)]
    pub read_only: bool,
    pub sub_path: Option<String>,
    /// Makes it a generic ephemeral volume of this size.
    pub ephemeral: Option<Size>,
}}

impl Either<String, Mount> {
    pub fn mount(&self) -> Mount {
        match self {
            Self::Short(claim) => Mount { claim: claim.clone(), read_only: false, sub_path: None, ephemeral: None },
            Self::Long(mount) => mount.clone(),
        }
    }
}

fields! { Write {
    /// The pod to write from.
    pub pod: Option<Name>,
    /// Writes from the node straight into this claim's directory, with no pod.
    pub claim: Option<Name>,
    /// A path in the pod, or in the claim's volume.
    pub path: String,
    pub size: Size,
    /// The write must fail with this error.
    pub fails: Option<Errno>,
    /// With `false`, leaves the data in the node's memory.
    pub sync: Option<bool>,
}}

fields! { Verify {
    pub pod: Option<Name>,
    pub claim: Option<Name>,
    pub path: String,
}}

fields! { Resize {
    pub claim: Name,
    pub size: Size,
}}

fields! { Delete + target {
    /// With `false`, goes on without waiting for the object to go.
    pub wait: Option<bool>,
}}

fields! { Patch + target { pub merge: Object, } }

fields! { Exec + script { pub pod: Name, } }

fields! { OnNode + script {
    pub node: Name,
    /// A script that puts the node back, run when the scenario ends, whatever its verdict.
    pub undo: Option<String>,
}}

fields! { AsAgent + target {
    /// The node whose agent's token is used.
    pub on: Name,
    /// An object to create, in place of a target.
    pub create: Option<Object>,
    /// A merge patch for the target. With neither this nor `create`, the target is deleted.
    pub merge: Option<Object>,
    /// The request must be denied, with this in the reason. Without it, the request must be allowed.
    pub denied: Option<String>,
}}

fields! { Install {
    /// Chart values, over those of the scenario's `agent`.
    #[serde(default)]
    pub values: Object,
    /// With `false`, waits only for the agents to start, and not for them to be Ready.
    pub wait: Option<bool>,
}}

fields! { ExpectClaim + patience {
    pub name: Name,
    pub phase: Option<Phase>,
    /// The node that its volume is on.
    pub node: Option<Name>,
    /// The capacity in its status.
    pub capacity: Option<Amount>,
}}

fields! { ExpectPod + patience {
    pub name: Name,
    pub phase: Option<Phase>,
    pub ready: Option<bool>,
    pub node: Option<Name>,
    pub restarts: Option<Amount>,
}}

fields! { ExpectVolume + patience {
    pub claim: Name,
    /// Whether the PersistentVolume exists.
    pub exists: Option<bool>,
    pub phase: Option<Phase>,
    pub capacity: Option<Amount>,
    pub reclaim: Option<Reclaim>,
    /// With `true`, its directory and its record are in the pool. With `false`, neither is.
    pub on_disk: Option<bool>,
}}

fields! { ExpectEvent + patience + target {
    pub reason: Option<String>,
    /// Something that the message must hold.
    pub contains: Option<String>,
    /// How often such an event was reported. The default is at least once.
    pub count: Option<Amount>,
}}

fields! { ExpectQuota + patience {
    pub claim: Name,
    /// The hard limit on bytes.
    pub limit: Option<Amount>,
    pub used: Option<Amount>,
    /// The hard limit on inodes.
    pub inode_limit: Option<Amount>,
    pub inodes: Option<Amount>,
}}

fields! { ExpectPool + patience {
    pub node: Name,
    /// The default is `default`.
    pub pool: Option<Name>,
    /// The number of volume directories.
    pub volumes: Option<Amount>,
    /// The sum of their byte limits.
    pub promised: Option<Amount>,
}}

fields! { ExpectMetric + patience {
    pub node: Name,
    #[serde(default)]
    pub from: Exporter,
    pub name: String,
    /// Keeps the series that are labelled with this claim and its namespace.
    pub claim: Option<Name>,
    /// Keeps the series that have these labels.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The sum of the series kept, rounded up. There must be at least one.
    pub value: Option<Amount>,
    /// There must be no such series.
    #[serde(default)]
    pub absent: bool,
}}

fields! { ExpectObject + patience + target {
    /// Fields that it must have. Each item of a list must match some item found, and null matches absence.
    pub matches: Option<Object>,
    /// It must not exist.
    #[serde(default)]
    pub absent: bool,
    /// It must not be written to from the start of this step on. Use it with `for`.
    #[serde(default)]
    pub unchanged: bool,
}}

fields! { ExpectOutput + patience + script {
    pub pod: Option<Name>,
    pub node: Option<Name>,
}}

fields! { ExpectAgent + patience {
    pub node: Name,
    pub ready: Option<bool>,
    /// Something that it must have logged since the scenario began.
    pub log: Option<String>,
}}
