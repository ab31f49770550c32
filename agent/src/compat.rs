//! The paths and names that this crate was released with.
//!
//! The code behind them lives in the crates under `crates/`, which new code imports directly.
//! `tests/public_api.rs` pins everything here.

pub use croft_model::{config, names, parameters, quantity};
pub use croft_sys::{crash, kernel::share_heap};

/// Reaching the API server.
pub mod cluster {
    use croft_kube::objects::{Precondition, delete_params};
    pub use croft_kube::{
        client::connect,
        request::{call, is_conflict, is_not_found as is_gone, is_refusal},
        watch::watch,
    };
    use kube::{Resource, api::DeleteParams};

    /// Confines a deletion to this object, and with `unchanged` to this version of it.
    pub fn exactly<K: Resource>(object: &K, unchanged: bool) -> DeleteParams {
        let precondition = if unchanged {
            Precondition::Unchanged
        } else {
            Precondition::SameUid
        };
        delete_params(object, precondition)
    }
}

/// Loop devices.
pub mod device {
    pub use croft_sys::loop_device::{backing_file_of as image_behind, kept_attached as kept, *};
}

/// Static discovery.
pub mod discovery {
    pub use croft_discovery::{cleaner, disk, settings};
    pub use croft_model::protocol::Withheld;
}

/// Mounting volumes in kubelet's directory.
pub mod mount {
    pub use croft_model::mount_options::{Options, Unsupported};
    pub use croft_sys::mount::{detach_loop_devices as release_devices, *};
}

/// One pool.
pub mod pool {
    pub use croft_model::{
        capacity::largest_volume, clock::now, location::LocatedVolume as Stored,
    };
    pub use croft_pool::{DeleteReason as Warrant, PoolStatus as Survey, VolumeStats as Vitals, *};
}

/// All the pools of a node.
pub mod pools {
    pub use croft_model::location::PoolRef as Hint;
    pub use croft_monitor::{Pools, most_available as roomiest};
}

/// Deleting the PVCs and PVs of volumes whose disk is lost.
pub mod release {
    pub use croft_kube::lost_volume::{Releaser, unattended};

    /// Changes to API objects.
    pub mod objects {
        pub use croft_kube::{
            objects::{
                Object, list, read, refresh, try_delete as delete, try_patch as patch,
                wait_until_gone as await_gone,
            },
            pv::{
                phase, reclaim_policy_or_default as policy,
                retain::{delete_keeping_data as remove_volume, set_retain as retain},
            },
            retry::Waiter as Patience,
            saved::{SAVED_LABEL, save},
        };

        pub use crate::cluster::exactly;
    }

    /// Which nodes are gone, and what was on them.
    pub mod plan {
        pub use croft_kube::{
            affinity::matches_node as admits,
            lost_volume::plan::{
                awaited_node as selection, has_lost_its_node as stranded,
                must_delete_pod as must_go, name_each_other as belong_together,
            },
            node::{node_of as home, ready_status as readiness, topology_value as topology},
            pod::{is_scheduled, pod_uses as uses},
        };
    }
}

/// Volumes and their records.
pub mod volume {
    pub use croft_model::volume::{ClaimRef as Claim, VolumeKind as Mode, *};
}

/// The modules that were released under `provisioner`, which re-exports them.
pub(crate) mod released_provisioner {
    pub use croft_model::parameters;

    /// PVCs.
    pub mod claim {
        pub use croft_kube::pvc::{
            CLONE_FINALIZER as CLONING, has_clone_finalizer as is_protected,
            is_assigned_to as is_on, needs_expansion as wants_growth, requested_size as requested,
            waits_for_node as waits_on, waits_without_node as is_unplaced,
            was_provisioned_on as is_from, *,
        };
    }

    /// PVs.
    pub mod pv {
        pub use croft_kube::pv::{
            claim_ref as claim, csi_source as source, finalizer_step as guard,
            has_finalizer as is_guarded, pool_ref as hint, reclaim_policy as policy,
            record_update as news, *,
        };
    }
}

/// The names that the CSI messages were released with. `csi::proto` re-exports them.
pub(crate) mod released_csi_proto {
    pub use crate::csi::proto::{
        ControllerExpandVolumeRequest as ControllerExpandRequest,
        ControllerGetCapabilitiesResponse as ControllerCapabilities,
        ControllerServiceCapability as ControllerCapability, CreateVolumeRequest as CreateRequest,
        CreateVolumeResponse as Created, DeleteVolumeRequest as DeleteRequest,
        GetCapacityRequest as CapacityRequest, GetCapacityResponse as Capacity,
        GetPluginCapabilitiesResponse as PluginCapabilities, GetPluginInfoResponse as PluginInfo,
        ListVolumesRequest as ListRequest, ListVolumesResponse as Listing,
        NodeExpandVolumeRequest as ExpandRequest, NodeGetCapabilitiesResponse as NodeCapabilities,
        NodeGetInfoResponse as NodeInfo, NodeGetVolumeStatsRequest as StatsRequest,
        NodeGetVolumeStatsResponse as Stats, NodePublishVolumeRequest as PublishRequest,
        NodeServiceCapability as NodeCapability, NodeUnpublishVolumeRequest as UnpublishRequest,
        ValidateVolumeCapabilitiesRequest as ValidateRequest,
        ValidateVolumeCapabilitiesResponse as Validation, VolumeUsage as Usage,
        controller_service_capability as controller_capability, list_volumes_response as listing,
        node_service_capability as node_capability,
        validate_volume_capabilities_response as validation, volume_usage as usage,
    };

    /// The types that were nested in `CreateRequest`.
    pub mod create_request {
        pub use crate::csi::proto::TopologyRequirement as Placement;
    }
}

/// The names that the registration messages were released with, for `csi::registration_proto`.
pub(crate) mod released_registration_proto {
    pub use crate::csi::registration_proto::{PluginInfo as Info, RegistrationStatus as Outcome};
}
