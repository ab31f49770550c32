//! Checks the fields of CSI requests, and converts between CSI's values and croft's. No I/O.

use croft_kube::pvc::{READ_ONLY_MANY, SHARED_MODES};
use croft_model::{
    capacity::MIN_UNIT,
    mount_options::Options,
    names::{Node, TOPOLOGY_LABEL},
    quantity::Bytes,
    volume::{Record, VolumeId},
};
use tonic::{Result, Status};

use super::proto::{
    CapacityRange, Topology, VolumeCapability,
    volume_capability::{AccessType, Mode},
};

/// How a volume is to be published, according to a capability that croft supports.
#[derive(Debug)]
pub struct Access {
    pub options: Options,
    /// Whether the volume may be published to only one pod.
    pub is_exclusive: bool,
}

impl Access {
    /// Checks a capability. The mount is read-only if `read_only` or the access mode says so.
    pub fn parse(capability: &VolumeCapability, read_only: bool) -> Result<Self> {
        let flags = mount_flags(capability)?;

        let mode = capability.access_mode.unwrap_or_default().mode();
        let is_exclusive = match mode {
            Mode::Unknown => return Err(missing("the access mode")),
            Mode::SingleNodeMultiWriter => false,
            Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter | Mode::SingleNodeReaderOnly => {
                true
            }
            Mode::MultiNodeReaderOnly
            | Mode::MultiNodeSingleWriter
            | Mode::MultiNodeMultiWriter => {
                return Err(Status::failed_precondition(format!(
                    "access mode {} is not supported: a volume is on one node",
                    mode.as_str_name()
                )));
            }
        };

        let options = Options::parse(flags, read_only || mode == Mode::SingleNodeReaderOnly)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self {
            options,
            is_exclusive,
        })
    }

    /// Like [`parse`](Self::parse), for a volume that was made with these access modes. They can
    /// allow a mode for many nodes, since the PV still keeps all of its pods on one.
    pub fn of_volume(
        capability: &VolumeCapability,
        read_only: bool,
        modes: &[String],
    ) -> Result<Self> {
        let mut capability = capability.clone();
        let asked = capability.access_mode.get_or_insert_default();
        let is_shared = modes
            .iter()
            .any(|mode| SHARED_MODES.contains(&mode.as_str()));
        if is_shared && is_multi_node(asked.mode()) {
            asked.set_mode(Mode::SingleNodeMultiWriter);
            return Self::parse(&capability, read_only || modes == [READ_ONLY_MANY]);
        }
        Self::parse(&capability, read_only)
    }
}

/// Returns true for the modes that kubelet sends for ReadWriteMany and ReadOnlyMany.
pub fn is_multi_node(mode: Mode) -> bool {
    matches!(mode, Mode::MultiNodeReaderOnly | Mode::MultiNodeMultiWriter)
}

/// Checks a capability's access type, and returns its mount flags. A block device has none.
fn mount_flags(capability: &VolumeCapability) -> Result<&[String]> {
    match &capability.access_type {
        None => Err(missing("the access type")),
        Some(AccessType::Block(_)) => Ok(&[]),
        Some(AccessType::Mount(mount)) => match mount.fs_type.as_str() {
            "" | "xfs" | "ext4" => Ok(&mount.mount_flags),
            other => Err(Status::failed_precondition(format!(
                "fsType {other} is not supported; use xfs or ext4"
            ))),
        },
    }
}

/// Returns the reason why croft does not support one of the capabilities, if there is one.
pub fn find_unsupported(capabilities: &[VolumeCapability]) -> Result<Option<String>> {
    if capabilities.is_empty() {
        return Err(missing("a volume capability"));
    }
    let read_only = false;
    let refusal = capabilities
        .iter()
        .find_map(|capability| Access::parse(capability, read_only).err());
    Ok(refusal.map(|status| status.message().into()))
}

/// Returns true if the capability asks for a raw block device.
pub fn is_block(capability: &VolumeCapability) -> bool {
    matches!(capability.access_type, Some(AccessType::Block(_)))
}

/// Returns a message if the capability asks for a `volumeMode` that the volume does not have.
pub fn volume_mode_mismatch(record: &Record, capability: &VolumeCapability) -> Option<String> {
    let wanted = if is_block(capability) {
        "Block"
    } else {
        "Filesystem"
    };
    if wanted == record.mode.volume_mode() {
        return None;
    }
    Some(format!(
        "volume {} is of the kind {}, and cannot be used with volumeMode {wanted}",
        record.handle,
        record.mode.kind()
    ))
}

/// Returns the error for a request that lacks a required field.
pub fn missing(field: &str) -> Status {
    Status::invalid_argument(format!("{field} is required"))
}

/// Checks that a Node request names both a volume and a path, and returns the volume's handle.
pub fn check_volume_and_path(id: &str, path: &str) -> Result<VolumeId> {
    if id.is_empty() {
        return Err(missing("the volume id"));
    }
    if path.is_empty() {
        return Err(missing("the path"));
    }
    VolumeId::new(id).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Returns the required size, rounded up and at least `minimum`. Fails if that exceeds the limit.
pub fn size_in_range(range: Option<CapacityRange>, minimum: Bytes) -> Result<Bytes> {
    let range = range.unwrap_or_default();
    let negative = |_| Status::invalid_argument("a size cannot be negative");
    let required = Bytes(range.required_bytes.try_into().map_err(negative)?);
    let limit = Bytes(range.limit_bytes.try_into().map_err(negative)?);

    let size = required.round_up(MIN_UNIT).max(minimum);
    if limit != Bytes(0) && size > limit {
        let message = format!("the volume would have {size}, above the limit of {limit}");
        return Err(Status::out_of_range(message));
    }
    Ok(size)
}

/// Returns the topology of this node, which is also that of each of its volumes.
pub fn topology_of(node: &Node) -> Topology {
    Topology {
        segments: [(TOPOLOGY_LABEL.into(), node.topology.clone())].into(),
    }
}

/// Converts a count to CSI's signed integer, saturating at its maximum.
pub fn to_i64(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
