//! The fields of the verbs that check.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Command, Object, Patience, Reclaim, Target, fields};
use crate::scenario::value::{Amount, Errno, Name, Span, Texts};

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
    /// The number of loop devices on the file of a block or isolated volume.
    pub loops: Option<Amount>,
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
    /// The hard limit on bytes. For a block or isolated volume, the length of its fully allocated file.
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
    /// The sum of their byte limits, as `expect-quota` reads them.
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

fields! { ExpectObjects + patience {
    pub kind: String,
    /// The default is the scenario's own.
    pub namespace: Option<String>,
    /// Counts only those with these fields, as `expect-object` compares them.
    #[serde(default)]
    pub matches: Object,
    /// The default is at least one.
    pub count: Option<Amount>,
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

fields! { ExpectCroft + patience + plugin {} }
