//! The built-in StorageClasses, as the configuration declares them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

/// The name of the StorageClass that exists if the configuration has no `storageClasses` key.
const LOCAL: &str = "local";

/// One entry of `storageClasses`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClassConfig {
    /// The StorageClass's name.
    pub name: String,
    /// The `default` setting as it was written. [`Self::is_default`] gives its effect.
    default: Option<IsDefault>,
    /// The StorageClass's `reclaimPolicy`.
    #[serde(default)]
    pub reclaim_policy: ReclaimPolicy,
    /// The StorageClass's `parameters`.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// The StorageClass's `mountOptions`.
    #[serde(default)]
    pub mount_options: Vec<String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    allowed_topologies: Vec<TopologyTerm>,
}

/// One item of `allowedTopologies`. Unlike Kubernetes's own type, it refuses a misspelt key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TopologyTerm {
    match_label_expressions: Vec<TopologyRequirement>,
}

/// A label of which a node must have one of these values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopologyRequirement {
    key: String,
    values: Vec<String>,
}

/// What happens to a volume once its PV is released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    /// The volume and its PV are deleted.
    #[default]
    Delete,
    /// The volume and its PV stay.
    Retain,
}

/// Whether a built-in StorageClass is marked as the cluster's default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IsDefault {
    /// The default, unless the cluster has a default StorageClass of its own.
    Auto,
    /// Always the default.
    Yes,
    /// Never the default.
    No,
}

impl<'de> Deserialize<'de> for IsDefault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(true) => Ok(Self::Yes),
            Value::Bool(false) => Ok(Self::No),
            word if word == "auto" => Ok(Self::Auto),
            other => Err(D::Error::custom(format!(
                "default is {other}; use auto, true or false"
            ))),
        }
    }
}

impl ClassConfig {
    /// Returns the StorageClass that exists if the configuration has no `storageClasses` key.
    pub(super) fn local() -> Self {
        Self {
            name: LOCAL.into(),
            ..Self::default()
        }
    }

    /// Returns whether this StorageClass is to be the default. Without a `default` setting, the one
    /// named `local` is `Auto`, unless another of `all` asks to be the default.
    pub fn is_default(&self, all: &[Self]) -> IsDefault {
        if let Some(declared) = self.default {
            return declared;
        }

        if self.name == LOCAL && !all.iter().any(Self::asks_to_be_default) {
            IsDefault::Auto
        } else {
            IsDefault::No
        }
    }

    /// Returns the StorageClass's annotations, without those that croft adds.
    pub fn annotations(&self) -> &BTreeMap<String, String> {
        &self.annotations
    }

    /// Returns the StorageClass's `allowedTopologies`.
    pub fn allowed_topologies(&self) -> &[TopologyTerm] {
        &self.allowed_topologies
    }

    fn check_annotations(&self) -> Result<()> {
        let name = &self.name;
        for key in self.annotations.keys() {
            ensure!(
                !key.ends_with("kubernetes.io/is-default-class"),
                "StorageClass {name} has the annotation {key}; use its key default instead"
            );
            ensure!(
                !key.starts_with("croft.local/"),
                "StorageClass {name} has the annotation {key}, whose prefix is reserved for croft"
            );
        }
        Ok(())
    }

    fn asks_to_be_default(&self) -> bool {
        matches!(self.default, Some(IsDefault::Auto | IsDefault::Yes))
    }
}

/// Checks the annotations, that the names are unique, and that at most one StorageClass asks to be
/// the default.
pub(super) fn check(classes: &[ClassConfig]) -> Result<()> {
    let mut names = BTreeSet::new();
    for class in classes {
        let name = &class.name;
        ensure!(names.insert(name), "two storageClasses are named {name}");
        class.check_annotations()?;
    }

    let defaults = classes
        .iter()
        .filter(|class| class.asks_to_be_default())
        .count();
    ensure!(
        defaults <= 1,
        "only one of storageClasses may have default: true or default: auto"
    );
    Ok(())
}
