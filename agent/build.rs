//! Generates the gRPC bindings without needing `protoc`.

use tonic_prost_build::manual::{Builder, Method, Service};

/// The calls of the Controller service that the agent serves, each with its name in Rust and its
/// request and response. `proto/controller.proto` says why they are not all in `csi.proto`.
const CONTROLLER: [[&str; 4]; 10] = [
    [
        "CreateVolume",
        "create_volume",
        "CreateVolumeRequest",
        "CreateVolumeResponse",
    ],
    [
        "DeleteVolume",
        "delete_volume",
        "DeleteVolumeRequest",
        "Empty",
    ],
    [
        "ValidateVolumeCapabilities",
        "validate_volume_capabilities",
        "ValidateVolumeCapabilitiesRequest",
        "ValidateVolumeCapabilitiesResponse",
    ],
    [
        "ListVolumes",
        "list_volumes",
        "ListVolumesRequest",
        "ListVolumesResponse",
    ],
    [
        "GetCapacity",
        "get_capacity",
        "GetCapacityRequest",
        "GetCapacityResponse",
    ],
    [
        "ControllerExpandVolume",
        "controller_expand_volume",
        "ControllerExpandVolumeRequest",
        "Expanded",
    ],
    [
        "ControllerGetCapabilities",
        "controller_get_capabilities",
        "Empty",
        "ControllerGetCapabilitiesResponse",
    ],
    [
        "CreateSnapshot",
        "create_snapshot",
        "CreateSnapshotRequest",
        "CreateSnapshotResponse",
    ],
    [
        "DeleteSnapshot",
        "delete_snapshot",
        "DeleteSnapshotRequest",
        "Empty",
    ],
    [
        "ListSnapshots",
        "list_snapshots",
        "ListSnapshotsRequest",
        "ListSnapshotsResponse",
    ],
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");

    // This also writes a file for the imported csi.proto, so it comes before the real one.
    let descriptors = protox::compile(["controller.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .extern_path(".csi.v1", "crate::csi::proto")
        .compile_fds(descriptors)?;

    let descriptors = protox::compile(["csi.proto", "registration.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds(descriptors)?;

    Builder::new()
        .build_client(false)
        .build_transport(false)
        .compile(&[controller_service()]);
    Ok(())
}

fn controller_service() -> Service {
    let mut service = Service::builder().name("Controller").package("csi.v1");
    for [route, name, request, response] in CONTROLLER {
        let method = Method::builder()
            .route_name(route)
            .name(name)
            .input_type(format!("super::{request}"))
            .output_type(format!("super::{response}"))
            .codec_path("tonic_prost::ProstCodec");
        service = service.method(method.build());
    }
    service.build()
}
