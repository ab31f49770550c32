//! The fields of the fault verbs, which disrupt the agent, a node or a disk, or restore one.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields;
use crate::scenario::value::{Name, Texts};

fields! {
    /// The node that a verb acts on.
    NodeFault {
        pub node: Name,
    }
}

fields! {
    /// A stopped agent to start.
    StartAgent {
        pub node: Name,
        /// With `false`, the step does not wait for the agent to be Ready.
        pub wait: Option<bool>,
    }
}

fields! {
    /// The API requests to leave unanswered.
    HoldRequests {
        pub node: Name,
        /// Texts that the request's method and URL must all hold, such as
        /// `POST /api/v1/persistentvolumes`. The default is every request.
        #[serde(default)]
        pub matching: Texts,
    }
}

fields! {
    /// The disk that a verb acts on.
    DiskFault {
        pub node: Name,
        /// A disk declared for the node. The default is `pool`, which holds the default pool.
        pub disk: Option<Name>,
    }
}

fields! {
    /// A disk to slow down.
    SlowDisk {
        pub node: Name,
        /// A disk declared for the node. The default is `pool`, which holds the default pool.
        pub disk: Option<Name>,
        /// The most requests that the disk serves each second.
        pub iops: NonZeroU32,
    }
}

impl SlowDisk {
    /// Returns the fields that name the disk.
    pub fn disk(&self) -> DiskFault {
        DiskFault {
            node: self.node.clone(),
            disk: self.disk.clone(),
        }
    }
}

fields! {
    /// A disk to plug into a node.
    AttachDisk {
        pub node: Name,
        /// The disk's name. The default is `pool`, which holds the default pool.
        pub disk: Option<Name>,
        /// Moves the disk that this other node began with to `node`.
        pub from: Option<Name>,
    }
}

fields! {
    /// A crash point to arm in a node's agent.
    ArmCrash {
        pub node: Name,
        /// A name that `croft crash-points` lists.
        pub point: Name,
    }
}

fields! {
    /// An agent to kill.
    KillAgent {
        pub node: Name,
        /// First waits until an operation has halted at this armed crash point.
        pub at: Option<Name>,
        /// With `false`, the step does not wait for the agent to restart.
        pub wait: Option<bool>,
    }
}

fields! {
    /// A node whose power is to be cut.
    PowerCut {
        pub node: Name,
        /// First waits until an operation has halted at this armed crash point.
        pub at: Option<Name>,
    }
}
