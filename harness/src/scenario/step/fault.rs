//! The fields of the verbs that disturb.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields;
use crate::scenario::value::Name;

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

fields! { AttachDisk {
    pub node: Name,
    /// The default is `pool`, which holds the default pool.
    pub disk: Option<Name>,
    /// Moves here the disk that this other node began with.
    pub from: Option<Name>,
}}

fields! { ArmCrash {
    pub node: Name,
    /// A name that `croft crash-points` lists.
    pub point: Name,
}}

fields! { KillAgent {
    pub node: Name,
    /// First waits until an operation has halted at this armed crash point.
    pub at: Option<Name>,
    /// With `false`, goes on while the agent is still down.
    pub wait: Option<bool>,
}}

fields! { PowerCut {
    pub node: Name,
    /// First waits until an operation has halted at this armed crash point.
    pub at: Option<Name>,
}}
