//! The CSI Node service. Nothing here needs the API server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use tonic::{Code, Request, Response, Result, Status};

use super::{
    proto::{
        Empty, ExpandRequest, Expanded, NodeCapabilities, NodeCapability, NodeInfo, PublishRequest,
        Stats, StatsRequest, UnpublishRequest,
        node_capability::{Kind, Rpc},
        node_server,
    },
    request::{self, signed},
    stats,
};
use crate::metrics;
use croft_kube::task::blocking;
use croft_model::{
    capacity::MIN_UNIT,
    location::{LocatedVolume, PoolRef},
    names::Node,
    volume::VolumeId,
};
use croft_monitor::Pools;
use croft_pool::Pool;
use croft_sys::{
    locks::{Held, VolumeLocks},
    mount::{self, Target},
};

pub struct Service(Arc<Mounter>);

struct Mounter {
    kubelet_dir: PathBuf,
    node: Node,
    pools: Arc<Pools>,
    /// Orders publishing and unpublishing. The pool's own lock cannot: unpublishing needs no pool.
    locks: VolumeLocks,
}

impl Service {
    pub fn new(kubelet_dir: PathBuf, node: Node, pools: Arc<Pools>) -> Self {
        Self(Arc::new(Mounter {
            kubelet_dir,
            node,
            pools,
            locks: VolumeLocks::default(),
        }))
    }

    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        call: &'static str,
        request: Request<Q>,
        work: fn(&Mounter, &Q) -> Result<A>,
    ) -> Result<Response<A>> {
        let (mounter, request) = (self.0.clone(), request.into_inner());
        let started = Instant::now();
        let answer = blocking(move || work(&mounter, &request)).await;
        metrics::observe(call, started, answer.as_ref().err().map(reason));
        answer.map(Response::new).inspect_err(
            |status| tracing::warn!(call, code = ?status.code(), "{}", status.message()),
        )
    }
}

impl Mounter {
    fn publish(&self, request: &PublishRequest) -> Result<Empty> {
        let request::Publish {
            id,
            target: path,
            hint,
            access,
        } = request::publish(request)?;
        let _held = self.lock(&id)?;
        let target = Target::resolve(&self.kubelet_dir, &path)?;
        let (pool, stored) = self.locate(&id, &hint)?;
        if let Some(misfit) = request::misfit(&stored.record, access.block) {
            return Err(Status::failed_precondition(misfit));
        }
        pool.with_mount_source(&id, |source| {
            target.publish(&id, source, access.options, access.exclusive)
        })??;
        tracing::info!(volume = %id, path = %path.display(), "published");
        Ok(Empty {})
    }

    fn unpublish(&self, request: &UnpublishRequest) -> Result<Empty> {
        let (id, path) = request::subject(&request.volume_id, &request.target_path)?;
        let _held = self.lock(&id)?;
        Target::resolve(&self.kubelet_dir, &path)?.unpublish_from(&id, &self.pools.devices())?;
        tracing::info!(volume = %id, path = %path.display(), "unpublished");
        Ok(Empty {})
    }

    fn stats(&self, request: &StatsRequest) -> Result<Stats> {
        let (id, path) = request::subject(&request.volume_id, &request.volume_path)?;
        stats::read(
            &self.pools,
            &id,
            &self.hint(&id),
            &self.mounted(&id, &path)?,
        )
    }

    fn expand(&self, request: &ExpandRequest) -> Result<Expanded> {
        let (id, path) = request::subject(&request.volume_id, &request.volume_path)?;
        self.mounted(&id, &path)?;
        let (pool, stored) = self.locate(&id, &self.hint(&id))?;
        let size = request::size(request.capacity_range, stored.record.limit.bytes, MIN_UNIT)?;
        Ok(Expanded {
            capacity_bytes: signed(pool.grow(&id, size)?.0),
        })
    }

    fn lock(&self, id: &VolumeId) -> Result<Held<'_>> {
        self.locks
            .acquire(id)
            .ok_or_else(|| Status::aborted(format!("another operation is running on volume {id}")))
    }

    fn locate(&self, id: &VolumeId, hint: &PoolRef) -> Result<(Arc<Pool>, LocatedVolume)> {
        let found = self.pools.locate(id, hint)?;
        found.ok_or_else(|| {
            Status::not_found(format!(
                "there is no volume {id} on node {}",
                self.node.name
            ))
        })
    }

    /// Spares a call that names no pool from asking every disk, one of which may hang.
    fn hint(&self, id: &VolumeId) -> PoolRef {
        PoolRef {
            pool: self.pools.bound_pool_of(id),
            uuid: None,
        }
    }

    fn mounted(&self, id: &VolumeId, path: &Path) -> Result<Target> {
        let target = match Target::resolve(&self.kubelet_dir, path) {
            Err(mount::Error::Outside(..)) => return Err(not_mounted(id, path)),
            target => target?,
        };
        let holds = target
            .mount()?
            .is_some_and(|mount| mount.may_be(id, &self.pools.devices()));
        holds.then_some(target).ok_or_else(|| not_mounted(id, path))
    }
}

fn not_mounted(id: &VolumeId, path: &Path) -> Status {
    Status::not_found(format!("volume {id} is not mounted at {}", path.display()))
}

fn reason(status: &Status) -> &'static str {
    match status.code() {
        Code::InvalidArgument | Code::AlreadyExists => "refused",
        Code::NotFound => "not_found",
        Code::Aborted => "busy",
        Code::OutOfRange => "no_room",
        Code::FailedPrecondition => "precondition",
        _ => "io",
    }
}

#[tonic::async_trait]
impl node_server::Node for Service {
    async fn node_publish_volume(
        &self,
        request: Request<PublishRequest>,
    ) -> Result<Response<Empty>> {
        self.answer("publish", request, Mounter::publish).await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<UnpublishRequest>,
    ) -> Result<Response<Empty>> {
        self.answer("unpublish", request, Mounter::unpublish).await
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<StatsRequest>,
    ) -> Result<Response<Stats>> {
        self.answer("stats", request, Mounter::stats).await
    }

    async fn node_expand_volume(
        &self,
        request: Request<ExpandRequest>,
    ) -> Result<Response<Expanded>> {
        self.answer("expand", request, Mounter::expand).await
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Result<Response<NodeCapabilities>> {
        // Without the last, kubelet sends ReadWriteOnce and ReadWriteOncePod as the same mode.
        let kinds = [
            Kind::GetVolumeStats,
            Kind::ExpandVolume,
            Kind::VolumeCondition,
            Kind::SingleNodeMultiWriter,
        ];
        let capabilities = kinds
            .map(|kind| NodeCapability {
                rpc: Some(Rpc { kind: kind.into() }),
            })
            .into();
        Ok(Response::new(NodeCapabilities { capabilities }))
    }

    async fn node_get_info(&self, _: Request<Empty>) -> Result<Response<NodeInfo>> {
        let node = &self.0.node;
        Ok(Response::new(NodeInfo {
            node_id: node.name.clone(),
            accessible_topology: Some(request::topology(node)),
        }))
    }
}
