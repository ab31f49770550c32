//! `volumes`: lists volumes and static disks, with their usage and state.

mod describe;
mod row;
mod summary;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use croft_kube::{objects::list, pv};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use self::{
    row::VolumeRow,
    summary::{Grouping, Order},
};
use crate::{
    inventory::Item,
    listing::{Listing, NodeSelector, warn_of_hidden},
    session::Session,
};

const EXAMPLES: &str = "Examples:
  # List the volumes of every namespace
  kubectl croft volumes -A

  # Show the volume of the PVC data
  kubectl croft volumes data -n db --describe

  # See which team uses the most
  kubectl croft volumes --by namespace --sort-by used

  # Print the names of the volumes of one application
  kubectl croft volumes -l app=db -o name";

/// The arguments of `volumes`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Volumes {
    /// Only these volumes, each by its own name or by that of its PVC.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only the volumes whose PVC or PV has matching labels, such as app=db.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Show totals, in place of the volumes. Without -n, they cover every namespace.
    #[arg(long)]
    by: Option<Grouping>,
    /// The column to sort by. Of a figure, the largest comes first.
    #[arg(long)]
    sort_by: Option<Order>,
    /// Show all that is known of each named volume, with its pods and its snapshots.
    #[arg(long, requires = "names", conflicts_with_all = ["by", "output"])]
    describe: bool,
    #[command(flatten)]
    listing: Listing,
}

impl Volumes {
    /// Prints one row for each volume in the chosen namespaces, and says how many others there are.
    pub async fn run(self, session: &Session) -> Result<()> {
        let all_nodes = NodeSelector::default();
        let (inventory, scope) = self.listing.collect_inventory(session, &all_nodes).await?;
        let mut items = inventory.items();
        items.retain(|item| scope.includes(&item.node));
        if let Some(selector) = &self.selector {
            let uids = list_matching_uids(session, selector).await?;
            items.retain(|item| item.pv.is_some_and(|pv| is_selected(pv, &uids)));
        }

        let total = items.len();
        if self.names.is_empty() {
            let covers_all = self.by.is_some() && session.options.namespace.is_none();
            items.retain(|item| covers_all || is_in_namespace(item, session));
        } else {
            items.retain(|item| self.names.iter().any(|name| is_named(item, name, session)));
        }
        let mut rows: Vec<_> = items
            .iter()
            .map(|item| VolumeRow::new(item, &inventory))
            .collect();
        if self.describe {
            describe::print(session, &items, &rows, &inventory).await?;
        } else if let Some(grouping) = self.by {
            self.listing
                .print(&summary::totals(&rows, grouping, self.sort_by), &inventory)?;
        } else {
            if let Some(order) = self.sort_by {
                rows.sort_by_cached_key(|row| order.key(row));
            }
            self.listing.print(&rows, &inventory)?;
        }

        if self.names.is_empty() {
            warn_of_hidden(session, total - items.len());
        }
        self.listing.require_complete(&inventory)?;
        inventory.require_disks_read()?;
        for name in &self.names {
            let is_found = items.iter().any(|item| is_named(item, name, session));
            ensure!(is_found, "there is no volume or claim {name}");
        }
        Ok(())
    }
}

/// Returns the UIDs of the PVs and PVCs that match a label selector.
async fn list_matching_uids(session: &Session, selector: &str) -> Result<BTreeSet<String>> {
    let pvs: Vec<PersistentVolume> = list(&session.cluster_api(), selector).await?;
    let pvcs: Vec<PersistentVolumeClaim> = list(&session.cluster_api(), selector).await?;
    let pv_uids = pvs.iter().filter_map(ResourceExt::uid);
    Ok(pv_uids
        .chain(pvcs.iter().filter_map(ResourceExt::uid))
        .collect())
}

fn is_selected(pv: &PersistentVolume, uids: &BTreeSet<String>) -> bool {
    let mut own_uids = [pv.metadata.uid.as_deref(), pv::claim_uid(pv)]
        .into_iter()
        .flatten();
    own_uids.any(|uid| uids.contains(uid))
}

fn is_in_namespace(item: &Item, session: &Session) -> bool {
    session.options.all_namespaces
        || item
            .pvc_name()
            .is_some_and(|pvc| pvc.namespace == session.namespace)
}

/// A volume's own name holds in every namespace, as that of a PV does.
fn is_named(item: &Item, name: &str, session: &Session) -> bool {
    let is_pvc_name = item.pvc_name().is_some_and(|pvc| pvc.name == name);
    item.has_name(name) || (is_pvc_name && is_in_namespace(item, session))
}
