//! Does the Controller service's work on the pools. It may block on a disk.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use croft_model::{
    capacity::MIN_UNIT,
    location::{LocatedVolume, PoolRef},
    names::{POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE, TOPOLOGY_LABEL, hash},
    parameters::{Parameters, PoolChoice, class_with, pool_fs_type, sector_size},
    quantity::Bytes,
    volume::{self, Origin, STANDALONE_PREFIX, VolumeId, VolumeKind},
};
use croft_monitor::{most_available, pool_for_copy};
use croft_pool::{Fault, Pool};
use k8s_openapi::api::storage::v1::StorageClass;
use tonic::{Result, Status};

use super::{
    page::Page,
    proto::{self, CreateVolumeRequest, CreateVolumeResponse},
    snapshots,
};
use crate::{
    agent::Agent,
    csi::{
        proto::{
            CapacityRange, ControllerExpandVolumeRequest, Expanded, GetCapacityRequest,
            GetCapacityResponse, ListVolumesRequest, ListVolumesResponse, Topology,
            TopologyRequirement, ValidateVolumeCapabilitiesRequest,
            ValidateVolumeCapabilitiesResponse, Volume, list_volumes_response::Entry,
            validate_volume_capabilities_response::Confirmed,
        },
        request::{self, find_unsupported, is_block, missing, size_in_range, to_i64},
    },
};

/// The size of a new volume whose request requires none.
const DEFAULT_SIZE: Bytes = Bytes(1 << 30);
/// Creates a standalone volume, or returns the compatible one that an earlier call created.
pub fn create(agent: &Agent, request: CreateVolumeRequest) -> Result<CreateVolumeResponse> {
    check_create_request(agent, &request)?;
    let wants_block = request.volume_capabilities.iter().any(is_block);
    let class = class_with(request.parameters);
    let (parameters, candidates) = parse_parameters(agent, &class)?;
    let kind = parameters.mode(wants_block);
    let source = request.volume_content_source.as_ref();
    let snapshot = source.and_then(|source| source.snapshot.as_ref());
    let snapshot = snapshot
        .map(|source| snapshots::locate(agent, &source.snapshot_id))
        .transpose()?;
    let of_snapshot = snapshot.as_ref().map(|(_, snapshot)| snapshot.details.size);
    let size = NewSize::choose(request.capacity_range, kind, of_snapshot)?;
    let candidates =
        croft_monitor::matching_pools(candidates, pool_fs_type(&class, kind).as_deref()).map_err(
            |error| match error.downcast::<croft_pool::Error>() {
                Ok(unusable) => unusable.into(),
                Err(refusal) => Status::invalid_argument(refusal.to_string()),
            },
        )?;

    let handle = VolumeId::new(&format!("{STANDALONE_PREFIX}{}", hash(&request.name)))
        .expect("a hash is a valid handle");
    // A repeated call must use the pool in which an earlier call began the volume.
    let pool = match agent.pools.locate(&handle, &PoolRef::default())? {
        Some((pool, _)) => pool,
        None => {
            let pool = match &snapshot {
                Some((snapshot_pool, _)) => pool_for_copy(&candidates, snapshot_pool),
                None => most_available(&candidates),
            };
            pool.cloned().ok_or_else(|| missing("a pool"))?
        }
    };

    let origin = Origin {
        node: agent.node.name.clone(),
        ..Origin::default()
    };
    let wanted = volume::Request {
        keep_deleted_for: None,
        ..parameters.request(handle, size.chosen, wants_block, origin)
    };
    let created = match &snapshot {
        Some((snapshot_pool, snapshot)) => {
            pool.restore_snapshot(&wanted, snapshot_pool, snapshot.id())
        }
        None => pool.create_with(&wanted, sector_size(&class)),
    };
    agent.pools.refresh();
    let volume = created.map_err(|error| match error.fault {
        Fault::NoRoom { .. } | Fault::NotAllocated(_) => {
            Status::resource_exhausted(error.to_string())
        }
        _ => error.into(),
    })?;

    let record = &volume.record;
    let copied_from = record.cloned.as_ref().map(|cloned| &cloned.source);
    let is_compatible = record.mode == wanted.mode
        && copied_from == snapshot.as_ref().map(|(_, snapshot)| snapshot.id())
        && record.bytes_per_inode == wanted.bytes_per_inode
        && record.ownership == wanted.ownership
        && candidates.iter().any(|pool| pool.name() == volume.pool)
        && size.acceptable.contains(&record.limit.bytes);
    if !is_compatible {
        return Err(Status::already_exists(format!(
            "{:?} exists with {} and other parameters or limits",
            request.name, record.limit.bytes
        )));
    }

    let volume = to_csi_volume(agent, &volume);
    let volume = Some(proto::Volume {
        capacity_bytes: volume.capacity_bytes,
        volume_id: volume.volume_id,
        volume_context: volume.volume_context,
        content_source: request.volume_content_source,
        accessible_topology: volume.accessible_topology,
    });
    Ok(CreateVolumeResponse { volume })
}

/// Refuses a request that no pool of this node could serve, whatever its parameters and size.
fn check_create_request(agent: &Agent, request: &CreateVolumeRequest) -> Result<()> {
    let capabilities = &request.volume_capabilities;
    if request.name.is_empty() {
        return Err(missing("the name"));
    }
    if let Some(reason) = find_unsupported(capabilities)? {
        return Err(Status::invalid_argument(reason));
    }
    let source = request.volume_content_source.as_ref();
    let has_other_source = source.is_some_and(|source| source.snapshot.is_none());
    if has_other_source || !request.mutable_parameters.is_empty() {
        let message = "a volume as the content source, and mutable parameters, are not supported";
        return Err(Status::invalid_argument(message));
    }
    if let Some(TopologyRequirement { requisite }) = &request.accessibility_requirements
        && !requisite.is_empty()
        && !requisite.iter().any(|topology| is_local(agent, topology))
    {
        let message = format!("a volume can be made only on node {}", agent.node.name);
        return Err(Status::resource_exhausted(message));
    }
    if capabilities.iter().any(is_block) && !capabilities.iter().all(is_block) {
        let message = "a volume is a block device or a filesystem, and not both";
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

/// What a request's capacity range means for the volume's size.
struct NewSize {
    /// The size to create the volume with.
    chosen: Bytes,
    /// The sizes with which an existing volume satisfies the request.
    acceptable: RangeInclusive<Bytes>,
}

impl NewSize {
    fn choose(
        range: Option<CapacityRange>,
        kind: VolumeKind,
        of_snapshot: Option<Bytes>,
    ) -> Result<Self> {
        let smallest = of_snapshot.unwrap_or(kind.smallest().max(Bytes(MIN_UNIT)));
        let minimum = size_in_range(range, smallest)?;
        let range = range.unwrap_or_default();
        let limit = match u64::try_from(range.limit_bytes) {
            Ok(0) | Err(_) => u64::MAX,
            Ok(limit) => limit,
        };

        let chosen = if range.required_bytes > 0 || of_snapshot.is_some() {
            minimum
        } else {
            DEFAULT_SIZE.min(Bytes(limit / MIN_UNIT * MIN_UNIT))
        };
        let acceptable = minimum..=Bytes(limit);
        Ok(Self { chosen, acceptable })
    }
}

/// Confirms the capabilities if the volume supports all of them, and otherwise says why not.
pub fn validate_capabilities(
    agent: &Agent,
    request: ValidateVolumeCapabilitiesRequest,
) -> Result<ValidateVolumeCapabilitiesResponse> {
    let volume_capabilities = request.volume_capabilities;
    let unsupported = find_unsupported(&volume_capabilities)?;
    let (_, volume) = locate(agent, &request.volume_id)?;
    let mismatch = volume_capabilities
        .iter()
        .find_map(|capability| request::volume_mode_mismatch(&volume.record, capability));

    let mut response = ValidateVolumeCapabilitiesResponse::default();
    match unsupported.or(mismatch) {
        Some(message) => response.message = message,
        None => {
            response.confirmed = Some(Confirmed {
                volume_capabilities,
            })
        }
    }
    Ok(response)
}

/// Returns one page of the volumes of all pools, in order of handle.
pub fn list(agent: &Agent, request: ListVolumesRequest) -> Result<ListVolumesResponse> {
    let page = Page::parse(request.max_entries, &request.starting_token)?;

    let mut volumes = Vec::new();
    for pool in agent.pools.iter() {
        let handles = pool.probe(Pool::handles)?;
        for id in handles.iter().filter(|id| page.may_hold(id.as_str())) {
            match pool.find(id, None) {
                Ok(Some(volume)) => volumes.push(to_csi_volume(agent, &volume)),
                Ok(None) => {}
                // A volume whose record is unusable is still listed, with no size.
                Err(_) => volumes.push(Volume {
                    volume_id: id.to_string(),
                    ..Volume::default()
                }),
            }
        }
    }

    let mut response = ListVolumesResponse {
        next_token: page.cut(&mut volumes, |volume| &volume.volume_id),
        entries: Vec::new(),
    };
    for volume in volumes {
        response.entries.push(Entry {
            volume: Some(volume),
        });
    }
    Ok(response)
}

/// Returns the sum of the largest volumes that the pools named by the parameters would admit.
pub fn available_capacity(
    agent: &Agent,
    request: GetCapacityRequest,
) -> Result<GetCapacityResponse> {
    let (parameters, candidates) = parse_parameters(agent, &class_with(request.parameters))?;
    let capabilities = &request.volume_capabilities;
    let topology = request.accessible_topology;
    let is_other_node = topology.is_some_and(|topology| !is_local(agent, &topology));
    let is_unsupported = !capabilities.is_empty() && find_unsupported(capabilities)?.is_some();
    if is_other_node || is_unsupported {
        return Ok(GetCapacityResponse::default());
    }

    let wants_block = capabilities.iter().any(is_block);
    let mut total = 0;
    for pool in candidates {
        if let Ok(available) = pool.probe(Pool::available) {
            total += parameters.largest(available, wants_block).0;
        }
    }
    Ok(GetCapacityResponse {
        available_capacity: to_i64(total),
    })
}

/// Expands a standalone volume. Any other volume is expanded through its PVC.
pub fn expand(agent: &Agent, request: ControllerExpandVolumeRequest) -> Result<Expanded> {
    if request.capacity_range.is_none() {
        return Err(missing("the capacity range"));
    }
    let (pool, LocatedVolume { record, .. }) = locate(agent, &request.volume_id)?;
    if !record.is_standalone() {
        let message = format!("volume {} grows through its claim", record.handle);
        return Err(Status::failed_precondition(message));
    }

    let wanted = size_in_range(request.capacity_range, record.limit.bytes)?;
    let size = pool.grow(&record.handle, wanted)?;
    agent.pools.refresh();
    Ok(Expanded {
        capacity_bytes: to_i64(size.0),
    })
}

/// Searches every pool for a volume. An ID that is no valid handle gives `NotFound` too.
pub fn locate(agent: &Agent, id: &str) -> Result<(Arc<Pool>, LocatedVolume)> {
    if id.is_empty() {
        return Err(missing("the volume id"));
    }
    if let Ok(handle) = VolumeId::new(id)
        && let Some(found) = agent.pools.locate(&handle, &PoolRef::default())?
    {
        return Ok(found);
    }
    let message = format!("there is no volume {id:?} on node {}", agent.node.name);
    Err(Status::not_found(message))
}

/// Parses a StorageClass's parameters. Also returns the pools that they name.
fn parse_parameters(agent: &Agent, class: &StorageClass) -> Result<(Parameters, Vec<Arc<Pool>>)> {
    let entries = agent.pools.names();
    let parsed = Parameters::of(class, &entries)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    Ok((
        parsed,
        agent.pools.allowed(&PoolChoice::of(class, &entries))?,
    ))
}

/// Returns true if the topology names this node.
fn is_local(agent: &Agent, topology: &Topology) -> bool {
    topology.segments.get(TOPOLOGY_LABEL) == Some(&agent.node.topology)
}

fn to_csi_volume(agent: &Agent, volume: &LocatedVolume) -> Volume {
    Volume {
        capacity_bytes: to_i64(volume.record.limit.bytes.0),
        volume_id: volume.record.handle.to_string(),
        volume_context: HashMap::from([
            (POOL_ATTRIBUTE.into(), volume.pool.clone()),
            (POOL_UUID_ATTRIBUTE.into(), volume.pool_uuid.to_string()),
        ]),
        accessible_topology: vec![request::topology_of(&agent.node)],
    }
}
