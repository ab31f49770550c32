//! The fields of the `expect-` verbs, which poll the cluster until it is in a given state.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Command, Object, PluginCall, ReclaimPolicy, Target, Timing, fields};
use crate::scenario::value::{Amount, Errno, Name, Texts, TimeSpan};

/// The `status.phase` of a PVC, a PV or a pod.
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

/// The process on a node whose metrics are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Exporter {
    #[default]
    Agent,
    Kubelet,
}

fields! {
    /// The expected state of a PVC.
    ExpectClaim + timing {
        pub name: Name,
        pub phase: Option<Phase>,
        /// The node that holds the PVC's volume.
        pub node: Option<Name>,
        /// The capacity in the PVC's status.
        pub capacity: Option<Amount>,
    }
}

fields! {
    /// The expected state of a pod.
    ExpectPod + timing {
        pub name: Name,
        pub phase: Option<Phase>,
        pub ready: Option<bool>,
        pub node: Option<Name>,
        /// The sum of the restart counts of the pod's containers.
        pub restarts: Option<Amount>,
    }
}

fields! {
    /// The expected state of a PVC's PV, and of its volume on the node.
    ExpectVolume + timing {
        pub claim: Name,
        /// Whether the PV exists.
        pub exists: Option<bool>,
        pub phase: Option<Phase>,
        pub capacity: Option<Amount>,
        pub reclaim: Option<ReclaimPolicy>,
        /// With `true`, the volume's directory and record are both in the pool. With `false`,
        /// neither is.
        pub on_disk: Option<bool>,
        /// With `true`, the pool's disk must be away. Otherwise `on-disk: false` holds only while
        /// the disk is there.
        #[serde(default)]
        pub disk_away: bool,
        /// The number of loop devices on the backing file of a block or isolated volume.
        pub loops: Option<Amount>,
    }
}

impl ExpectVolume {
    /// Returns true if the step expects anything of the PV, as opposed to the volume on the node.
    pub fn has_pv_fields(&self) -> bool {
        self.exists.is_some()
            || self.phase.is_some()
            || self.capacity.is_some()
            || self.reclaim.is_some()
    }
}

fields! {
    /// The expected state of a VolumeSnapshot, and of its snapshot on the node.
    ExpectSnapshot + timing {
        pub name: Name,
        pub ready: Option<bool>,
        /// The `restoreSize` in its status.
        pub size: Option<Amount>,
        /// With `true`, the snapshot's directory and record are both in a pool. With `false`,
        /// neither is.
        pub on_disk: Option<bool>,
        /// The space that is allocated to the snapshot, which is the limit of its project quota.
        pub promised: Option<Amount>,
    }
}

fields! {
    /// An event that is expected on an object.
    ExpectEvent + timing + target {
        /// A reason of croft or of Kubernetes, or one that the scenario lists under `reasons`.
        pub reason: Option<Name>,
        /// Text that the event's message must contain.
        pub contains: Option<String>,
        /// How many times such an event was reported. The default is at least once.
        pub count: Option<Amount>,
    }
}

fields! {
    /// The expected project quota of a PVC's volume.
    ExpectQuota + timing {
        pub claim: Name,
        /// The hard limit on bytes. For a block or isolated volume, the length of its fully
        /// allocated backing file.
        pub limit: Option<Amount>,
        /// The bytes in use.
        pub used: Option<Amount>,
        /// The hard limit on inodes.
        pub inode_limit: Option<Amount>,
        /// The inodes in use.
        pub inodes: Option<Amount>,
    }
}

fields! {
    /// The volumes that this scenario is expected to have added to a pool.
    ExpectPool + timing {
        pub node: Name,
        /// The pool's name. The default is `default`.
        pub pool: Option<Name>,
        /// With `true`, the pool's disk must be away. Otherwise it must be there, unless a step has
        /// moved it to another node.
        #[serde(default)]
        pub disk_away: bool,
        /// The number of volume directories.
        pub volumes: Option<Amount>,
        /// The space allocated to the volumes: the sum of their byte limits, as `expect-quota`
        /// reads them.
        pub promised: Option<Amount>,
    }
}

fields! {
    /// The expected value of a Prometheus metric.
    ExpectMetric + timing {
        pub node: Name,
        #[serde(default)]
        pub from: Exporter,
        pub name: Name,
        /// Selects the series that are labelled with this PVC and its namespace.
        pub claim: Option<Name>,
        /// Selects the series that have these labels.
        #[serde(default)]
        pub labels: BTreeMap<String, String>,
        /// The sum of the selected series, rounded up. At least one series must be selected.
        pub value: Option<Amount>,
        /// With `true`, no series may be selected.
        #[serde(default)]
        pub absent: bool,
    }
}

fields! {
    /// The expected state of any object.
    ExpectObject + timing + target {
        /// Fields that the object must have. Each item of a list must match some item of the
        /// object's list, and null matches an absent field.
        pub matches: Option<Object>,
        /// With `true`, the object must not exist.
        #[serde(default)]
        pub absent: bool,
        /// With `true`, nothing may write to the object once this step has started. Requires `for`.
        #[serde(default)]
        pub unchanged: bool,
    }
}

fields! {
    /// The expected number of objects of a kind.
    ExpectObjects + timing {
        pub kind: String,
        /// The namespace to list. The default is the scenario's.
        pub namespace: Option<String>,
        /// Counts only the objects that have these fields, as `expect-object` compares them.
        #[serde(default)]
        pub matches: Object,
        /// The number of objects that match. The default is at least one.
        pub count: Option<Amount>,
    }
}

fields! {
    /// A script to run in a pod or on a node until it gives the expected result.
    ExpectOutput + timing + script {
        pub pod: Option<Name>,
        pub node: Option<Name>,
    }
}

fields! {
    /// The expected state of a node's agent.
    ExpectAgent + timing {
        pub node: Name,
        pub ready: Option<bool>,
        /// Text that the agent must have logged since the scenario began.
        pub log: Option<String>,
    }
}

fields! {
    /// A `kubectl croft` command to run until it gives the expected result.
    ExpectCroft + timing + plugin {}
}
