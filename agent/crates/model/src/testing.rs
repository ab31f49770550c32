//! Helpers for the tests of every crate.

use k8s_openapi::api::storage::v1::StorageClass;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Property tests try the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn patched<T: DeserializeOwned>(base: impl Serialize, patch: &Value) -> T {
    fn merge(base: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else {
            return patch.clone_into(base);
        };
        for (key, value) in fields {
            merge(&mut base[key], value);
        }
        if let Some(merged) = base.as_object_mut() {
            merged.retain(|_, value| !value.is_null());
        }
    }
    let mut base = json!(base);
    merge(&mut base, patch);
    serde_json::from_value(base).unwrap()
}

pub fn class(patch: &Value) -> StorageClass {
    patched(
        json!({ "metadata": { "name": "local" }, "provisioner": "croft.local" }),
        patch,
    )
}
