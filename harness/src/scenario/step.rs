//! The verbs. Their doc comments become the schema that editors show.

mod action;
mod expectation;
mod fault;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::action::*;
pub use self::expectation::*;
pub use self::fault::*;
use super::value::{Errno, Name, Span, Texts};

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
    /// Writes seeded bytes to a file or a device, and syncs them.
    Write(Write),
    /// Checks that a file holds exactly, or a device starts with, what was last written to it.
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
    /// Runs `kubectl croft` on the host, in the scenario's namespace.
    Croft(Croft),
    /// Runs the program given as --csi-sanity on a node, against its agent's socket.
    CsiSanity(CsiSanity),
    /// Installs or upgrades the chart.
    Install(Install),
    /// Uninstalls the chart, and waits until the agents are gone.
    Uninstall(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),

    /// Has the agent halt the next operation that reaches a crash point.
    ArmCrash(ArmCrash),
    /// Kills the agent with SIGKILL, and waits until kubelet has started it again.
    KillAgent(KillAgent),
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
    /// Erases etcd, and brings back the nodes and the scenario's namespace, but not croft.
    WipeEtcd(#[expect(dead_code, reason = "it only has to parse")] Option<Nothing>),
    /// Drops all traffic between a node and the cluster.
    CutNetwork(OnOneNode),
    /// Reconnects a node.
    RestoreNetwork(OnOneNode),
    /// Shuts a node down in good order, and boots it.
    Reboot(OnOneNode),
    /// Stops a node's machine at once.
    PowerCut(PowerCut),
    /// Boots a node, and waits for its agent.
    PowerOn(OnOneNode),
    /// Unmounts a disk and unplugs it.
    DetachDisk(OnOneDisk),
    /// Plugs the original disk back in and mounts it, or moves another node's here.
    AttachDisk(AttachDisk),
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
    /// Counts the objects of a kind that have certain fields.
    ExpectObjects(ExpectObjects),
    /// Checks what a script prints, in a pod or on a node. It may run many times, so it must change nothing.
    ExpectOutput(ExpectOutput),
    /// Checks a node's agent.
    ExpectAgent(ExpectAgent),
    /// Checks what `kubectl croft` prints. It may run many times, so it must change nothing.
    ExpectCroft(ExpectCroft),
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
    ($verb:ident + plugin $(+ $more:ident)* { $($fields:tt)* }) => {
        fields! { $verb $(+ $more)* {
            /// What follows `kubectl croft`.
            pub args: Vec<String>,
            /// Its standard input.
            pub input: Option<String>,
            /// The exit status that it must have. The default is 0.
            pub status: Option<i32>,
            /// What it must print, on either stream.
            #[serde(default)]
            pub contains: Texts,
            /// What it must not print.
            #[serde(default)]
            pub lacks: Texts,
            $($fields)*
        }}
        impl $verb {
            pub fn call(&self) -> Call<'_> {
                let Self { args, input, status, contains, lacks, .. } = self;
                Call { args, input: input.as_deref().unwrap_or_default(), status: *status, contains, lacks }
            }
        }
    };
}
pub(super) use fields;

/// A run of the plugin, and how it must end.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub args: &'a [String],
    pub input: &'a str,
    pub status: Option<i32>,
    pub contains: &'a Texts,
    pub lacks: &'a Texts,
}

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

fields! { Nothing {} }
