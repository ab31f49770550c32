//! Reads the I/O limits of a VolumeAttributesClass.
//!
//! A class is read only when a PVC names it, so a cluster without that API is never asked.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use croft_model::{
    names::DRIVER,
    volume::{IoLimits, VolumeKind},
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use serde::Deserialize;

use crate::{pvc::Refusal, request::call};

/// Kubernetes 1.33 has only the second, and only if that is turned on.
const VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// The error for a class that does not exist. It may yet be created.
#[derive(Debug, thiserror::Error)]
#[error("VolumeAttributesClass {0} does not exist; create it")]
pub struct Missing(pub String);

/// Returns the limits that a class gives a volume of this kind. Fails with [`Missing`], or with a
/// [`Refusal`] if the class can never apply.
pub async fn read_limits(client: &Client, name: &str, kind: VolumeKind) -> Result<IoLimits> {
    for version in VERSIONS {
        let resource = ApiResource {
            group: "storage.k8s.io".into(),
            version: version.into(),
            api_version: format!("storage.k8s.io/{version}"),
            kind: "VolumeAttributesClass".into(),
            plural: "volumeattributesclasses".into(),
        };
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let action = format!("read the VolumeAttributesClass {name}");
        if let Some(class) = call(&action, api.get_opt(name)).await? {
            let limits = limits_of(&class.data, kind);
            return Ok(limits.map_err(|problem| refusal(name, &problem))?);
        }
    }
    bail!(Missing(name.into()))
}

/// Returns the refusal of a class, given the rest of a sentence that starts with its name.
pub fn refusal(name: &str, problem: &str) -> Refusal {
    Refusal::AttributesClass(format!("{name} {problem}"))
}

fn limits_of(class: &serde_json::Value, kind: VolumeKind) -> Result<IoLimits, String> {
    let driver = &class["driverName"];
    if driver != DRIVER {
        return Err(format!(
            "is for the driver {driver}; use a class with driverName: {DRIVER}"
        ));
    }
    let parameters = BTreeMap::deserialize(&class["parameters"]).unwrap_or_default();
    IoLimits::parse(&parameters, kind)
}
