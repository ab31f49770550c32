//! The fields of the action verbs, which create and change objects and run programs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Object, PluginCall, Target, fields};
use crate::scenario::value::{Errno, Name, ShortOrLong, Size, Texts};

/// The reclaim policy of a StorageClass or a PV.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimPolicy {
    Delete,
    Retain,
}

/// The access mode of a PVC.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[expect(clippy::enum_variant_names, reason = "these are Kubernetes' names")]
pub enum Access {
    ReadWriteOnce,
    ReadWriteOncePod,
    ReadWriteMany,
    ReadOnlyMany,
}

fields! {
    /// A StorageClass to create.
    Class {
        pub name: Name,
        /// The reclaim policy. The default is Delete.
        pub reclaim: Option<ReclaimPolicy>,
        #[serde(default)]
        pub parameters: BTreeMap<String, String>,
        #[serde(default)]
        pub mount_options: Vec<String>,
    }
}

fields! {
    /// A PVC to create.
    Claim {
        pub name: Name,
        pub size: Size,
        /// The StorageClass. The default is `local`.
        pub class: Option<Name>,
        /// Selects this node for the PVC, as the scheduler would, so that no pod is needed.
        pub node: Option<Name>,
        /// The access mode. The default is ReadWriteOnce.
        pub access: Option<Access>,
        /// With `true`, asks for a raw block volume.
        #[serde(default)]
        pub block: bool,
        /// The PVC to clone.
        pub from: Option<Name>,
        /// The VolumeSnapshot to restore.
        pub restore: Option<Name>,
        /// Binds the volume that this earlier PVC left behind, re-creating its PV if necessary.
        pub volume_of: Option<Name>,
        /// More fields for the PVC's spec.
        pub spec: Option<Object>,
    }
}

fields! {
    /// A VolumeSnapshot to create.
    Snapshot {
        pub name: Name,
        /// The PVC to take it of.
        pub claim: Name,
        /// With this or `parameters`, it gets a VolumeSnapshotClass of its own, in place of the
        /// driver's default.
        pub policy: Option<ReclaimPolicy>,
        #[serde(default)]
        pub parameters: BTreeMap<String, String>,
        /// With `false`, the step does not wait until it is ready.
        pub wait: Option<bool>,
    }
}

fields! {
    /// A pod to start.
    Pod {
        pub name: Name,
        /// The node that the scheduler must choose. The default is any of the scenario's nodes.
        pub node: Option<Name>,
        /// The PVC to mount at each path.
        #[serde(default)]
        pub mounts: BTreeMap<String, ShortOrLong<String, Mount>>,
        /// The block PVC to attach at each device path.
        #[serde(default)]
        pub devices: BTreeMap<String, ShortOrLong<String, Device>>,
        #[serde(default)]
        pub privileged: bool,
        /// The user and group ID to run as. The default is root.
        pub user: Option<u32>,
        pub fs_group: Option<u32>,
        /// With `false`, the step does not wait for the pod to run.
        pub wait: Option<bool>,
    }
}

fields! {
    /// A volume mounted in a pod, with options.
    Mount {
        /// The PVC to mount. With `ephemeral`, it is created with the pod and named POD-CLAIM.
        pub claim: String,
        #[serde(default)]
        pub read_only: bool,
        pub sub_path: Option<String>,
        /// Mounts a generic ephemeral volume of this size.
        pub ephemeral: Option<Size>,
    }
}

impl ShortOrLong<String, Mount> {
    /// Returns the mount in its long form. The short form is just the name of a PVC.
    pub fn mount(&self) -> Mount {
        match self {
            Self::Short(claim) => Mount {
                claim: claim.clone(),
                read_only: false,
                sub_path: None,
                ephemeral: None,
            },
            Self::Long(mount) => mount.clone(),
        }
    }
}

fields! {
    /// A block volume attached to a pod, with options.
    Device {
        pub claim: String,
        #[serde(default)]
        pub read_only: bool,
    }
}

impl ShortOrLong<String, Device> {
    /// Returns the device in its long form. The short form is just the name of a PVC.
    pub fn device(&self) -> Device {
        match self {
            Self::Short(claim) => Device {
                claim: claim.clone(),
                read_only: false,
            },
            Self::Long(device) => device.clone(),
        }
    }
}

fields! {
    /// Where to write data, and how much.
    Write {
        /// The pod to write from.
        pub pod: Option<Name>,
        /// Writes from the node straight into this PVC's volume, with no pod.
        pub claim: Option<Name>,
        /// A file or a device in the pod, or a file in the PVC's volume. Omit it if `claim` is a
        /// block PVC.
        pub path: Option<String>,
        pub size: Size,
        /// The write must fail with this error.
        pub fails: Option<Errno>,
        /// With `false`, skips the sync and leaves the data in the node's memory.
        pub sync: Option<bool>,
    }
}

fields! {
    /// Where to read data back from. The fields mean the same as in `write`.
    Verify {
        pub pod: Option<Name>,
        pub claim: Option<Name>,
        pub path: Option<String>,
    }
}

fields! {
    /// A PVC and the size that it is to request.
    Resize {
        pub claim: Name,
        pub size: Size,
    }
}

fields! {
    /// An object to delete.
    Delete + target {
        /// With `false`, the step does not wait until the object is gone.
        pub wait: Option<bool>,
    }
}

fields! {
    /// An object and a change to make to it.
    Patch + target {
        /// The JSON merge patch.
        pub merge: Object,
        /// The field manager that the request names. The default is `croft-lab`.
        pub field_manager: Option<String>,
    }
}

fields! {
    /// A script to run in a pod.
    Exec + script {
        pub pod: Name,
    }
}

fields! {
    /// A script to run as root on a node.
    OnNode + script {
        pub node: Name,
        /// A script that restores the node. It runs when the scenario ends, passed or failed.
        pub undo: Option<String>,
    }
}

fields! {
    /// A dry-run API request to make with an agent's token.
    AsAgent + target {
        /// The node whose agent supplies the token.
        pub on: Name,
        /// An object to create, in place of a target.
        pub create: Option<Object>,
        /// A merge patch for the target. With neither `merge` nor `create`, the request deletes the
        /// target.
        pub merge: Option<Object>,
        /// The subresource that `merge` is sent to, such as `status`.
        pub subresource: Option<String>,
        /// The field manager that the request names. An agent names none.
        pub field_manager: Option<String>,
        /// The request must be denied, with this text in the reason. Without `denied`, the request
        /// must be allowed.
        pub denied: Option<String>,
    }
}

fields! {
    /// A run of csi-sanity.
    CsiSanity {
        pub node: Name,
        /// With `true`, tests raw block volumes.
        #[serde(default)]
        pub block: bool,
    }
}

fields! {
    /// A run of some of Kubernetes' storage suites.
    StorageSuites {
        /// The suites, as the names of their specs give them, such as `subPath`.
        pub names: Texts,
        /// A spec whose name holds one of these texts is not run.
        #[serde(default)]
        pub except: Texts,
    }
}

fields! {
    /// An installation or upgrade of the chart.
    Install {
        /// Chart values. They override the values in the scenario's `agent`.
        #[serde(default)]
        pub values: Object,
        /// With `false`, the step waits only for the agents to start, and not for them to be Ready.
        pub wait: Option<bool>,
    }
}

fields! {
    /// A run of `kubectl croft`.
    Croft + plugin {
        /// Kills the plugin with SIGKILL as soon as it has printed this text.
        pub interrupt_at: Option<String>,
    }
}

fields! {
    /// A run of `kubectl croft` that goes on in the background.
    StartCroft {
        /// The arguments that follow `kubectl croft`.
        pub args: Vec<String>,
        /// The step ends once the plugin has printed this text.
        pub until: Option<String>,
    }
}

fields! {
    /// How the run in the background must end.
    EndCroft {
        /// Kills the plugin with SIGKILL, if it still runs. Its exit status is not compared.
        #[serde(default)]
        pub kill: bool,
        /// The exit status that the plugin must have. The default is 0.
        pub status: Option<i32>,
        /// Text that the plugin must have printed, on standard output or standard error.
        #[serde(default)]
        pub contains: Texts,
        /// Text that the plugin must not have printed.
        #[serde(default)]
        pub lacks: Texts,
    }
}

impl EndCroft {
    /// Returns the result that is expected of the run.
    pub fn call(&self) -> PluginCall<'_> {
        PluginCall {
            args: &[],
            input: "",
            status: self.status,
            contains: &self.contains,
            lacks: &self.lacks,
        }
    }
}

fields! {
    /// A script to run on the host, in the home directory of the plugin's user.
    OnHost + script {}
}
