//! The CSI Node service, through which kubelet mounts volumes. Nothing here needs the API server.

use std::{path::Path, sync::Arc, time::Instant};

use croft_io::limits;
use croft_kube::task::blocking;
use croft_model::{
    location::{LocatedVolume, PoolRef},
    volume::VolumeId,
};
use croft_monitor::operations;
use croft_pool::Pool;
use croft_sys::{
    locks::{VolumeGuard, VolumeLocks},
    mount::{self, Target},
};
use tonic::{Code, Request, Response, Result, Status};

use super::{
    proto::{
        Empty, Expanded, NodeExpandVolumeRequest, NodeGetCapabilitiesResponse, NodeGetInfoResponse,
        NodeGetVolumeStatsRequest, NodeGetVolumeStatsResponse, NodePublishVolumeRequest,
        NodeServiceCapability, NodeUnpublishVolumeRequest, VolumeCapability,
        node_server::Node,
        node_service_capability::{Kind, Rpc},
    },
    request::{self, Access, check_volume_and_path, missing, to_i64},
    stats,
};
use crate::agent::Agent;

const CAPABILITIES: [Kind; 4] = [
    Kind::GetVolumeStats,
    Kind::ExpandVolume,
    Kind::VolumeCondition,
    // Without this, kubelet sends ReadWriteOnce and ReadWriteOncePod as the same access mode.
    Kind::SingleNodeMultiWriter,
];

/// Answers the calls of the Node service.
#[derive(Clone)]
pub struct NodeService {
    agent: Arc<Agent>,
    /// Orders publishing and unpublishing. The pool's own lock cannot: unpublishing needs no pool.
    locks: Arc<VolumeLocks>,
}

impl NodeService {
    pub fn new(agent: Arc<Agent>) -> Self {
        let locks = Arc::default();
        Self { agent, locks }
    }

    /// Runs a handler on a blocking thread, counts the call in the metrics and logs a failure.
    async fn handle<In: Send + 'static, Out: Send + 'static>(
        &self,
        call: &'static str,
        request: Request<In>,
        handler: fn(&Self, &In) -> Result<Out>,
    ) -> Result<Response<Out>> {
        let service = self.clone();
        let started = Instant::now();
        let outcome = blocking(move || handler(&service, request.get_ref())).await;

        operations::observe(call, started, outcome.as_ref().err().map(failure_reason));
        if let Err(status) = &outcome {
            tracing::warn!(call, code = ?status.code(), "{}", status.message());
        }
        outcome.map(Response::new)
    }

    fn publish(&self, request: &NodePublishVolumeRequest) -> Result<Empty> {
        let id = check_volume_and_path(&request.volume_id, &request.target_path)?;
        let path = Path::new(&request.target_path);
        let Some(capability) = &request.volume_capability else {
            return Err(missing("the volume capability"));
        };
        let pool_ref = PoolRef::parse(|key| request.volume_context.get(key))
            .map_err(Status::invalid_argument)?;
        // What is wrong with a request is reported ahead of what is wrong with its volume.
        if !request::is_multi_node(capability.access_mode.unwrap_or_default().mode()) {
            Access::parse(capability, request.readonly)?;
        }

        let _guard = self.lock_volume(&id)?;
        let target = Target::resolve(&self.agent.config.kubelet_dir, path)?;
        let mounted = self.mount(&id, &pool_ref, &target, capability, request.readonly);
        // After a final error, kubelet forgets a volume that it had mounted before a reboot, and
        // can then never delete its pod.
        mounted.map_err(|status| match status.code() {
            Code::FailedPrecondition | Code::NotFound | Code::Internal if target.is_left_over() => {
                Status::aborted(status.message())
            }
            _ => status,
        })?;
        tracing::info!(volume = %id, path = %path.display(), "published");
        Ok(Empty {})
    }

    fn mount(
        &self,
        id: &VolumeId,
        pool_ref: &PoolRef,
        target: &Target,
        capability: &VolumeCapability,
        read_only: bool,
    ) -> Result<()> {
        let (pool, LocatedVolume { record, .. }) = self.locate(id, pool_ref)?;
        let access = Access::of_volume(capability, read_only, &record.origin.access_modes)?;
        if let Some(mismatch) = request::volume_mode_mismatch(&record, capability) {
            return Err(Status::failed_precondition(mismatch));
        }
        limits::require_support(record.io_limits())
            .map_err(|error| Status::failed_precondition(format!("{error:#}")))?;

        pool.with_mount_source(id, |source| {
            target.publish(id, source, access.options, access.is_exclusive)
        })??;
        if record.mode.is_file_backed() {
            // The volume is mounted by now, so kubelet must not take the error for a final one.
            limits::apply(&pool, id).map_err(|error| Status::aborted(format!("{error:#}")))?;
        }
        Ok(())
    }

    fn unpublish(&self, request: &NodeUnpublishVolumeRequest) -> Result<Empty> {
        let id = check_volume_and_path(&request.volume_id, &request.target_path)?;
        let path = Path::new(&request.target_path);

        let _guard = self.lock_volume(&id)?;
        let target = Target::resolve(&self.agent.config.kubelet_dir, path)?;
        let unmount = || target.unpublish_from(&id, &self.agent.pools.devices());
        if target.is_shared(&id)? {
            unmount()?;
        } else {
            limits::lift_around(&id, unmount)?;
        }
        tracing::info!(volume = %id, path = %path.display(), "unpublished");
        Ok(Empty {})
    }

    fn read_stats(
        &self,
        request: &NodeGetVolumeStatsRequest,
    ) -> Result<NodeGetVolumeStatsResponse> {
        let id = check_volume_and_path(&request.volume_id, &request.volume_path)?;
        let pool_ref = self.bound_pool_ref(&id);
        let target = self.check_mounted(&id, Path::new(&request.volume_path))?;
        stats::read(&self.agent.pools, &id, &pool_ref, &target)
    }

    fn expand(&self, request: &NodeExpandVolumeRequest) -> Result<Expanded> {
        let id = check_volume_and_path(&request.volume_id, &request.volume_path)?;
        self.check_mounted(&id, Path::new(&request.volume_path))?;

        let (pool, volume) = self.locate(&id, &self.bound_pool_ref(&id))?;
        let wanted = request::size_in_range(request.capacity_range, volume.record.limit.bytes)?;
        let size = pool.grow(&id, wanted)?;
        Ok(Expanded {
            capacity_bytes: to_i64(size.0),
        })
    }

    fn lock_volume(&self, id: &VolumeId) -> Result<VolumeGuard<'_>> {
        self.locks
            .acquire(id)
            .ok_or_else(|| Status::aborted(format!("another operation is running on volume {id}")))
    }

    fn locate(&self, id: &VolumeId, pool_ref: &PoolRef) -> Result<(Arc<Pool>, LocatedVolume)> {
        let node = &self.agent.node.name;
        let found = self.agent.pools.locate(id, pool_ref)?;
        found.ok_or_else(|| Status::not_found(format!("there is no volume {id} on node {node}")))
    }

    /// Returns the pool that the volume's Bound PV names, for a call that names no pool.
    /// Without it the call would search every pool, and the disk of one of them may hang.
    fn bound_pool_ref(&self, id: &VolumeId) -> PoolRef {
        PoolRef {
            pool: self.agent.pools.bound_pool_of(id),
            uuid: None,
        }
    }

    /// Returns the target at `path`. Fails with `NotFound` unless the volume is mounted there.
    fn check_mounted(&self, id: &VolumeId, path: &Path) -> Result<Target> {
        let not_mounted =
            || Status::not_found(format!("volume {id} is not mounted at {}", path.display()));
        let target = match Target::resolve(&self.agent.config.kubelet_dir, path) {
            Err(mount::Error::Outside(..)) => return Err(not_mounted()),
            resolved => resolved?,
        };
        match target.mount()? {
            Some(mount) if mount.may_be_volume(id, &self.agent.pools.devices()) => Ok(target),
            _ => Err(not_mounted()),
        }
    }
}

/// Returns the `reason` label under which the metrics count a failed call.
fn failure_reason(status: &Status) -> &'static str {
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
impl Node for NodeService {
    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Result<Response<Empty>> {
        self.handle("publish", request, Self::publish).await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Result<Response<Empty>> {
        self.handle("unpublish", request, Self::unpublish).await
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Result<Response<NodeGetVolumeStatsResponse>> {
        self.handle("stats", request, Self::read_stats).await
    }

    async fn node_expand_volume(
        &self,
        request: Request<NodeExpandVolumeRequest>,
    ) -> Result<Response<Expanded>> {
        self.handle("expand", request, Self::expand).await
    }

    async fn node_get_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<NodeGetCapabilitiesResponse>> {
        let capability = |kind: Kind| NodeServiceCapability {
            rpc: Some(Rpc { kind: kind.into() }),
        };
        let capabilities = CAPABILITIES.map(capability).into();
        Ok(Response::new(NodeGetCapabilitiesResponse { capabilities }))
    }

    async fn node_get_info(&self, _: Request<Empty>) -> Result<Response<NodeGetInfoResponse>> {
        Ok(Response::new(NodeGetInfoResponse {
            node_id: self.agent.node.name.clone(),
            accessible_topology: Some(request::topology_of(&self.agent.node)),
        }))
    }
}
