//! The CSI Node service. Nothing here needs the API server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use tonic::{Code, Request, Response, Result, Status};

use super::{
    proto::{
        Empty, ExpandRequest, Expanded, NodeCapabilities, NodeCapability, NodeInfo, PublishRequest, Stats,
        StatsRequest, UnpublishRequest, Usage,
        node_capability::{Kind, Rpc},
        node_info::Topology,
        node_server,
        usage::Unit,
    },
    request,
};
use crate::{
    locks::{Held, VolumeLocks},
    metrics,
    mount::{self, Target},
    names::{Node, TOPOLOGY_LABEL},
    pool::{MIN_UNIT, Pool, Stored},
    pools::{Hint, Pools},
    supervisor::blocking,
    volume::VolumeId,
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
        Self(Arc::new(Mounter { kubelet_dir, node, pools, locks: VolumeLocks::default() }))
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
        answer
            .map(Response::new)
            .inspect_err(|status| tracing::warn!(call, code = ?status.code(), "{}", status.message()))
    }
}

impl Mounter {
    fn publish(&self, request: &PublishRequest) -> Result<Empty> {
        let request::Publish { id, target: path, hint, options, exclusive } = request::publish(request)?;
        let _held = self.lock(&id)?;
        let target = Target::resolve(&self.kubelet_dir, &path)?;
        let (pool, _) = self.locate(&id, &hint)?;
        pool.lend(&id, |source| target.publish(&id, source, options, exclusive))??;
        tracing::info!(volume = %id, path = %path.display(), "published");
        Ok(Empty {})
    }

    fn unpublish(&self, request: &UnpublishRequest) -> Result<Empty> {
        let (id, path) = request::subject(&request.volume_id, &request.target_path)?;
        let _held = self.lock(&id)?;
        Target::resolve(&self.kubelet_dir, &path)?.unpublish(&id)?;
        tracing::info!(volume = %id, path = %path.display(), "unpublished");
        Ok(Empty {})
    }

    fn stats(&self, request: &StatsRequest) -> Result<Stats> {
        let (id, path) = request::subject(&request.volume_id, &request.volume_path)?;
        let (used, limit) = self.mounted(&id, &path)?.0.usage(&id)?;
        let usage = |unit: Unit, used: u64, total: u64| Usage {
            unit: unit.into(),
            total: signed(total),
            used: signed(used),
            available: signed(total.saturating_sub(used)),
        };
        let (bytes, inodes) =
            (usage(Unit::Bytes, used.bytes.0, limit.bytes.0), usage(Unit::Inodes, used.inodes, limit.inodes));
        Ok(Stats { usage: vec![bytes, inodes] })
    }

    fn expand(&self, request: &ExpandRequest) -> Result<Expanded> {
        let (id, path) = request::subject(&request.volume_id, &request.volume_path)?;
        let (pool, stored) = self.mounted(&id, &path)?;
        let size = request::size(request.capacity_range, stored.record.limit.bytes, MIN_UNIT)?;
        Ok(Expanded { capacity_bytes: signed(pool.grow(&id, size)?.0) })
    }

    fn lock(&self, id: &VolumeId) -> Result<Held<'_>> {
        self.locks.acquire(id).ok_or_else(|| Status::aborted(format!("another operation is running on volume {id}")))
    }

    fn locate(&self, id: &VolumeId, hint: &Hint) -> Result<(Arc<Pool>, Stored)> {
        let found = self.pools.locate(id, hint)?;
        found.ok_or_else(|| Status::not_found(format!("there is no volume {id} on node {}", self.node.name)))
    }

    fn mounted(&self, id: &VolumeId, path: &Path) -> Result<(Arc<Pool>, Stored)> {
        match Target::resolve(&self.kubelet_dir, path).and_then(|target| target.holds(id)) {
            Ok(true) => self.locate(id, &Hint::default()),
            Ok(false) | Err(mount::Error::Outside(..)) => {
                Err(Status::not_found(format!("volume {id} is not mounted at {}", path.display())))
            }
            Err(error) => Err(error.into()),
        }
    }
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

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[tonic::async_trait]
impl node_server::Node for Service {
    async fn node_publish_volume(&self, request: Request<PublishRequest>) -> Result<Response<Empty>> {
        self.answer("publish", request, Mounter::publish).await
    }

    async fn node_unpublish_volume(&self, request: Request<UnpublishRequest>) -> Result<Response<Empty>> {
        self.answer("unpublish", request, Mounter::unpublish).await
    }

    async fn node_get_volume_stats(&self, request: Request<StatsRequest>) -> Result<Response<Stats>> {
        self.answer("stats", request, Mounter::stats).await
    }

    async fn node_expand_volume(&self, request: Request<ExpandRequest>) -> Result<Response<Expanded>> {
        self.answer("expand", request, Mounter::expand).await
    }

    async fn node_get_capabilities(&self, _: Request<Empty>) -> Result<Response<NodeCapabilities>> {
        // Without the last, kubelet sends ReadWriteOnce and ReadWriteOncePod as the same mode.
        let kinds = [Kind::GetVolumeStats, Kind::ExpandVolume, Kind::SingleNodeMultiWriter];
        let capabilities = kinds.map(|kind| NodeCapability { rpc: Some(Rpc { kind: kind.into() }) }).into();
        Ok(Response::new(NodeCapabilities { capabilities }))
    }

    async fn node_get_info(&self, _: Request<Empty>) -> Result<Response<NodeInfo>> {
        let Node { name, topology } = self.0.node.clone();
        let topology = Topology { segments: [(TOPOLOGY_LABEL.into(), topology)].into() };
        Ok(Response::new(NodeInfo { node_id: name, accessible_topology: Some(topology) }))
    }
}
