//! The CSI Identity service.

use tonic::{Request, Response, Result};

use super::proto::{
    Empty, PluginCapabilities, PluginCapability, PluginInfo,
    identity_server::Identity,
    plugin_capability::{self, Expansion, ExpansionKind, Kind, ServiceKind},
};
use croft_model::names::DRIVER;

pub struct Service {
    /// Whether the Controller service is on.
    pub controller: bool,
}

#[tonic::async_trait]
impl Identity for Service {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Result<Response<PluginInfo>> {
        Ok(Response::new(PluginInfo {
            name: DRIVER.into(),
            vendor_version: env!("CARGO_PKG_VERSION").into(),
        }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<PluginCapabilities>> {
        let service =
            |kind: ServiceKind| Kind::Service(plugin_capability::Service { kind: kind.into() });
        let kinds = [
            service(ServiceKind::VolumeAccessibilityConstraints),
            Kind::Expansion(Expansion {
                kind: ExpansionKind::Online.into(),
            }),
        ];
        let kinds = kinds.into_iter().chain(
            self.controller
                .then(|| service(ServiceKind::ControllerService)),
        );
        let capabilities = kinds
            .map(|kind| PluginCapability { kind: Some(kind) })
            .collect();
        Ok(Response::new(PluginCapabilities { capabilities }))
    }

    /// An empty answer means ready.
    async fn probe(&self, _: Request<Empty>) -> Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }
}
