//! `import`: copies a volume that is a directory on a node into croft, under the same PVC name.
//!
//! The PV that is copied from is called the original. It is kept until it is purged, so that
//! `--undo` can bind the PVC to it again.

mod copy;
mod undo;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use croft_kube::{
    affinity::matches_node,
    objects::{list, read},
};
use croft_model::{
    protocol::{Measured, Work},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use crate::{
    agent::Agent,
    capacity::Planned,
    console::{Confirmation, say},
    inventory::PvcName,
    meter::parse_bandwidth,
    rebind::{self, Job, Plan, Task},
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # Copy the data of the PVC data into a volume of the StorageClass local
  kubectl croft import data -n db

  # Copy all PVCs of an application while it runs, and finish once it is scaled down
  kubectl croft import -l app=db -n db --live

  # Go back to the original
  kubectl croft import data -n db --undo";

/// Printed before the plan of every import.
const NOTE: &str = "Note: with fsGroup, kubelet changes the group and mode of every file \
                    on a volume of croft's, unless the\n\
                    pod has fsGroupChangePolicy: OnRootMismatch. \
                    A StatefulSet's template still names the old class.";

/// The arguments of `import`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Import {
    /// The PVC, which is deleted and created again with a copy of its data.
    #[arg(value_parser = parse_name, required_unless_present = "selector")]
    claim: Option<String>,
    /// Every PVC with matching labels, such as app=db, in place of one.
    #[arg(short = 'l', long, conflicts_with_all = ["claim", "undo"], value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Copy while the PVC's pods run, wait until they have stopped, and then copy only the changes.
    #[arg(long, conflicts_with = "undo")]
    live: bool,
    /// The most bytes to copy in a second while the pods run, such as 50Mi.
    #[arg(long, value_name = "SIZE", value_parser = parse_bandwidth, requires = "live")]
    bandwidth: Option<Bytes>,
    /// The StorageClass of croft's that the PVC gets.
    #[arg(long, default_value = "local", value_parser = parse_name)]
    class: String,
    /// The volume's size. Without it: the PVC's request, or a quarter more than is used if that is
    /// too small.
    #[arg(long)]
    size: Option<Bytes>,
    /// The node that has the data, for a PV that names no node, or one that does not exist.
    #[arg(long, value_parser = parse_name)]
    node: Option<String>,
    /// Accept an empty directory, which may otherwise be a disk that is not mounted.
    #[arg(long)]
    allow_empty: bool,
    /// Bind the PVC to its original again, after an import that was finished or not.
    #[arg(long, conflicts_with_all = ["size", "class"])]
    undo: bool,
    /// Your word that the PVC's controller will not re-create it.
    #[arg(long)]
    controller_paused: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Import {
    /// Starts, finishes or undoes the import of each PVC.
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut plans = Vec::new();
        let mut taken = Planned::default();
        for pvc in self.select_pvcs(session).await? {
            let session = session.in_namespace(pvc.namespace);
            plans.extend(self.plan(&session, &pvc.name, &mut taken).await?);
        }

        let steps: Vec<_> = plans.iter().flat_map(|plan| plan.steps.clone()).collect();
        if plans.is_empty() {
            return Ok(());
        }
        if plans
            .iter()
            .any(|plan| matches!(plan.job.task, Task::Import(_)))
        {
            say(NOTE);
        }
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }
        let mut jobs: Vec<_> = plans.into_iter().map(|plan| plan.job).collect();
        let is_single = jobs.len() == 1;
        let mut waiting = rebind::Waiting::default();
        while !jobs.is_empty() {
            let index = if is_single {
                0
            } else {
                waiting.next_idle(session, &jobs).await?
            };
            rebind::run(session, jobs.remove(index)).await?;
        }
        Ok(())
    }

    /// Returns the PVCs to import. With a selector, that includes those which an interrupted import
    /// has deleted, and which so have no labels to match.
    async fn select_pvcs(&self, session: &Session) -> Result<BTreeSet<PvcName>> {
        let namespace = session.namespace.clone();
        let Some(selector) = &self.selector else {
            let name = self.claim.clone().context("no claim is named")?;
            return Ok([PvcName { namespace, name }].into());
        };

        let is_everywhere = session.options.all_namespaces;
        let api = if is_everywhere {
            session.cluster_api()
        } else {
            session.namespaced_api(&namespace)
        };
        let pvcs: Vec<PersistentVolumeClaim> = list(&api, selector).await?;
        let mut names: BTreeSet<_> = pvcs.iter().map(PvcName::of).collect();
        for job in Job::list(session).await? {
            let is_candidate = matches!(job.task, Task::Import(_))
                && (is_everywhere || job.namespace == namespace);
            let api = session.namespaced_api::<PersistentVolumeClaim>(&job.namespace);
            if is_candidate && read(&api, &job.pvc_name).await?.is_none() {
                names.insert(job.pvc());
            }
        }
        ensure!(!names.is_empty(), "no claim matches {selector}");
        Ok(names)
    }

    /// Returns `None` if there is nothing to do for the PVC.
    async fn plan(
        &self,
        session: &Session,
        claim: &str,
        taken: &mut Planned,
    ) -> Result<Option<Plan>> {
        match Job::find(session, &session.namespace, claim).await? {
            None if self.undo => self.plan_undo(session, claim, None).await,
            None => {
                let planned = self.plan_copy(session, claim, taken).await;
                rebind::explain_race(session, claim, planned).await
            }
            Some(job) => match job.task {
                Task::Import(_) if self.undo => self.plan_undo(session, claim, Some(&job)).await,
                Task::Import(_) => Ok(Some(self.resume(job))),
                Task::Undo if self.undo => Ok(Some(self.resume(job))),
                _ => Err(job.unfinished_error()),
            },
        }
    }

    /// Plans to finish a saved job, with the flags that may get it past what stopped it.
    fn resume(&self, mut job: Job) -> Plan {
        if let Task::Import(import) = &mut job.task {
            import.size = self.size.unwrap_or(import.size);
            import.allow_empty |= self.allow_empty;
        }
        job.controller_paused |= self.controller_paused;
        job.is_live |= self.live;
        job.bandwidth = self.bandwidth.or(job.bandwidth);
        Plan::resume(job)
    }

    /// Has the node measure a directory, for a StorageClass with these `parameters`. Fails if the
    /// directory is empty, unless `--allow-empty` is given.
    async fn measure(
        &self,
        session: &Session,
        node: &str,
        path: &Path,
        parameters: BTreeMap<String, String>,
    ) -> Result<Measured> {
        let agent = Agent::on_node(session, node).await?;
        let work = Work::Measure {
            path: path.into(),
            parameters,
        };
        let measured: Measured = agent.run(session, work).await?;

        // The directory itself counts as one inode.
        let has_content = measured.used.inodes > 1;
        ensure!(
            has_content || self.allow_empty,
            "{} on {node} is empty; mount its disk, or pass --allow-empty",
            path.display()
        );
        Ok(measured)
    }

    /// Returns the Node that has the PV's data.
    async fn find_node(&self, session: &Session, pv: &PersistentVolume) -> Result<Node> {
        let nodes = list(&session.cluster_api(), "").await?;
        choose_node(nodes, pv, self.node.as_deref())
    }
}

/// Returns the one Node that matches both the PV's node affinity and `--node`. The flag overrides
/// an affinity that no Node matches, as after a node was renamed.
fn choose_node(mut nodes: Vec<Node>, pv: &PersistentVolume, flag: Option<&str>) -> Result<Node> {
    let pv_name = pv.name_any();
    let mut matching: Vec<_> = nodes
        .extract_if(.., |node| matches_node(pv, node))
        .collect();
    let Some(name) = flag else {
        ensure!(
            matching.len() == 1,
            "PV {pv_name} does not say which node has its data; name it with --node"
        );
        return Ok(matching.remove(0));
    };

    let is_named = |node: &Node| node.name_any() == name;
    if matching.is_empty() {
        let node = nodes.into_iter().find(is_named);
        return node.with_context(|| format!("there is no node {name}"));
    }
    let node = matching.into_iter().find(is_named);
    node.with_context(|| {
        format!("the affinity of PV {pv_name} admits another node, and not {name}")
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::fixtures;

    #[rstest]
    #[case::by_affinity("a", None, Some("a"))]
    #[case::a_host_that_is_gone("old", Some("b"), Some("b"))]
    #[case::no_guess("old", None, None)]
    #[case::against_a_node_that_exists("a", Some("b"), None)]
    #[case::an_unknown_node("old", Some("c"), None)]
    fn the_flag_overrides_only_an_affinity_that_no_node_matches(
        #[case] host: &str,
        #[case] flag: Option<&str>,
        #[case] expected: Option<&str>,
    ) {
        let node =
            |name| fixtures::object(json!({"metadata": {"name": name, "labels": {"host": name}}}));
        let term =
            json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [host]}]});
        let pv = fixtures::object(
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}),
        );

        let chosen = choose_node(vec![node("a"), node("b")], &pv, flag);
        assert_eq!(chosen.ok().map(|node| node.name_any()).as_deref(), expected);
    }
}
