//! Sorts volumes, and adds them up. No I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use croft_model::quantity::Bytes;
use serde::Serialize;

use super::row::VolumeRow;
use crate::{
    listing::Row,
    table::{format_size, usage_bar},
};

/// The values of `--by`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Grouping {
    Namespace,
    Class,
    Node,
}

/// The values of `--sort-by`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    Used,
    Limit,
    Usage,
    Inodes,
    Claim,
    Node,
    Class,
    State,
}

impl Order {
    /// Returns what to sort a row by. An unknown figure comes last.
    pub fn key(self, row: &VolumeRow) -> (Reverse<Option<u64>>, String) {
        let figure = |figure| (Reverse(figure), String::new());
        let text = |text: Option<String>| (Reverse(None), text.unwrap_or_default());
        match self {
            Self::Used => figure(row.used.map(|used| used.0)),
            Self::Limit => figure(row.limit.map(|limit| limit.0)),
            Self::Usage => figure(
                row.used
                    .zip(row.limit)
                    .map(|(used, limit)| millionths(used, limit)),
            ),
            Self::Inodes => figure(row.inodes),
            Self::Claim => text(row.claim.clone()),
            Self::Node => text(Some(row.node.clone())),
            Self::Class => text(row.class.clone()),
            Self::State => text(Some(row.state.to_string())),
        }
    }
}

fn millionths(used: Bytes, limit: Bytes) -> u64 {
    let ratio = u128::from(used.0) * 1_000_000 / u128::from(limit.0.max(1));
    ratio.try_into().unwrap_or(u64::MAX)
}

/// The volumes of one namespace, StorageClass or node.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Total {
    name: String,
    volumes: u64,
    limit: Bytes,
    /// Of the volumes whose usage is known.
    used: Bytes,
    inodes: u64,
    /// The sum of the limits of the others, such as block volumes.
    unmeasured: Bytes,
}

impl Total {
    fn measured(&self) -> Bytes {
        Bytes(self.limit.0 - self.unmeasured.0)
    }
}

/// Adds the rows up. The totals are in order of name, unless `order` is a figure.
pub fn totals(rows: &[VolumeRow], grouping: Grouping, order: Option<Order>) -> Vec<Total> {
    let add = |sum: &mut Bytes, more: Option<Bytes>| {
        sum.0 = sum.0.saturating_add(more.unwrap_or_default().0)
    };
    let mut by_name = BTreeMap::<_, Total>::new();
    for row in rows {
        let name = match grouping {
            Grouping::Namespace => row.namespace.clone().unwrap_or_default(),
            Grouping::Class => row.class.clone().unwrap_or_default(),
            Grouping::Node => row.node.clone(),
        };
        let total = by_name.entry(name.clone()).or_insert(Total {
            name,
            ..Total::default()
        });
        total.volumes += 1;
        total.inodes += row.inodes.unwrap_or(0);
        add(&mut total.limit, row.limit);
        add(&mut total.used, row.used);
        add(
            &mut total.unmeasured,
            row.limit.filter(|_| row.used.is_none()),
        );
    }

    let mut totals: Vec<_> = by_name.into_values().collect();
    totals.sort_by_key(|total| {
        Reverse(match order {
            Some(Order::Used) => total.used.0,
            Some(Order::Limit) => total.limit.0,
            Some(Order::Usage) => millionths(total.used, total.measured()),
            Some(Order::Inodes) => total.inodes,
            _ => 0,
        })
    });
    totals
}

impl Row for Total {
    const HEADINGS: &'static [&'static str] = &[
        "NAME",
        "VOLUMES",
        "LIMIT",
        "USED",
        "USAGE",
        "UNMEASURED",
        "INODES",
    ];
    const NARROW_COLUMNS: usize = 6;

    fn cells(&self) -> Vec<String> {
        let measured = self.measured().0;
        let if_measured = |text| if measured > 0 { text } else { String::new() };
        vec![
            self.name.clone(),
            self.volumes.to_string(),
            format_size(self.limit),
            if_measured(format_size(self.used)),
            if_measured(usage_bar(self.used.0, measured)),
            format_size(self.unmeasured),
            self.inodes.to_string(),
        ]
    }

    fn name(&self) -> Option<String> {
        Some(self.name.clone()).filter(|name| !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::{Inventory, Item};

    fn row(namespace: &str, used: Option<u64>, limit: u64) -> VolumeRow {
        VolumeRow {
            namespace: Some(namespace.into()),
            used: used.map(Bytes),
            limit: Some(Bytes(limit)),
            ..VolumeRow::new(&Item::default(), &Inventory::default())
        }
    }

    #[test]
    fn a_total_keeps_what_is_not_measured_out_of_its_usage() {
        let rows = [
            row("a", Some(20), 100),
            row("b", Some(10), 20),
            row("b", None, 1000),
        ];
        let by_usage = totals(&rows, Grouping::Namespace, Some(Order::Usage));
        assert_eq!(
            by_usage[0].cells()[..6],
            ["b", "2", "1020", "10", "[#####.....]  50%", "1000"]
        );
        assert_eq!(
            totals(&rows, Grouping::Namespace, Some(Order::Used))[0].name,
            "a"
        );
        crate::listing::assert_documented(&by_usage[0]);
    }

    #[test]
    fn the_largest_figure_is_first_and_an_unknown_one_last() {
        let mut rows = [
            row("a", None, 1),
            row("b", Some(9), 100),
            row("c", Some(10), 1000),
        ];
        rows.sort_by_key(|row| Order::Used.key(row));
        assert_eq!(rows.map(|row| row.namespace.unwrap()), ["c", "b", "a"]);
    }
}
