//! Pins the generated gRPC clients, servers and server traits.

use std::{convert::Infallible, fmt::Debug, sync::Arc};

use croft_agent::csi::{proto, registration_proto};
use tonic::{
    Request, Response, Status,
    body::Body,
    codec::CompressionEncoding,
    codegen::{InterceptedService, Service, http},
    server::NamedService,
    service::Interceptor,
    transport::Channel,
};

use crate::{AutoTraits, any};

/// A concrete interceptor, with which to instantiate the generic `with_interceptor`.
type Intercept = fn(Request<()>) -> Result<Request<()>, Status>;

implements! { Intercept: Interceptor }

/// Pins the builder methods that clients and servers share.
macro_rules! codec_settings {
    ($name:ty) => {
        const _: fn($name, CompressionEncoding) -> $name = <$name>::send_compressed;
        const _: fn($name, CompressionEncoding) -> $name = <$name>::accept_compressed;
        const _: fn($name, usize) -> $name = <$name>::max_decoding_message_size;
        const _: fn($name, usize) -> $name = <$name>::max_encoding_message_size;
    };
}

/// Pins one service. Implementing its trait proves that no method was added, removed or changed.
macro_rules! service {
    (
        trait $trait:path;
        server $($server:ident)::+;
        client $($client:ident)::+;
        $(fn $method:ident($request:ty) -> $response:ty;)*
    ) => {
        const _: () = {
            type Server<T> = $($server)::+<T>;
            type Client<T> = $($client)::+<T>;

            #[derive(Debug)]
            struct Stub;

            #[tonic::async_trait]
            impl $trait for Stub {
                $(
                    async fn $method(
                        &self,
                        _: Request<$request>,
                    ) -> Result<Response<$response>, Status> {
                        any()
                    }
                )*
            }

            fn trait_is_dyn_compatible(service: Box<dyn $trait>) -> impl Send + Sync + 'static {
                service
            }

            implements! {
                Server<Stub>: Clone + Debug + NamedService + AutoTraits
                    + Service<
                        http::Request<Body>,
                        Response = http::Response<Body>,
                        Error = Infallible,
                        Future: Send,
                    >
            }
            codec_settings!(Server<Stub>);
            const _: fn(Stub) -> Server<Stub> = Server::new;
            const _: fn(Arc<Stub>) -> Server<Stub> = Server::from_arc;
            const _: fn(Stub, Intercept) -> InterceptedService<Server<Stub>, Intercept> =
                Server::with_interceptor;

            implements! { Client<Channel>: Clone + Debug + Send + Sync + Unpin }
            codec_settings!(Client<Channel>);
            const _: fn(Channel) -> Client<Channel> = Client::new;
            const _: fn(Channel, http::Uri) -> Client<Channel> = Client::with_origin;
            const _: fn(Channel, Intercept) -> Client<InterceptedService<Channel, Intercept>> =
                Client::with_interceptor;

            $(
                fn $method(
                    client: &mut Client<Channel>,
                    request: impl tonic::IntoRequest<$request> + Send,
                ) -> impl Future<Output = Result<Response<$response>, Status>> + Send {
                    client.$method(request)
                }
            )*
        };
    };
}

service! {
    trait proto::identity_server::Identity;
    server proto::identity_server::IdentityServer;
    client proto::identity_client::IdentityClient;
    fn get_plugin_info(proto::Empty) -> proto::PluginInfo;
    fn get_plugin_capabilities(proto::Empty) -> proto::PluginCapabilities;
    fn probe(proto::Empty) -> proto::Empty;
}

service! {
    trait proto::controller_server::Controller;
    server proto::controller_server::ControllerServer;
    client proto::controller_client::ControllerClient;
    fn create_volume(proto::CreateRequest) -> proto::Created;
    fn delete_volume(proto::DeleteRequest) -> proto::Empty;
    fn validate_volume_capabilities(proto::ValidateRequest) -> proto::Validation;
    fn list_volumes(proto::ListRequest) -> proto::Listing;
    fn get_capacity(proto::CapacityRequest) -> proto::Capacity;
    fn controller_expand_volume(proto::ControllerExpandRequest) -> proto::Expanded;
    fn controller_get_capabilities(proto::Empty) -> proto::ControllerCapabilities;
}

service! {
    trait proto::node_server::Node;
    server proto::node_server::NodeServer;
    client proto::node_client::NodeClient;
    fn node_publish_volume(proto::PublishRequest) -> proto::Empty;
    fn node_unpublish_volume(proto::UnpublishRequest) -> proto::Empty;
    fn node_get_volume_stats(proto::StatsRequest) -> proto::Stats;
    fn node_expand_volume(proto::ExpandRequest) -> proto::Expanded;
    fn node_get_capabilities(proto::Empty) -> proto::NodeCapabilities;
    fn node_get_info(proto::Empty) -> proto::NodeInfo;
}

service! {
    trait registration_proto::registration_server::Registration;
    server registration_proto::registration_server::RegistrationServer;
    client registration_proto::registration_client::RegistrationClient;
    fn get_info(registration_proto::Empty) -> registration_proto::Info;
    fn notify_registration_status(registration_proto::Outcome) -> registration_proto::Empty;
}
