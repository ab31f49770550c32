//! The built-in StorageClasses, as the configuration declares them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

const LOCAL: &str = "local";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClassConfig {
    pub name: String,
    default: Option<IsDefault>,
    #[serde(default)]
    pub reclaim_policy: ReclaimPolicy,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    #[serde(default)]
    pub mount_options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IsDefault {
    /// Unless the cluster has a default class of its own.
    Auto,
    Yes,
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
    pub(super) fn local() -> Self {
        Self {
            name: LOCAL.into(),
            ..Self::default()
        }
    }

    /// Where nothing is said, `local` stands in as the default unless another of `all` asks to be.
    pub fn is_default(&self, all: &[Self]) -> IsDefault {
        let stands_in = self.name == LOCAL && !all.iter().any(Self::asks_to_be_default);
        self.default.unwrap_or(if stands_in {
            IsDefault::Auto
        } else {
            IsDefault::No
        })
    }

    fn asks_to_be_default(&self) -> bool {
        matches!(self.default, Some(IsDefault::Auto | IsDefault::Yes))
    }
}

pub(super) fn check(classes: &[ClassConfig]) -> Result<()> {
    let mut names = BTreeSet::new();
    for ClassConfig { name, .. } in classes {
        ensure!(names.insert(name), "two storageClasses are named {name}");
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
