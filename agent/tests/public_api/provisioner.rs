//! Pins the API of the provisioner.

use std::fmt::{Debug, Display};

use croft_agent::{mount, names, parameters, pool, pools, provisioner, quantity, volume};
use k8s_openapi::api::{
    core::v1::{CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};

use crate::AutoTraits;

enumeration! {
    provisioner::claim::Refusal {
        AccessMode(String),
        Selector,
        DataSource(String),
        NewerSource(String),
        Smaller { wanted: quantity::Bytes, least: quantity::Bytes },
        OtherKind { source_kind: &'static str, wanted: &'static str },
        AttributesClass(String),
        Size(quantity::Error),
        Parameter(parameters::Invalid),
        MountOption(mount::Unsupported),
    }
}
implements! {
    provisioner::claim::Refusal: Debug + PartialEq + std::error::Error + Display
        + From<quantity::Error> + From<parameters::Invalid> + From<mount::Unsupported> + AutoTraits
}

const _: fn(&PersistentVolumeClaim) -> volume::Claim = provisioner::claim::reference;
const _: fn(&PersistentVolumeClaim) -> Option<volume::VolumeId> = provisioner::claim::handle;
const _: fn(&PersistentVolumeClaim) -> Option<&str> = provisioner::claim::volume_name;
const _: fn(&PersistentVolumeClaim) -> Option<&str> = provisioner::claim::class_name;
const _: fn(&PersistentVolumeClaim) -> &str = provisioner::claim::requested;
const _: fn(&PersistentVolumeClaim) -> Option<&str> = provisioner::claim::source_name;
const _: fn(&PersistentVolumeClaim) -> bool = provisioner::claim::is_waiting_clone;
const _: fn(&PersistentVolumeClaim) -> bool = provisioner::claim::is_protected;
const _: fn(&PersistentVolumeClaim, &names::Node) -> bool = provisioner::claim::is_from;
const _: fn(&PersistentVolumeClaim, &names::Node) -> bool = provisioner::claim::is_on;
const _: fn(&PersistentVolumeClaim, &names::Node) -> bool = provisioner::claim::waits_on;
const _: fn(&PersistentVolumeClaim) -> bool = provisioner::claim::is_unplaced;
const _: fn(&PersistentVolumeClaim) -> bool = provisioner::claim::wants_growth;
const _: fn(&PersistentVolumeClaim) -> Option<&str> = provisioner::claim::resize_state;
const _: fn(
    &volume::VolumeId,
    &PersistentVolumeClaim,
    &StorageClass,
    &names::Node,
    &[&str],
) -> Result<(Vec<usize>, volume::Request), provisioner::claim::Refusal> = provisioner::claim::plan;

enumeration! {
    provisioner::pv::Placement {
        Here = 0,
        Unstated = 1,
        Elsewhere = 2,
    }
}
implements! { provisioner::pv::Placement: Clone + Copy + Debug + PartialEq + AutoTraits }

enumeration! {
    provisioner::pv::Holding<'a> {
        Present(&'a volume::Record),
        Gone,
        Unknown,
    }
}
implements! { provisioner::pv::Holding<'a>: Clone + Copy + Debug + AutoTraits }

enumeration! {
    provisioner::pv::Step {
        Nothing,
        Adopt,
        AddFinalizer,
        DropFinalizer,
        Destroy,
        Retire,
        Hold(provisioner::pv::Obstacle),
    }
}
implements! { provisioner::pv::Step: Clone + Copy + Debug + PartialEq + AutoTraits }

enumeration! {
    provisioner::pv::Obstacle {
        Unreadable = 0,
        Stranger = 1,
        Shared = 2,
    }
}
implements! { provisioner::pv::Obstacle: Clone + Copy + Debug + PartialEq + AutoTraits }

const _: fn(&PersistentVolume) -> Option<&CSIPersistentVolumeSource> = provisioner::pv::source;
const _: fn(&PersistentVolume) -> Option<volume::VolumeId> = provisioner::pv::handle;
const _: fn(&PersistentVolume) -> Result<pools::Hint, String> = provisioner::pv::hint;
const _: fn(&PersistentVolume) -> Option<&str> = provisioner::pv::claim_uid;
const _: fn(&PersistentVolume) -> Option<volume::Claim> = provisioner::pv::claim;
const _: fn(&PersistentVolume, &names::Node) -> provisioner::pv::Placement =
    provisioner::pv::placement;
const _: fn(&PersistentVolume) -> Option<quantity::Bytes> = provisioner::pv::capacity;
const _: fn(&PersistentVolume, &str) -> bool = provisioner::pv::in_phase;
const _: fn(&PersistentVolume) -> Option<&str> = provisioner::pv::policy;
const _: fn(&PersistentVolume) -> bool = provisioner::pv::is_guarded;
const _: fn(&PersistentVolume) -> bool = provisioner::pv::awaits_deletion;
const _: fn(
    &PersistentVolume,
    &[PersistentVolume],
    provisioner::pv::Holding<'_>,
    &names::Node,
) -> provisioner::pv::Step = provisioner::pv::plan;
const _: fn(&PersistentVolume) -> provisioner::pv::Step = provisioner::pv::guard;
const _: fn(&PersistentVolume, &volume::Record) -> Option<(volume::Claim, String)> =
    provisioner::pv::news;
const _: fn(&pool::Stored, &names::Node) -> PersistentVolume = provisioner::pv::build;
