//! `pools` and `volumes`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use croft_kube::pv;
use croft_model::{clock::now, protocol::PoolReport, quantity::Bytes, volume::VolumeKind};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    inventory::{Inventory, Item, State},
    session::{Session, name, say, warn},
    table::{bar, render, size, span},
};

#[derive(clap::Args)]
pub struct Listing {
    /// In place of the plain table.
    #[arg(short, long)]
    pub output: Option<Format>,
    /// Only this node.
    #[arg(long, value_parser = name)]
    node: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

pub trait Row: Serialize {
    const HEADINGS: &[&str];
    /// How many columns show without `-o wide`.
    const NARROW: usize;
    fn cells(&self) -> Vec<String>;
}

impl Listing {
    pub fn covers(&self, node: &str) -> bool {
        self.node.as_ref().is_none_or(|only| only == node)
    }

    pub async fn inventory(&self, session: &Session) -> Result<Inventory> {
        let inventory = Inventory::take_from(session, |node| self.covers(node)).await?;
        if let Some(node) = &self.node {
            ensure!(
                inventory.node(node).is_some() || !inventory.unreachable.is_empty(),
                "there is no node {node}"
            );
        }
        Ok(inventory)
    }

    /// Prints JSON or YAML if one of them was asked for, and says whether it did.
    pub fn print_data(&self, items: &[impl Serialize], inventory: &Inventory) -> Result<bool> {
        #[derive(Serialize)]
        struct List<'a, T> {
            items: &'a [T],
            unreachable: &'a BTreeMap<String, String>,
        }
        let list = List {
            items,
            unreachable: &inventory.unreachable,
        };
        match self.output {
            Some(Format::Json) => say(serde_json::to_string_pretty(&list)?),
            Some(Format::Yaml) => say(serde_saphyr::to_string(&list)?.trim_end()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn print<R: Row>(&self, rows: &[R], inventory: &Inventory) -> Result<()> {
        if !self.print_data(rows, inventory)? {
            let headings = R::HEADINGS.iter().map(ToString::to_string).collect();
            let table: Vec<_> = [headings]
                .into_iter()
                .chain(rows.iter().map(R::cells))
                .collect();
            say(render(
                &table,
                if self.output.is_some() {
                    R::HEADINGS.len()
                } else {
                    R::NARROW
                },
            ));
        }
        inventory.name_the_unreachable();
        Ok(())
    }
}

fn cell<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolRow<'a> {
    node: &'a str,
    pool: &'a str,
    state: &'static str,
    problem: Option<&'a String>,
    path: String,
    uuid: Option<Uuid>,
    size: Option<Bytes>,
    used: Option<Bytes>,
    promised: Option<Bytes>,
    room: Option<Bytes>,
    volumes: usize,
    /// The limits of the volumes that no claim has, and of those that are deleted or being deleted.
    retained: Bytes,
    deleted: Bytes,
}

impl<'a> PoolRow<'a> {
    fn new(node: &'a str, pool: &'a PoolReport, items: &[Item]) -> Self {
        let limits = |states: &[State]| {
            let here = items
                .iter()
                .filter(|item| item.node == node && states.contains(&item.state));
            let stored = here
                .filter_map(|item| item.stored)
                .filter(|stored| stored.pool == pool.name);
            Bytes(
                stored
                    .map(|stored| stored.record.limit.bytes.0)
                    .fold(0, u64::saturating_add),
            )
        };
        Self {
            node,
            pool: &pool.name,
            state: match (&pool.problem, pool.enforce) {
                (Some(_), _) => "Unusable",
                (None, true) => "Ready",
                (None, false) => "Unenforced",
            },
            problem: pool.problem.as_ref(),
            path: pool.path.display().to_string(),
            uuid: pool.found,
            size: pool.space.map(|space| space.size),
            used: pool.space.map(|space| space.used),
            promised: pool.space.map(|space| space.promised),
            room: pool.space.map(|space| space.room),
            volumes: pool.volumes.len() + pool.damaged.len(),
            retained: limits(&[State::Retained, State::Orphaned, State::Available]),
            deleted: limits(&[State::Deleted, State::Deleting]),
        }
    }
}

impl Row for PoolRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NODE", "POOL", "STATE", "VOLUMES", "SIZE", "USED", "USAGE", "PROMISED", "ROOM",
        "RETAINED", "DELETED", "PATH", "UUID", "PROBLEM",
    ];
    const NARROW: usize = 11;

    fn cells(&self) -> Vec<String> {
        vec![
            self.node.into(),
            self.pool.into(),
            self.state.into(),
            cell(self.size, |_| self.volumes.to_string()),
            cell(self.size, size),
            cell(self.used, size),
            cell(self.used.zip(self.size), |(used, total)| {
                bar(used.0, total.0)
            }),
            cell(self.promised, size),
            cell(self.room, size),
            cell(self.size, |_| size(self.retained)),
            cell(self.size, |_| size(self.deleted)),
            self.path.clone(),
            cell(self.uuid, |uuid| uuid.to_string()),
            cell(self.problem, String::clone),
        ]
    }
}

pub async fn pools(session: &Session, listing: &Listing) -> Result<()> {
    let inventory = listing.inventory(session).await?;
    let items = inventory.items();
    let rows: Vec<_> = inventory
        .pools()
        .map(|(node, pool)| PoolRow::new(node, pool, &items))
        .collect();
    listing.print(&rows, &inventory)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeRow {
    namespace: Option<String>,
    claim: Option<String>,
    volume: String,
    node: String,
    pool: Option<String>,
    kind: Option<&'static str>,
    state: State,
    problem: Option<String>,
    used: Option<Bytes>,
    limit: Option<Bytes>,
    inodes: Option<u64>,
    inode_limit: Option<u64>,
    class: Option<String>,
    mounted: Option<bool>,
    path: Option<String>,
    expires: Option<Timestamp>,
}

impl VolumeRow {
    fn new(item: &Item, inventory: &Inventory) -> Self {
        let ((namespace, claim), record) = (
            item.claim().unzip(),
            item.stored.map(|stored| &stored.record),
        );
        let pool = item
            .stored
            .map(|it| it.pool.clone())
            .or(item.pv.and_then(|it| pv::pool_ref(it).ok()?.pool));
        let report = inventory
            .pools()
            .find(|(node, it)| **node == item.node && Some(&it.name) == pool.as_ref());
        let path = report
            .zip(record)
            .map(|((_, pool), it)| pool.path.join("volumes").join(it.handle.as_str()));
        let stated = item
            .pv
            .and_then(pv::capacity)
            .or(item.withheld.map(|disk| disk.size));
        let class = item
            .pv
            .and_then(|volume| volume.spec.as_ref()?.storage_class_name.clone());
        let (used, expires) = (
            item.stored.and_then(|it| it.used),
            record.and_then(|it| it.expires_at()),
        );
        let directory = record.filter(|record| record.mode == VolumeKind::Directory);
        Self {
            namespace,
            claim,
            volume: item.name.clone(),
            node: item.node.clone(),
            pool,
            kind: record.map(|record| record.mode.kind()),
            state: item.state,
            problem: item.problem.clone(),
            used: used.map(|used| used.bytes),
            limit: record.map(|record| record.limit.bytes).or(stated),
            inodes: directory.and(used).map(|used| used.inodes),
            inode_limit: directory.map(|record| record.limit.inodes),
            class: class.or(record.map(|record| record.origin.class.clone())),
            mounted: item.stored.map(|stored| stored.mounted),
            path: path
                .map(|path| path.display().to_string())
                .or(item.disk_path()),
            expires: expires
                .and_then(|second| Timestamp::from_second(second.try_into().ok()?).ok()),
        }
    }
}

impl Row for VolumeRow {
    const HEADINGS: &'static [&'static str] = &[
        "NAMESPACE",
        "CLAIM",
        "VOLUME",
        "NODE",
        "POOL",
        "KIND",
        "USED",
        "LIMIT",
        "USAGE",
        "INODES",
        "STATE",
        "CLASS",
        "MOUNTED",
        "PATH",
        "PROBLEM",
    ];
    const NARROW: usize = 11;

    fn cells(&self) -> Vec<String> {
        let left = |end: Timestamp| {
            format!(
                " ({} left)",
                span(end.as_second().cast_unsigned().saturating_sub(now()))
            )
        };
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        vec![
            text(&self.namespace),
            text(&self.claim),
            self.volume.clone(),
            self.node.clone(),
            text(&self.pool),
            self.kind.unwrap_or_default().into(),
            cell(self.used, size),
            cell(self.limit, size),
            cell(self.used.zip(self.limit), |(used, limit)| {
                bar(used.0, limit.0)
            }),
            cell(self.inodes.zip(self.inode_limit), |(used, limit)| {
                format!("{used}/{limit}")
            }),
            format!(
                "{}{}",
                self.state,
                cell(self.expires.filter(|_| self.state == State::Deleted), left)
            ),
            text(&self.class),
            cell(self.mounted, |mounted| mounted.to_string()),
            text(&self.path),
            text(&self.problem),
        ]
    }
}

pub async fn volumes(session: &Session, listing: &Listing) -> Result<()> {
    let inventory = listing.inventory(session).await?;
    let items = inventory.items();
    let rows = items
        .iter()
        .filter(|item| listing.covers(&item.node))
        .map(|item| VolumeRow::new(item, &inventory));
    let (rows, others): (Vec<_>, Vec<_>) = rows.partition(|row| {
        session.options.all_namespaces || row.namespace.as_ref() == Some(&session.namespace)
    });
    listing.print(&rows, &inventory)?;
    if !others.is_empty() {
        warn(format!(
            "{} more outside the namespace {}; -A shows them",
            others.len(),
            session.namespace
        ));
    }
    Ok(())
}
