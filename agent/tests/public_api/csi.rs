//! Pins the API of the generated CSI and registration messages.

#![allow(deprecated, reason = "prost deprecates `from_i32`, but it is public")]

use std::{collections::HashMap, fmt::Debug, hash::Hash};

use croft_agent::csi::{proto, registration_proto};
use prost::{
    DecodeError, Message, UnknownEnumValue,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType},
};

use crate::AutoTraits;

structure! { proto::plugin_capability::Service { kind: i32 } }
implements! {
    proto::plugin_capability::Service: Clone + Copy + PartialEq + Eq + Hash + Message + Default
        + Debug + AutoTraits
}
const _: fn(&proto::plugin_capability::Service) -> proto::plugin_capability::ServiceKind =
    proto::plugin_capability::Service::kind;
const _: fn(&mut proto::plugin_capability::Service, proto::plugin_capability::ServiceKind) =
    proto::plugin_capability::Service::set_kind;

structure! { proto::plugin_capability::Expansion { kind: i32 } }
implements! {
    proto::plugin_capability::Expansion: Clone + Copy + PartialEq + Eq + Hash + Message + Default
        + Debug + AutoTraits
}
const _: fn(&proto::plugin_capability::Expansion) -> proto::plugin_capability::ExpansionKind =
    proto::plugin_capability::Expansion::kind;
const _: fn(&mut proto::plugin_capability::Expansion, proto::plugin_capability::ExpansionKind) =
    proto::plugin_capability::Expansion::set_kind;

enumeration! {
    proto::plugin_capability::ServiceKind {
        UnknownService = 0,
        ControllerService = 1,
        VolumeAccessibilityConstraints = 2,
    }
}
implements! {
    proto::plugin_capability::ServiceKind: Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd
        + Ord + Default + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::plugin_capability::ServiceKind> }

const fn plugin_capability_service_kind_is_valid(value: i32) -> bool {
    proto::plugin_capability::ServiceKind::is_valid(value)
}

const _: fn(i32) -> Option<proto::plugin_capability::ServiceKind> =
    proto::plugin_capability::ServiceKind::from_i32;
const _: fn(&proto::plugin_capability::ServiceKind) -> &'static str =
    proto::plugin_capability::ServiceKind::as_str_name;
const _: fn(&str) -> Option<proto::plugin_capability::ServiceKind> =
    proto::plugin_capability::ServiceKind::from_str_name;

enumeration! { proto::plugin_capability::ExpansionKind { UnknownExpansion = 0, Online = 1 } }
implements! {
    proto::plugin_capability::ExpansionKind: Clone + Copy + Debug + PartialEq + Eq + Hash
        + PartialOrd + Ord + Default + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::plugin_capability::ExpansionKind> }

const fn plugin_capability_expansion_kind_is_valid(value: i32) -> bool {
    proto::plugin_capability::ExpansionKind::is_valid(value)
}

const _: fn(i32) -> Option<proto::plugin_capability::ExpansionKind> =
    proto::plugin_capability::ExpansionKind::from_i32;
const _: fn(&proto::plugin_capability::ExpansionKind) -> &'static str =
    proto::plugin_capability::ExpansionKind::as_str_name;
const _: fn(&str) -> Option<proto::plugin_capability::ExpansionKind> =
    proto::plugin_capability::ExpansionKind::from_str_name;

enumeration! {
    proto::plugin_capability::Kind {
        Service(proto::plugin_capability::Service),
        Expansion(proto::plugin_capability::Expansion),
    }
}
implements! {
    proto::plugin_capability::Kind: Clone + Copy + PartialEq + Eq + Hash + Debug + AutoTraits
}

fn plugin_capability_kind_encode(kind: &proto::plugin_capability::Kind, buffer: &mut impl BufMut) {
    proto::plugin_capability::Kind::encode(kind, buffer)
}

fn plugin_capability_kind_merge(
    field: &mut Option<proto::plugin_capability::Kind>,
    tag: u32,
    wire_type: WireType,
    buffer: &mut impl Buf,
    context: DecodeContext,
) -> Result<(), DecodeError> {
    proto::plugin_capability::Kind::merge(field, tag, wire_type, buffer, context)
}

const _: fn(&proto::plugin_capability::Kind) -> usize = proto::plugin_capability::Kind::encoded_len;

structure! { proto::node_capability::Rpc { kind: i32 } }
implements! {
    proto::node_capability::Rpc: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}
const _: fn(&proto::node_capability::Rpc) -> proto::node_capability::Kind =
    proto::node_capability::Rpc::kind;
const _: fn(&mut proto::node_capability::Rpc, proto::node_capability::Kind) =
    proto::node_capability::Rpc::set_kind;

enumeration! {
    proto::node_capability::Kind {
        Unknown = 0,
        GetVolumeStats = 2,
        ExpandVolume = 3,
        VolumeCondition = 4,
        SingleNodeMultiWriter = 5,
    }
}
implements! {
    proto::node_capability::Kind: Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd + Ord
        + Default + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::node_capability::Kind> }

const fn node_capability_kind_is_valid(value: i32) -> bool {
    proto::node_capability::Kind::is_valid(value)
}

const _: fn(i32) -> Option<proto::node_capability::Kind> = proto::node_capability::Kind::from_i32;
const _: fn(&proto::node_capability::Kind) -> &'static str =
    proto::node_capability::Kind::as_str_name;
const _: fn(&str) -> Option<proto::node_capability::Kind> =
    proto::node_capability::Kind::from_str_name;

structure! { proto::volume_capability::AccessMode { mode: i32 } }
implements! {
    proto::volume_capability::AccessMode: Clone + Copy + PartialEq + Eq + Hash + Message + Default
        + Debug + AutoTraits
}
const _: fn(&proto::volume_capability::AccessMode) -> proto::volume_capability::Mode =
    proto::volume_capability::AccessMode::mode;
const _: fn(&mut proto::volume_capability::AccessMode, proto::volume_capability::Mode) =
    proto::volume_capability::AccessMode::set_mode;

structure! { proto::volume_capability::Mount { fs_type: String, mount_flags: Vec<String> } }
implements! {
    proto::volume_capability::Mount: Clone + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

enumeration! {
    proto::volume_capability::Mode {
        Unknown = 0,
        SingleNodeWriter = 1,
        SingleNodeReaderOnly = 2,
        MultiNodeReaderOnly = 3,
        MultiNodeSingleWriter = 4,
        MultiNodeMultiWriter = 5,
        SingleNodeSingleWriter = 6,
        SingleNodeMultiWriter = 7,
    }
}
implements! {
    proto::volume_capability::Mode: Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd + Ord
        + Default + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::volume_capability::Mode> }

const fn volume_capability_mode_is_valid(value: i32) -> bool {
    proto::volume_capability::Mode::is_valid(value)
}

const _: fn(i32) -> Option<proto::volume_capability::Mode> =
    proto::volume_capability::Mode::from_i32;
const _: fn(&proto::volume_capability::Mode) -> &'static str =
    proto::volume_capability::Mode::as_str_name;
const _: fn(&str) -> Option<proto::volume_capability::Mode> =
    proto::volume_capability::Mode::from_str_name;

enumeration! {
    proto::volume_capability::AccessType {
        Block(proto::Empty),
        Mount(proto::volume_capability::Mount),
    }
}
implements! {
    proto::volume_capability::AccessType: Clone + PartialEq + Eq + Hash + Debug + AutoTraits
}

fn volume_capability_access_type_encode(
    access_type: &proto::volume_capability::AccessType,
    buffer: &mut impl BufMut,
) {
    proto::volume_capability::AccessType::encode(access_type, buffer)
}

fn volume_capability_access_type_merge(
    field: &mut Option<proto::volume_capability::AccessType>,
    tag: u32,
    wire_type: WireType,
    buffer: &mut impl Buf,
    context: DecodeContext,
) -> Result<(), DecodeError> {
    proto::volume_capability::AccessType::merge(field, tag, wire_type, buffer, context)
}

const _: fn(&proto::volume_capability::AccessType) -> usize =
    proto::volume_capability::AccessType::encoded_len;

enumeration! {
    proto::usage::Unit {
        Unknown = 0,
        Bytes = 1,
        Inodes = 2,
    }
}
implements! {
    proto::usage::Unit: Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd + Ord + Default
        + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::usage::Unit> }

const fn usage_unit_is_valid(value: i32) -> bool {
    proto::usage::Unit::is_valid(value)
}

const _: fn(i32) -> Option<proto::usage::Unit> = proto::usage::Unit::from_i32;
const _: fn(&proto::usage::Unit) -> &'static str = proto::usage::Unit::as_str_name;
const _: fn(&str) -> Option<proto::usage::Unit> = proto::usage::Unit::from_str_name;

structure! { proto::controller_capability::Rpc { kind: i32 } }
implements! {
    proto::controller_capability::Rpc: Clone + Copy + PartialEq + Eq + Hash + Message + Default
        + Debug + AutoTraits
}
const _: fn(&proto::controller_capability::Rpc) -> proto::controller_capability::Kind =
    proto::controller_capability::Rpc::kind;
const _: fn(&mut proto::controller_capability::Rpc, proto::controller_capability::Kind) =
    proto::controller_capability::Rpc::set_kind;

enumeration! {
    proto::controller_capability::Kind {
        Unknown = 0,
        CreateDeleteVolume = 1,
        ListVolumes = 3,
        GetCapacity = 4,
        ExpandVolume = 9,
        SingleNodeMultiWriter = 13,
    }
}
implements! {
    proto::controller_capability::Kind: Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd
        + Ord + Default + TryFrom<i32, Error = UnknownEnumValue> + AutoTraits
}
implements! { i32: From<proto::controller_capability::Kind> }

const fn controller_capability_kind_is_valid(value: i32) -> bool {
    proto::controller_capability::Kind::is_valid(value)
}

const _: fn(i32) -> Option<proto::controller_capability::Kind> =
    proto::controller_capability::Kind::from_i32;
const _: fn(&proto::controller_capability::Kind) -> &'static str =
    proto::controller_capability::Kind::as_str_name;
const _: fn(&str) -> Option<proto::controller_capability::Kind> =
    proto::controller_capability::Kind::from_str_name;

structure! { proto::create_request::Placement { requisite: Vec<proto::Topology> } }
implements! {
    proto::create_request::Placement: Clone + PartialEq + Message + Default + Debug + AutoTraits
}

structure! { proto::validation::Confirmed { volume_capabilities: Vec<proto::VolumeCapability> } }
implements! {
    proto::validation::Confirmed: Clone + PartialEq + Message + Default + Debug + AutoTraits
}

structure! { proto::listing::Entry { volume: Option<proto::Volume> } }
implements! { proto::listing::Entry: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::Empty {} }
implements! {
    proto::Empty: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::PluginInfo { name: String, vendor_version: String } }
implements! {
    proto::PluginInfo: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::PluginCapabilities { capabilities: Vec<proto::PluginCapability> } }
implements! {
    proto::PluginCapabilities: Clone + PartialEq + Message + Default + Debug + AutoTraits
}

structure! { proto::PluginCapability { kind: Option<proto::plugin_capability::Kind> } }
implements! {
    proto::PluginCapability: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! { proto::NodeCapabilities { capabilities: Vec<proto::NodeCapability> } }
implements! { proto::NodeCapabilities: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::NodeCapability { rpc: Option<proto::node_capability::Rpc> } }
implements! {
    proto::NodeCapability: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! { proto::Topology { segments: HashMap<String, String> } }
implements! { proto::Topology: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::NodeInfo { node_id: String, accessible_topology: Option<proto::Topology> } }
implements! { proto::NodeInfo: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! {
    proto::VolumeCapability {
        access_mode: Option<proto::volume_capability::AccessMode>,
        access_type: Option<proto::volume_capability::AccessType>,
    }
}
implements! {
    proto::VolumeCapability: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! {
    proto::PublishRequest {
        volume_id: String,
        target_path: String,
        volume_capability: Option<proto::VolumeCapability>,
        readonly: bool,
        volume_context: HashMap<String, String>,
    }
}
implements! { proto::PublishRequest: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::UnpublishRequest { volume_id: String, target_path: String } }
implements! {
    proto::UnpublishRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::StatsRequest { volume_id: String, volume_path: String } }
implements! {
    proto::StatsRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! {
    proto::Stats {
        usage: Vec<proto::Usage>,
        volume_condition: Option<proto::VolumeCondition>,
    }
}
implements! { proto::Stats: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::VolumeCondition { abnormal: bool, message: String } }
implements! {
    proto::VolumeCondition: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! {
    proto::Usage {
        available: i64,
        total: i64,
        used: i64,
        unit: i32,
    }
}
implements! {
    proto::Usage: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}
const _: fn(&proto::Usage) -> proto::usage::Unit = proto::Usage::unit;
const _: fn(&mut proto::Usage, proto::usage::Unit) = proto::Usage::set_unit;

structure! { proto::CapacityRange { required_bytes: i64, limit_bytes: i64 } }
implements! {
    proto::CapacityRange: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! {
    proto::ExpandRequest {
        volume_id: String,
        volume_path: String,
        capacity_range: Option<proto::CapacityRange>,
    }
}
implements! {
    proto::ExpandRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::Expanded { capacity_bytes: i64 } }
implements! {
    proto::Expanded: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::ControllerCapabilities { capabilities: Vec<proto::ControllerCapability> } }
implements! {
    proto::ControllerCapabilities: Clone + PartialEq + Message + Default + Debug + AutoTraits
}

structure! { proto::ControllerCapability { rpc: Option<proto::controller_capability::Rpc> } }
implements! {
    proto::ControllerCapability: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! {
    proto::Volume {
        capacity_bytes: i64,
        volume_id: String,
        volume_context: HashMap<String, String>,
        accessible_topology: Vec<proto::Topology>,
    }
}
implements! { proto::Volume: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! {
    proto::CreateRequest {
        name: String,
        capacity_range: Option<proto::CapacityRange>,
        volume_capabilities: Vec<proto::VolumeCapability>,
        parameters: HashMap<String, String>,
        volume_content_source: Option<proto::Empty>,
        accessibility_requirements: Option<proto::create_request::Placement>,
        mutable_parameters: HashMap<String, String>,
    }
}
implements! { proto::CreateRequest: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::Created { volume: Option<proto::Volume> } }
implements! { proto::Created: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::DeleteRequest { volume_id: String } }
implements! {
    proto::DeleteRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! {
    proto::ValidateRequest {
        volume_id: String,
        volume_capabilities: Vec<proto::VolumeCapability>,
    }
}
implements! { proto::ValidateRequest: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! {
    proto::Validation {
        confirmed: Option<proto::validation::Confirmed>,
        message: String,
    }
}
implements! { proto::Validation: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::ListRequest { max_entries: i32, starting_token: String } }
implements! {
    proto::ListRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { proto::Listing { entries: Vec<proto::listing::Entry>, next_token: String } }
implements! { proto::Listing: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! {
    proto::CapacityRequest {
        volume_capabilities: Vec<proto::VolumeCapability>,
        parameters: HashMap<String, String>,
        accessible_topology: Option<proto::Topology>,
    }
}
implements! { proto::CapacityRequest: Clone + PartialEq + Message + Default + Debug + AutoTraits }

structure! { proto::Capacity { available_capacity: i64 } }
implements! {
    proto::Capacity: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! {
    proto::ControllerExpandRequest {
        volume_id: String,
        capacity_range: Option<proto::CapacityRange>,
    }
}
implements! {
    proto::ControllerExpandRequest: Clone + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! { registration_proto::Empty {} }
implements! {
    registration_proto::Empty: Clone + Copy + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}

structure! {
    registration_proto::Info {
        kind: String,
        name: String,
        endpoint: String,
        supported_versions: Vec<String>,
    }
}
implements! {
    registration_proto::Info: Clone + PartialEq + Eq + Hash + Message + Default + Debug + AutoTraits
}

structure! { registration_proto::Outcome { registered: bool, error: String } }
implements! {
    registration_proto::Outcome: Clone + PartialEq + Eq + Hash + Message + Default + Debug
        + AutoTraits
}
