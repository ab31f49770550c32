//! The CSI Controller service, for standard CSI tools. Kubernetes never calls it.
//!
//! It lists every volume, and changes only those that it made and that have no PV.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::{core::v1::PersistentVolume, storage::v1::StorageClass};
use kube::{Api, ResourceExt, api::ListParams};
use tonic::{Code, Request, Response, Result, Status};

use super::{
    proto::{
        Capacity, CapacityRequest, ControllerCapabilities, ControllerCapability,
        ControllerExpandRequest, CreateRequest, Created, DeleteRequest, Empty, Expanded,
        ListRequest, Listing, Topology, ValidateRequest, Validation, Volume,
        controller_capability::{Kind, Rpc},
        controller_server, listing,
        validation::Confirmed,
    },
    request::{self, required, signed},
};
use croft_kube::{request::call, task::blocking};
use croft_model::{
    capacity::MIN_UNIT,
    location::{LocatedVolume, PoolRef},
    names::{DRIVER, Node, POOL_ATTRIBUTE, POOL_UUID_ATTRIBUTE, TOPOLOGY_LABEL, hash},
    parameters::Parameters,
    quantity::Bytes,
    volume::{self, Origin, STANDALONE_PREFIX, VolumeId},
};
use croft_monitor::{Pools, most_available};
use croft_pool::{DeleteReason, Fault, Pool};

/// For a request that names no size.
const DEFAULT_SIZE: Bytes = Bytes(1 << 30);
const TOKEN: &str = "after:";

#[derive(Clone)]
pub struct Service {
    pub node: Node,
    pub pools: Arc<Pools>,
}

impl Service {
    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: fn(&Self, Q) -> Result<A>,
    ) -> Result<Response<A>> {
        let this = self.clone();
        blocking(move || work(&this, request.into_inner()))
            .await
            .map(Response::new)
    }

    fn create(&self, request: CreateRequest) -> Result<Created> {
        if request.name.is_empty() {
            return Err(required("the name"));
        }
        if let Some(reason) = request::unsupported(&request.volume_capabilities)? {
            return Err(Status::invalid_argument(reason));
        }
        if request.volume_content_source.is_some() || !request.mutable_parameters.is_empty() {
            return Err(Status::invalid_argument(
                "a content source and mutable parameters are not supported",
            ));
        }
        let requisite = request
            .accessibility_requirements
            .unwrap_or_default()
            .requisite;
        if !requisite.is_empty() && !requisite.iter().any(|topology| self.is_here(topology)) {
            return Err(Status::resource_exhausted(format!(
                "a volume can be made only on node {}",
                self.node.name
            )));
        }
        let block = request.volume_capabilities.iter().any(request::is_block);
        if block && !request.volume_capabilities.iter().all(request::is_block) {
            return Err(Status::invalid_argument(
                "a volume is a block device or a filesystem, and not both",
            ));
        }
        let (choices, parameters) = self.parameters(request.parameters)?;
        let least = parameters.mode(block).smallest().max(Bytes(MIN_UNIT));
        let least = request::size(request.capacity_range, least, MIN_UNIT)?;
        let range = request.capacity_range.unwrap_or_default();
        let most = u64::try_from(range.limit_bytes)
            .ok()
            .filter(|most| *most > 0)
            .unwrap_or(u64::MAX);
        let size = if range.required_bytes > 0 {
            least
        } else {
            DEFAULT_SIZE.min(Bytes(most / MIN_UNIT * MIN_UNIT))
        };

        let handle = VolumeId::new(&format!("{STANDALONE_PREFIX}{}", hash(&request.name)))
            .expect("a hash is a valid handle");
        let begun = self
            .pools
            .locate(&handle, &PoolRef::default())?
            .map(|(pool, _)| pool);
        let pool = begun
            .or_else(|| most_available(&choices).cloned())
            .ok_or_else(|| required("a pool"))?;
        let origin = Origin {
            node: self.node.name.clone(),
            ..Origin::default()
        };
        let wanted = volume::Request {
            keep_deleted_for: None,
            ..parameters.request(handle, size, block, origin)
        };
        let stored = pool.create(&wanted);
        self.pools.refresh();
        let stored = stored.map_err(|error| match error.fault {
            Fault::NoRoom { .. } | Fault::NotAllocated(_) => {
                Status::resource_exhausted(error.to_string())
            }
            _ => error.into(),
        })?;
        let record = &stored.record;
        let same = (record.mode, record.bytes_per_inode, record.ownership)
            == (wanted.mode, wanted.bytes_per_inode, wanted.ownership)
            && choices.iter().any(|choice| choice.name() == stored.pool);
        if !same || !(least.0..=most).contains(&record.limit.bytes.0) {
            let message = format!(
                "{:?} exists with {} and other parameters or limits",
                request.name, record.limit.bytes
            );
            return Err(Status::already_exists(message));
        }
        Ok(Created {
            volume: Some(self.describe(&stored)),
        })
    }

    fn validate(&self, request: ValidateRequest) -> Result<Validation> {
        let unsupported = request::unsupported(&request.volume_capabilities)?;
        let (_, LocatedVolume { record, .. }) = self.locate(&request.volume_id)?;
        let misfit = request
            .volume_capabilities
            .iter()
            .find_map(|it| request::misfit(&record, request::is_block(it)));
        Ok(match unsupported.or(misfit) {
            Some(message) => Validation {
                confirmed: None,
                message,
            },
            None => {
                let confirmed = Confirmed {
                    volume_capabilities: request.volume_capabilities,
                };
                Validation {
                    confirmed: Some(confirmed),
                    message: String::new(),
                }
            }
        })
    }

    fn list(&self, request: ListRequest) -> Result<Listing> {
        let most = usize::try_from(request.max_entries)
            .map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        let after = match request.starting_token.as_str() {
            "" => "",
            token => token
                .strip_prefix(TOKEN)
                .ok_or_else(|| Status::aborted("the starting token is not croft's"))?,
        };
        let mut volumes = Vec::new();
        for pool in self.pools.iter() {
            for id in pool
                .probe(Pool::handles)?
                .iter()
                .filter(|id| id.as_str() > after)
            {
                // One that is set aside is still listed, with no size.
                let unknown = |_| {
                    Some(Volume {
                        volume_id: id.to_string(),
                        ..Volume::default()
                    })
                };
                volumes.extend(
                    pool.find(id, None)
                        .map_or_else(unknown, |found| found.map(|it| self.describe(&it))),
                );
            }
        }
        volumes.sort_by(|one, other| one.volume_id.cmp(&other.volume_id));
        let mut next_token = String::new();
        if (1..volumes.len()).contains(&most) {
            volumes.truncate(most);
            next_token = format!("{TOKEN}{}", volumes[most - 1].volume_id);
        }
        let entries = volumes
            .into_iter()
            .map(|volume| listing::Entry {
                volume: Some(volume),
            })
            .collect();
        Ok(Listing {
            entries,
            next_token,
        })
    }

    fn capacity(&self, request: CapacityRequest) -> Result<Capacity> {
        let (choices, parameters) = self.parameters(request.parameters)?;
        let capabilities = &request.volume_capabilities;
        let possible = request
            .accessible_topology
            .is_none_or(|topology| self.is_here(&topology))
            && (capabilities.is_empty() || request::unsupported(capabilities)?.is_none());
        let rooms = choices
            .iter()
            .filter(|_| possible)
            .filter_map(|pool| pool.probe(Pool::available).ok());
        let block = capabilities.iter().any(request::is_block);
        let available = rooms.map(|room| parameters.largest(room, block).0).sum();
        Ok(Capacity {
            available_capacity: signed(available),
        })
    }

    fn expand(&self, request: ControllerExpandRequest) -> Result<Expanded> {
        let range = request
            .capacity_range
            .ok_or_else(|| required("the capacity range"))?;
        let (pool, LocatedVolume { record, .. }) = self.locate(&request.volume_id)?;
        if !record.is_standalone() {
            return Err(Status::failed_precondition(format!(
                "volume {} grows through its claim",
                record.handle
            )));
        }
        let size = pool.grow(
            &record.handle,
            request::size(Some(range), record.limit.bytes, MIN_UNIT)?,
        )?;
        self.pools.refresh();
        Ok(Expanded {
            capacity_bytes: signed(size.0),
        })
    }

    fn locate(&self, id: &str) -> Result<(Arc<Pool>, LocatedVolume)> {
        let found = match VolumeId::new(id) {
            Ok(id) => self.pools.locate(&id, &PoolRef::default())?,
            Err(_) if id.is_empty() => return Err(required("the volume id")),
            Err(_) => None,
        };
        found.ok_or_else(|| {
            Status::not_found(format!(
                "there is no volume {id:?} on node {}",
                self.node.name
            ))
        })
    }

    /// They are those of a StorageClass.
    fn parameters(&self, given: HashMap<String, String>) -> Result<(Vec<Arc<Pool>>, Parameters)> {
        let class = StorageClass {
            parameters: Some(given.into_iter().collect()),
            ..StorageClass::default()
        };
        let (pools, names): (Vec<_>, Vec<_>) =
            self.pools.iter().map(|pool| (pool, pool.name())).unzip();
        let parsed = Parameters::of(&class, &names)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok((
            parsed.pools.iter().map(|at| pools[*at].clone()).collect(),
            parsed,
        ))
    }

    fn is_here(&self, topology: &Topology) -> bool {
        topology.segments.get(TOPOLOGY_LABEL) == Some(&self.node.topology)
    }

    fn describe(
        &self,
        LocatedVolume {
            pool,
            pool_uuid,
            record,
            ..
        }: &LocatedVolume,
    ) -> Volume {
        let context = [
            (POOL_ATTRIBUTE.into(), pool.clone()),
            (POOL_UUID_ATTRIBUTE.into(), pool_uuid.to_string()),
        ];
        Volume {
            capacity_bytes: signed(record.limit.bytes.0),
            volume_id: record.handle.to_string(),
            volume_context: context.into(),
            accessible_topology: vec![request::topology(&self.node)],
        }
    }
}

/// The name of a PV for the volume, from a live list: one made by hand a moment ago is in no cache.
async fn pv_of(id: &VolumeId) -> anyhow::Result<Option<String>> {
    let (api, mut page) = (
        Api::<PersistentVolume>::all(croft_kube::client::connect().await?),
        ListParams::default().limit(200),
    );
    loop {
        let listed = call("list the PVs", api.list(&page)).await?;
        let names_it = |volume: &&PersistentVolume| {
            let source = volume.spec.as_ref().and_then(|spec| spec.csi.as_ref());
            source.is_some_and(|csi| csi.driver == DRIVER && csi.volume_handle == id.as_str())
        };
        let found = listed.iter().find(names_it).map(ResourceExt::name_any);
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if found.is_some() || page.continue_token.is_none() {
            return Ok(found);
        }
    }
}

#[tonic::async_trait]
impl controller_server::Controller for Service {
    async fn create_volume(&self, request: Request<CreateRequest>) -> Result<Response<Created>> {
        self.answer(request, Self::create).await
    }

    async fn delete_volume(&self, request: Request<DeleteRequest>) -> Result<Response<Empty>> {
        let (pool, LocatedVolume { record, .. }) = match self
            .answer(request, |this, it| this.locate(&it.volume_id))
            .await
        {
            Err(status) if status.code() == Code::NotFound => return Ok(Response::new(Empty {})),
            found => found?.into_inner(),
        };
        let id = record.handle.clone();
        // The pool refuses any other volume by itself.
        if record.is_standalone() {
            let unknown = |error| {
                Status::unavailable(format!(
                    "volume {id} is kept, as it may have a PV: {error:#}"
                ))
            };
            if let Some(name) = pv_of(&id).await.map_err(unknown)? {
                return Err(Status::failed_precondition(format!(
                    "volume {id} is kept, because the PV {name} names it"
                )));
            }
        }
        blocking(move || pool.delete(&id, &DeleteReason::Requested)).await?;
        self.pools.refresh();
        Ok(Response::new(Empty {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateRequest>,
    ) -> Result<Response<Validation>> {
        self.answer(request, Self::validate).await
    }

    async fn list_volumes(&self, request: Request<ListRequest>) -> Result<Response<Listing>> {
        self.answer(request, Self::list).await
    }

    async fn get_capacity(&self, request: Request<CapacityRequest>) -> Result<Response<Capacity>> {
        self.answer(request, Self::capacity).await
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandRequest>,
    ) -> Result<Response<Expanded>> {
        self.answer(request, Self::expand).await
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<ControllerCapabilities>> {
        use Kind::{
            CreateDeleteVolume, ExpandVolume, GetCapacity, ListVolumes, SingleNodeMultiWriter,
        };
        let kinds = [
            CreateDeleteVolume,
            ListVolumes,
            GetCapacity,
            ExpandVolume,
            SingleNodeMultiWriter,
        ];
        let capabilities = kinds
            .map(|kind| ControllerCapability {
                rpc: Some(Rpc { kind: kind.into() }),
            })
            .into();
        Ok(Response::new(ControllerCapabilities { capabilities }))
    }
}
