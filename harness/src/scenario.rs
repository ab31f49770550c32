//! The scenario file format: one promise of croft's, and the steps that prove it.
//!
//! This module defines the top level of a file, [`step`] the verbs, and [`value`] the types of
//! their fields. [`load`] reads files and lints them.
//!
//! The doc comments on the format's types become `scenarios/schema.json`, which editors show to a
//! scenario's author. Run `just generate` after changing one.

mod lint;
pub mod load;
mod recovery;
pub mod step;
pub mod value;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub use self::lint::{KUBELET_VOLUME_METRICS, Requirements, is_valid_crash_point_name, variable};
use self::step::{Object, Step, fields};
use self::value::{Name, Size};
use crate::disk::Format;
use crate::yaml::Located;

/// One promise of croft's, and the steps that prove it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scenario {
    /// The promise, in one sentence.
    pub about: String,
    /// Words to select scenarios by. `just test` skips the scenarios tagged `slow`.
    #[serde(default)]
    pub tags: Vec<String>,
    /// What the scenario needs of a backend, beyond what its verbs imply.
    #[serde(default)]
    pub needs: Vec<ExtraNeed>,
    /// With `true`, no other scenario runs at the same time, even if the verbs would allow it.
    #[serde(default)]
    pub alone: bool,
    /// The nodes used, under names of the scenario's choosing. The default is one node, `a`.
    #[serde(default = "default_nodes", deserialize_with = "deserialize_nodes")]
    #[schemars(with = "Option<BTreeMap<String, Option<Node>>>")]
    pub nodes: Vec<(Name, Node)>,
    /// Chart values to install for this scenario. They override the lab's values.
    pub agent: Option<Object>,
    /// With `true`, the scenario starts on the earlier release given as `--upgrade-from`. Its first
    /// `install` step upgrades to this build.
    #[serde(default)]
    pub upgrade: bool,
    /// More container images to build and load on the scenario's nodes. The variable
    /// `IMAGE_postgres` holds the reference of the image `postgres`.
    #[serde(default)]
    pub images: Vec<ExtraImage>,
    /// The reasons of events that come from neither croft nor Kubernetes, for `expect-event`.
    #[serde(default)]
    pub reasons: Vec<String>,
    /// A place to define YAML anchors. The harness ignores its content.
    #[serde(rename = "anchors")]
    _anchors: Option<serde_json::Value>,
    /// The steps to run, in order. Each has one verb.
    pub steps: Vec<Located<Step>>,
}

/// A capability of the backend that a scenario can ask for in `needs`.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExtraNeed {
    /// Pools that enforce quotas.
    Quotas,
    /// Nodes that are virtual machines.
    Machines,
}

/// A container image that a scenario can ask for in `images`.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExtraImage {
    /// PostgreSQL, with psql and pgbench.
    Postgres,
}

impl ExtraImage {
    /// Returns the name of the directory in `images/` that defines this image.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
        }
    }
}

fields! {
    /// How a node is set up for the length of the scenario.
    #[derive(Default)]
    Node {
        /// Gives the node a blank default pool of this size.
        pub disk: Option<Size>,
        /// More disks to attach to the node, by name.
        #[serde(default)]
        pub disks: BTreeMap<String, Located<ExtraDisk>>,
        /// Runs kubelet with this root directory.
        pub kubelet_dir: Option<String>,
    }
}

fields! {
    /// A disk that a node has in addition to the disk of its default pool.
    ExtraDisk {
        pub size: Size,
        #[serde(default)]
        pub format: Format,
        /// Where the disk is mounted. The default is /mnt/NAME.
        pub path: Option<String>,
    }
}

impl ExtraDisk {
    /// Returns where the disk of this name is mounted.
    pub fn mount_path(&self, name: &str) -> String {
        self.path.clone().unwrap_or(format!("/mnt/{name}"))
    }
}

/// Returns the nodes of a scenario that declares none: a single node named `a`.
fn default_nodes() -> Vec<(Name, Node)> {
    let name = Name {
        value: "a".into(),
        line: 1,
    };
    vec![(name, Node::default())]
}

/// Reads the `nodes` mapping into a list. The order of declaration must be kept, because it
/// decides which of the cluster's nodes each name stands for.
fn deserialize_nodes<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(Name, Node)>, D::Error> {
    struct NodesVisitor;

    impl<'de> Visitor<'de> for NodesVisitor {
        type Value = Vec<(Name, Node)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a mapping of node names")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut nodes = Vec::new();
            while let Some((name, node)) = map.next_entry::<Name, Option<Node>>()? {
                nodes.push((name, node.unwrap_or_default()));
            }
            Ok(nodes)
        }
    }

    deserializer.deserialize_map(NodesVisitor)
}

/// Returns the JSON Schema of the scenario format.
pub fn schema() -> serde_json::Value {
    let generator = SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<Scenario>().to_value()
}
