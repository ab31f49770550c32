//! The generated Controller service, with the messages that it has beyond the released ones.

pub use crate::csi::proto::{
    ControllerExpandVolumeRequest, ControllerGetCapabilitiesResponse, DeleteVolumeRequest, Empty,
    Expanded, GetCapacityRequest, GetCapacityResponse, ListVolumesRequest, ListVolumesResponse,
    ValidateVolumeCapabilitiesRequest, ValidateVolumeCapabilitiesResponse,
};

tonic::include_proto!("croft.controller");
tonic::include_proto!("csi.v1.Controller");
