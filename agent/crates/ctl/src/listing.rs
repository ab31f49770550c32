//! The flags and output formats of the read-only commands: `pools`, `volumes` and `doctor`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    console::say,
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
    /// Only this node.
    #[arg(long, value_parser = parse_name)]
    node: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

/// A row of a table. Its serialised fields are what `-o json` and `-o yaml` print.
pub trait Row: Serialize {
    const HEADINGS: &[&str];
    /// How many columns show without `-o wide`.
    const NARROW_COLUMNS: usize;

    /// Returns one cell for each heading.
    fn cells(&self) -> Vec<String>;
}

/// The top level of the JSON and YAML output.
#[derive(Serialize)]
struct Document<'a, T> {
    items: &'a [T],
    unreachable: &'a BTreeMap<String, String>,
}

impl Listing {
    /// Returns true unless `--node` names another node.
    pub fn includes_node(&self, node: &str) -> bool {
        self.node.as_ref().is_none_or(|only| only == node)
    }

    /// Collects the inventory of the chosen nodes. Fails if `--node` names an unknown node.
    pub async fn collect_inventory(&self, session: &Session) -> Result<Inventory> {
        let inventory = Inventory::collect_from(session, |node| self.includes_node(node)).await?;
        if let Some(node) = &self.node {
            // A deleted Node that still has PVs is listed as unreachable.
            let is_known = inventory.node(node).is_some() || !inventory.unreachable.is_empty();
            ensure!(is_known, "there is no node {node}");
        }
        Ok(inventory)
    }

    /// Returns the items as JSON or YAML, or `None` if the user wants a table.
    pub fn serialize(
        &self,
        items: &[impl Serialize],
        inventory: &Inventory,
    ) -> Result<Option<String>> {
        let document = Document {
            items,
            unreachable: &inventory.unreachable,
        };
        let text = match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(&document)?,
            Some(Format::Yaml) => serde_saphyr::to_string(&document)?.trim_end().to_owned(),
            Some(Format::Wide) | None => return Ok(None),
        };
        Ok(Some(text))
    }

    /// Prints the rows in the chosen format, and warns of each node that did not answer.
    pub fn print<R: Row>(&self, rows: &[R], inventory: &Inventory) -> Result<()> {
        match self.serialize(rows, inventory)? {
            Some(document) => say(document),
            None => say(self.render_table(rows)),
        }
        inventory.warn_of_unreachable_nodes();
        Ok(())
    }

    fn render_table<R: Row>(&self, rows: &[R]) -> String {
        let headings = R::HEADINGS.iter().map(ToString::to_string).collect();
        let mut lines = vec![headings];
        lines.extend(rows.iter().map(R::cells));

        let columns = if self.output == Some(Format::Wide) {
            R::HEADINGS.len()
        } else {
            R::NARROW_COLUMNS
        };
        table::render(&lines, columns)
    }
}

/// Formats an optional value. An unknown value gives an empty cell.
pub fn cell<T>(value: Option<T>, format: impl Fn(T) -> String) -> String {
    value.map(format).unwrap_or_default()
}
