//! The flags and output formats of the commands that only read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use croft_kube::objects::list;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    console::{say, warn},
    inventory::Inventory,
    session::{Session, parse_name},
    table,
};

/// The flags that choose which nodes to list, and in which format.
#[derive(clap::Args)]
pub struct Listing {
    /// In place of the plain table.
    #[arg(short, long)]
    output: Option<Format>,
    /// Leave out the table's headings.
    #[arg(long)]
    no_headers: bool,
    /// Only this node.
    #[arg(long, value_parser = parse_name)]
    node: Option<String>,
}

/// The flag `-l` of the commands that list nodes' things.
#[derive(Default, clap::Args)]
pub struct NodeSelector {
    /// Only the nodes whose labels match, such as disk=nvme.
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Name,
    Json,
    Yaml,
}

/// The names of the nodes that the flags have chosen, or `None` for every node.
#[derive(Default)]
pub struct Scope(pub Option<BTreeSet<String>>);

impl Scope {
    pub fn includes(&self, node: &str) -> bool {
        self.0.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}

/// A row of a table. Its serialised fields are what `-o json` and `-o yaml` print.
pub trait Row: Serialize {
    const HEADINGS: &[&str];
    /// How many columns show without `-o wide`.
    const NARROW_COLUMNS: usize;

    /// Returns one cell for each heading.
    fn cells(&self) -> Vec<String>;

    /// Returns the cells of a second line, if the row has one.
    fn second_line(&self) -> Option<Vec<String>> {
        None
    }

    /// Returns what `-o name` prints for the row, if anything.
    fn name(&self) -> Option<String>;
}

/// The top level of the JSON and YAML output.
#[derive(Serialize)]
struct Document<'a, T> {
    items: &'a [T],
    unreachable: &'a BTreeMap<String, String>,
}

impl Listing {
    /// Collects the inventory of the chosen nodes. Fails if `--node` names an unknown node.
    pub async fn collect_inventory(
        &self,
        session: &Session,
        selector: &NodeSelector,
    ) -> Result<(Inventory, Scope)> {
        let scope = self.choose_nodes(session, selector).await?;
        let inventory = Inventory::collect_from(session, |node| scope.includes(node)).await?;
        if let Some(node) = &self.node {
            // A deleted Node that still has PVs is listed as unreachable.
            let is_known = inventory.node(node).is_some() || !inventory.unreachable.is_empty();
            ensure!(is_known, "there is no node {node}");
        }
        Ok((inventory, scope))
    }

    async fn choose_nodes(&self, session: &Session, selector: &NodeSelector) -> Result<Scope> {
        let named = Scope(self.node.clone().map(|node| [node].into()));
        let Some(selector) = &selector.selector else {
            return Ok(named);
        };

        let nodes: Vec<Node> = list(&session.cluster_api(), selector).await?;
        let mut names: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        names.retain(|name| named.includes(name));
        ensure!(!names.is_empty(), "no node matches {selector}");
        Ok(Scope(Some(names)))
    }

    /// Prints the rows in the chosen format.
    pub fn print<R: Row>(&self, rows: &[R], inventory: &Inventory) -> Result<()> {
        let document = Document {
            items: rows,
            unreachable: &inventory.unreachable,
        };
        let text = match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(&document)?,
            Some(Format::Yaml) => serde_saphyr::to_string(&document)?.trim_end().to_owned(),
            Some(Format::Name) => {
                let names: Vec<_> = rows
                    .iter()
                    .filter_map(|row| Some(vec![row.name()?]))
                    .collect();
                table::render(&names, 1)
            }
            Some(Format::Wide) => self.render_table(rows, R::HEADINGS.len()),
            None => self.render_table(rows, R::NARROW_COLUMNS),
        };
        if !text.is_empty() {
            say(text);
        }
        Ok(())
    }

    /// Warns of each node that did not answer, and fails if that leaves a listing incomplete.
    pub fn require_complete(&self, inventory: &Inventory) -> Result<()> {
        inventory.warn_of_unreachable_nodes();
        if let Some(node) = &self.node {
            let has_answered = !inventory.unreachable.contains_key(node);
            ensure!(has_answered, "the answer is incomplete, without {node}");
        }
        inventory.require_all_answered()
    }

    fn render_table<R: Row>(&self, rows: &[R], columns: usize) -> String {
        let mut lines = Vec::new();
        if !self.no_headers {
            lines.push(R::HEADINGS.iter().map(ToString::to_string).collect());
        }
        for row in rows {
            lines.push(row.cells());
            lines.extend(row.second_line());
        }
        table::render(&lines, columns)
    }
}

/// Says how many rows were left out for being in other namespaces, if any were.
pub fn warn_of_hidden(session: &Session, hidden: usize) {
    if hidden > 0 {
        let namespace = &session.namespace;
        warn(format!(
            "{hidden} more outside the namespace {namespace}; -A shows them"
        ));
    }
}

/// Formats an optional value. An unknown value gives an empty cell.
pub fn cell<T>(value: Option<T>, format: impl Fn(T) -> String) -> String {
    value.map(format).unwrap_or_default()
}

/// Checks that the manual names every field of a row's JSON.
#[cfg(test)]
pub fn assert_documented(row: &impl Row) {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../docs/plugin.md"
    ))
    .unwrap();
    for field in serde_json::json!(row).as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{field}`")), "{field}");
    }
}
