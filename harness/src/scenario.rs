//! The scenario file: one promise, and the steps that prove it.

mod lint;
pub mod load;
pub mod step;
pub mod value;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub use self::lint::{Requirements, is_point, variable};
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
    /// Words to select scenarios by. `just test` leaves out those tagged `slow`.
    #[serde(default)]
    pub tags: Vec<String>,
    /// What the scenario needs of a backend, where its verbs do not show it.
    #[serde(default)]
    pub needs: Vec<Extra>,
    /// Runs with no other scenario beside it, even if its verbs do not demand that.
    #[serde(default)]
    pub alone: bool,
    /// The nodes used, by names of the scenario's choosing. The default is one node, `a`.
    #[serde(default = "one_node", deserialize_with = "in_order")]
    #[schemars(with = "Option<BTreeMap<String, Option<Node>>>")]
    pub nodes: Vec<(Name, Node)>,
    /// Chart values to install for this scenario, over the lab's own.
    pub agent: Option<Object>,
    /// More images to build and load on the scenario's nodes. `IMAGE_postgres` is the reference of `postgres`.
    #[serde(default)]
    pub images: Vec<ExtraImage>,
    /// A place to define YAML anchors. It is otherwise ignored.
    #[serde(rename = "anchors")]
    _anchors: Option<serde_json::Value>,
    pub steps: Vec<Located<Step>>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Extra {
    /// Pools that enforce quotas.
    Quotas,
    /// Nodes that are virtual machines.
    Machines,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExtraImage {
    /// PostgreSQL, with psql and pgbench.
    Postgres,
}

impl ExtraImage {
    /// Its folder in `images/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
        }
    }
}

fields! {
    #[derive(Default)]
    Node {
        /// Gives the node a blank default pool of this size.
        pub disk: Option<Size>,
        /// More disks, by name.
        #[serde(default)]
        pub disks: BTreeMap<String, Located<ExtraDisk>>,
        /// Runs kubelet with this root directory.
        pub kubelet_dir: Option<String>,
    }
}

fields! { ExtraDisk {
    pub size: Size,
    #[serde(default)]
    pub format: Format,
    /// Where it is mounted. The default is /mnt/NAME.
    pub path: Option<String>,
}}

fn one_node() -> Vec<(Name, Node)> {
    vec![(
        Name {
            value: "a".into(),
            line: 1,
        },
        Node::default(),
    )]
}

/// Keeps the order of declaration, which decides the cluster's node that each name stands for.
fn in_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Name, Node)>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(Name, Node)>;
        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a mapping of node names")
        }
        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut nodes = Vec::new();
            while let Some((name, node)) = map.next_entry::<Name, Option<Node>>()? {
                nodes.push((name, node.unwrap_or_default()));
            }
            Ok(nodes)
        }
    }
    deserializer.deserialize_map(Entries)
}

/// The JSON Schema of the format.
pub fn schema() -> String {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    format!(
        "{:#}",
        generator.into_root_schema_for::<Scenario>().to_value()
    )
}
