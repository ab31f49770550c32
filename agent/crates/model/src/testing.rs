//! Helpers for the tests of every crate.

use k8s_openapi::api::storage::v1::StorageClass;
use proptest::test_runner::{Config, RngSeed};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Returns a configuration with which property tests try the same cases on every run.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Returns `base` with a JSON merge patch applied: objects merge, and `null` removes a field.
pub fn patched<T: DeserializeOwned>(base: impl Serialize, patch: &Value) -> T {
    let mut base = json!(base);
    merge(&mut base, patch);
    serde_json::from_value(base).unwrap()
}

fn merge(base: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        patch.clone_into(base);
        return;
    };

    for (key, value) in fields {
        merge(&mut base[key], value);
    }
    if let Some(merged) = base.as_object_mut() {
        merged.retain(|_, value| !value.is_null());
    }
}

/// Returns croft's StorageClass `local`, with a JSON merge patch applied.
pub fn class(patch: &Value) -> StorageClass {
    patched(
        json!({ "metadata": { "name": "local" }, "provisioner": "croft.local" }),
        patch,
    )
}
