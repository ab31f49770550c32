//! The CSI Identity service, which names the driver and lists its capabilities.

use croft_model::names::DRIVER;
use tonic::{Request, Response, Result};

use super::proto::{
    Empty, GetPluginCapabilitiesResponse, GetPluginInfoResponse, PluginCapability,
    identity_server::Identity,
    plugin_capability::{Expansion, ExpansionKind, Kind, Service, ServiceKind},
};

/// Answers the calls of the Identity service.
pub struct IdentityService {
    /// Whether the same socket serves the Controller service.
    pub has_controller: bool,
}

#[tonic::async_trait]
impl Identity for IdentityService {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Result<Response<GetPluginInfoResponse>> {
        Ok(Response::new(GetPluginInfoResponse {
            name: DRIVER.into(),
            vendor_version: env!("CARGO_PKG_VERSION").into(),
        }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<GetPluginCapabilitiesResponse>> {
        let capability = |kind| PluginCapability { kind: Some(kind) };
        let service = |kind: ServiceKind| capability(Kind::Service(Service { kind: kind.into() }));
        let online_expansion = Expansion {
            kind: ExpansionKind::Online.into(),
        };

        let mut capabilities = vec![
            service(ServiceKind::VolumeAccessibilityConstraints),
            capability(Kind::Expansion(online_expansion)),
        ];
        if self.has_controller {
            capabilities.push(service(ServiceKind::ControllerService));
        }
        Ok(Response::new(GetPluginCapabilitiesResponse {
            capabilities,
        }))
    }

    /// Reports that the driver is ready, which is what an empty response means in CSI.
    async fn probe(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }
}
