//! The fields of the verbs that act.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Command, Object, Target, fields};
use crate::scenario::value::{Either, Errno, Name, Size, Texts};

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
    /// With `true`, asks for a raw block volume.
    #[serde(default)]
    pub block: bool,
    /// Makes it a clone of this claim.
    pub from: Option<Name>,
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
    /// The block claim to attach at each path.
    #[serde(default)]
    pub devices: BTreeMap<String, Either<String, Device>>,
    #[serde(default)]
    pub privileged: bool,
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

fields! { Device {
    pub claim: String,
    #[serde(default)]
    pub read_only: bool,
}}

impl Either<String, Device> {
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

fields! { Write {
    /// The pod to write from.
    pub pod: Option<Name>,
    /// Writes from the node straight into this claim's volume, with no pod.
    pub claim: Option<Name>,
    /// A file or a device in the pod, or a file in the claim's volume. A block claim takes none.
    pub path: Option<String>,
    pub size: Size,
    /// The write must fail with this error.
    pub fails: Option<Errno>,
    /// With `false`, leaves the data in the node's memory.
    pub sync: Option<bool>,
}}

fields! { Verify {
    pub pod: Option<Name>,
    pub claim: Option<Name>,
    pub path: Option<String>,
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

fields! { CsiSanity {
    pub node: Name,
    /// With `true`, tests raw block volumes.
    #[serde(default)]
    pub block: bool,
}}

fields! { Install {
    /// Chart values, over those of the scenario's `agent`.
    #[serde(default)]
    pub values: Object,
    /// With `false`, waits only for the agents to start, and not for them to be Ready.
    pub wait: Option<bool>,
}}

fields! { Croft + plugin {
    /// Kills it with SIGKILL as soon as it has printed this.
    pub interrupt_at: Option<String>,
}}
