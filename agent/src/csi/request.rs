//! The edge of the CSI services: wire requests become checked values, and errors become status codes.

use std::path::PathBuf;

use tonic::{Result, Status};

use super::proto::{
    CapacityRange, PublishRequest, Topology, VolumeCapability,
    volume_capability::{AccessType, Mode},
};
use croft_model::{
    location::PoolRef,
    mount_options::Options,
    names::{Node, TOPOLOGY_LABEL},
    quantity::Bytes,
    volume::{self, Record, VolumeId},
};

#[derive(Debug)]
pub struct Publish {
    pub id: VolumeId,
    pub target: PathBuf,
    pub hint: PoolRef,
    pub access: Access,
}

#[derive(Debug)]
pub struct Access {
    pub block: bool,
    pub options: Options,
    /// For a single user.
    pub exclusive: bool,
}

/// Why a volume cannot be used as a block device, or as a filesystem, if it cannot.
pub fn misfit(record: &Record, block: bool) -> Option<String> {
    let (id, kind, wanted) = (
        &record.handle,
        record.mode.kind(),
        if block { "Block" } else { "Filesystem" },
    );
    (block != (record.mode == volume::VolumeKind::Block)).then(|| {
        format!("volume {id} is of the kind {kind}, and cannot be used with volumeMode {wanted}")
    })
}

pub fn is_block(capability: &VolumeCapability) -> bool {
    matches!(capability.access_type, Some(AccessType::Block(_)))
}

pub fn required(field: &str) -> Status {
    Status::invalid_argument(format!("{field} is required"))
}

/// The volume and the path that every request names.
pub fn subject(id: &str, path: &str) -> Result<(VolumeId, PathBuf)> {
    match (id, path) {
        ("", _) => Err(required("the volume id")),
        (_, "") => Err(required("the path")),
        _ => Ok((
            VolumeId::new(id).map_err(|error| Status::invalid_argument(error.to_string()))?,
            path.into(),
        )),
    }
}

pub fn publish(request: &PublishRequest) -> Result<Publish> {
    let (id, target) = subject(&request.volume_id, &request.target_path)?;
    let capability = request
        .volume_capability
        .as_ref()
        .ok_or_else(|| required("the volume capability"))?;
    let access = access(capability, request.readonly)?;
    let hint =
        PoolRef::parse(|key| request.volume_context.get(key)).map_err(Status::invalid_argument)?;
    Ok(Publish {
        id,
        target,
        hint,
        access,
    })
}

/// Why a volume cannot have all of these capabilities, if it cannot.
pub fn unsupported(capabilities: &[VolumeCapability]) -> Result<Option<String>> {
    if capabilities.is_empty() {
        return Err(required("a volume capability"));
    }
    Ok(capabilities
        .iter()
        .find_map(|capability| access(capability, false).err())
        .map(|status| status.message().into()))
}

fn access(capability: &VolumeCapability, read_only: bool) -> Result<Access> {
    let flags: &[String] = match capability
        .access_type
        .as_ref()
        .ok_or_else(|| required("the access type"))?
    {
        AccessType::Mount(mount) if matches!(mount.fs_type.as_str(), "" | "xfs" | "ext4") => {
            &mount.mount_flags
        }
        AccessType::Mount(mount) => {
            return Err(Status::failed_precondition(format!(
                "fsType {} is not supported; use xfs or ext4",
                mount.fs_type
            )));
        }
        AccessType::Block(_) => &[],
    };
    let (exclusive, reader) = match capability.access_mode.unwrap_or_default().mode() {
        Mode::Unknown => return Err(required("the access mode")),
        Mode::SingleNodeMultiWriter => (false, false),
        Mode::SingleNodeWriter | Mode::SingleNodeSingleWriter => (true, false),
        Mode::SingleNodeReaderOnly => (true, true),
        mode @ (Mode::MultiNodeReaderOnly
        | Mode::MultiNodeSingleWriter
        | Mode::MultiNodeMultiWriter) => {
            let message = format!(
                "access mode {} is not supported: a volume is on one node",
                mode.as_str_name()
            );
            return Err(Status::failed_precondition(message));
        }
    };
    let options = Options::parse(flags, read_only || reader);
    let options = options.map_err(|error| Status::invalid_argument(error.to_string()))?;
    Ok(Access {
        block: is_block(capability),
        options,
        exclusive,
    })
}

pub fn topology(node: &Node) -> Topology {
    Topology {
        segments: [(TOPOLOGY_LABEL.into(), node.topology.clone())].into(),
    }
}

pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// The size to grow to, for a volume that has `current` now and whose sizes are multiples of `unit`.
pub fn size(range: Option<CapacityRange>, current: Bytes, unit: u64) -> Result<Bytes> {
    let CapacityRange {
        required_bytes,
        limit_bytes,
    } = range.unwrap_or_default();
    let (Ok(least), Ok(most)) = (u64::try_from(required_bytes), u64::try_from(limit_bytes)) else {
        return Err(Status::invalid_argument("a size cannot be negative"));
    };
    match Bytes(least).round_up(unit).max(current) {
        size if most != 0 && size.0 > most => Err(Status::out_of_range(format!(
            "the volume would have {size}, above the limit of {}",
            Bytes(most)
        ))),
        size => Ok(size),
    }
}
