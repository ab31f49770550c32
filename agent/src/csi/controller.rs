//! The CSI Controller service, for standard CSI tools. Kubernetes never calls it.
//!
//! The service lists every volume and snapshot, but changes only standalone ones: those that it
//! created and that no API object names. This file has the gRPC methods. `volumes` and `snapshots`
//! have their work on the pools.

mod page;
mod proto;
mod snapshots;
mod volumes;

use std::sync::Arc;

use croft_kube::{objects, pv, task::blocking};
use croft_model::volume::VolumeId;
use croft_pool::DeleteReason;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, ResourceExt};
use tonic::{Code, Request, Response, Result, Status};

pub use self::proto::controller_server::ControllerServer;
use self::proto::{
    ControllerExpandVolumeRequest, ControllerGetCapabilitiesResponse, CreateSnapshotRequest,
    CreateSnapshotResponse, CreateVolumeRequest, CreateVolumeResponse, DeleteSnapshotRequest,
    DeleteVolumeRequest, Empty, Expanded, GetCapacityRequest, GetCapacityResponse,
    ListSnapshotsRequest, ListSnapshotsResponse, ListVolumesRequest, ListVolumesResponse,
    ValidateVolumeCapabilitiesRequest, ValidateVolumeCapabilitiesResponse,
    controller_server::Controller,
};
use super::proto::{
    ControllerServiceCapability,
    controller_service_capability::{Kind, Rpc},
};
use crate::agent::Agent;

/// The specification's numbers for two capabilities that the released [`Kind`] lacks.
const CREATE_DELETE_SNAPSHOT: i32 = 5;
const LIST_SNAPSHOTS: i32 = 6;

const CAPABILITIES: [i32; 7] = [
    Kind::CreateDeleteVolume as i32,
    Kind::ListVolumes as i32,
    Kind::GetCapacity as i32,
    Kind::ExpandVolume as i32,
    Kind::SingleNodeMultiWriter as i32,
    CREATE_DELETE_SNAPSHOT,
    LIST_SNAPSHOTS,
];

/// Answers the calls of the Controller service.
pub struct ControllerService {
    agent: Arc<Agent>,
}

impl ControllerService {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent }
    }

    /// Runs a handler on a blocking thread.
    async fn handle<In: Send + 'static, Out: Send + 'static>(
        &self,
        request: Request<In>,
        handler: fn(&Agent, In) -> Result<Out>,
    ) -> Result<Response<Out>> {
        let agent = self.agent.clone();
        let outcome = blocking(move || handler(&agent, request.into_inner())).await;
        outcome.map(Response::new)
    }

    /// Fails unless the API server confirms that no PV names the volume.
    async fn check_has_no_pv(&self, id: &VolumeId) -> Result<()> {
        match self.find_pv(id).await {
            Ok(None) => Ok(()),
            Ok(Some(pv)) => Err(Status::failed_precondition(format!(
                "volume {id} is kept, because the PV {} names it",
                pv.name_any()
            ))),
            Err(error) => Err(Status::unavailable(format!(
                "volume {id} is kept, as it may have a PV: {error:#}"
            ))),
        }
    }

    /// Searches the live PVs, because a PV that was made by hand a moment ago is in no cache.
    async fn find_pv(&self, id: &VolumeId) -> anyhow::Result<Option<PersistentVolume>> {
        let pvs = Api::all(self.agent.client.get().await?);
        objects::find(&pvs, |pv| pv::handle(pv).as_ref() == Some(id)).await
    }
}

#[tonic::async_trait]
impl Controller for ControllerService {
    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Result<Response<CreateVolumeResponse>> {
        self.handle(request, volumes::create).await
    }

    async fn delete_volume(
        &self,
        request: Request<DeleteVolumeRequest>,
    ) -> Result<Response<Empty>> {
        let agent = self.agent.clone();
        let found = blocking(move || volumes::locate(&agent, &request.get_ref().volume_id)).await;
        let (pool, volume) = match found {
            Err(status) if status.code() == Code::NotFound => return Ok(Response::new(Empty {})),
            found => found?,
        };

        // The pool itself refuses to delete a volume that is not standalone.
        if volume.record.is_standalone() {
            self.check_has_no_pv(&volume.record.handle).await?;
        }
        blocking(move || pool.delete(&volume.record.handle, &DeleteReason::Requested)).await?;
        self.agent.pools.refresh();
        Ok(Response::new(Empty {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Result<Response<ValidateVolumeCapabilitiesResponse>> {
        self.handle(request, volumes::validate_capabilities).await
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Result<Response<ListVolumesResponse>> {
        self.handle(request, volumes::list).await
    }

    async fn get_capacity(
        &self,
        request: Request<GetCapacityRequest>,
    ) -> Result<Response<GetCapacityResponse>> {
        self.handle(request, volumes::available_capacity).await
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Result<Response<Expanded>> {
        self.handle(request, volumes::expand).await
    }

    async fn create_snapshot(
        &self,
        request: Request<CreateSnapshotRequest>,
    ) -> Result<Response<CreateSnapshotResponse>> {
        self.handle(request, snapshots::create).await
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Result<Response<Empty>> {
        snapshots::delete(self.agent.clone(), request.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Result<Response<ListSnapshotsResponse>> {
        self.handle(request, snapshots::list).await
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<ControllerGetCapabilitiesResponse>> {
        let capability = |kind| ControllerServiceCapability {
            rpc: Some(Rpc { kind }),
        };
        let capabilities = CAPABILITIES.map(capability).into();
        Ok(Response::new(ControllerGetCapabilitiesResponse {
            capabilities,
        }))
    }
}
