//! `doctor`: checks the installation, every node, volume and PVC, and says how to fix each fault.

mod evidence;
mod finding;
mod nodes;
mod pvcs;
mod volumes;

use anyhow::{Result, bail};
use croft_kube::lost_volume::plan::selected_node;
use croft_model::names::DRIVER;

use self::{
    evidence::Evidence,
    finding::{Finding, Verdict},
};
use crate::{console::say, listing::Listing, session::Session, table};

const HEADINGS: [&str; 4] = ["NODE", "CHECK", "RESULT", "DETAIL"];

/// The arguments of `doctor`.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    listing: Listing,
}

impl Doctor {
    /// Prints the findings, and fails if any of them is a fault.
    pub async fn run(self, session: &Session) -> Result<()> {
        let evidence = Evidence::collect(session, &self.listing).await?;
        let mut findings = run_checks(&evidence);
        findings.retain(|finding| match &finding.node {
            Some(node) => self.listing.includes_node(node),
            None => true,
        });

        match self.listing.serialize(&findings, &evidence.inventory)? {
            Some(document) => say(document),
            None => say(render_table(&findings)),
        }

        let is_fault = |finding: &&Finding| finding.verdict == Verdict::Fault;
        match findings.iter().filter(is_fault).count() {
            0 => Ok(()),
            1 => bail!("found 1 fault"),
            faults => bail!("found {faults} faults"),
        }
    }
}

/// Runs every check. The findings are sorted by node, with those of the whole cluster last.
fn run_checks(evidence: &Evidence) -> Vec<Finding> {
    let inventory = &evidence.inventory;
    let mut findings = Vec::new();

    if evidence.driver.is_none() {
        let detail = format!("there is no CSIDriver {DRIVER}");
        let fix = "install croft, or read its agents' logs";
        findings.push(Finding::fault("install", detail, fix));
    }

    findings.extend(nodes::check_all(evidence));

    for item in inventory.items() {
        if let Some(finding) = volumes::check(&item) {
            findings.push(finding.on_node(&item.node));
        }
    }

    for pvc in &inventory.pvcs {
        if let Some(finding) = pvcs::check(evidence, pvc) {
            findings.push(finding.on_node(selected_node(pvc).unwrap_or_default()));
        }
    }
    findings.extend(evidence.unfinished_jobs.iter().map(pvcs::unfinished_job));
    if findings.iter().all(|finding| finding.check != "claims") {
        findings.push(Finding::ok("claims", "none is stuck"));
    }

    findings.sort_by_key(|finding| (finding.node.is_none(), finding.node.clone()));
    findings
}

/// Renders a row for each finding, and under it a row for its fix.
fn render_table(findings: &[Finding]) -> String {
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    for finding in findings {
        rows.push(vec![
            finding.node.clone().unwrap_or_default(),
            finding.check.into(),
            format!("{:?}", finding.verdict),
            finding.detail.clone(),
        ]);
        if let Some(fix) = &finding.fix {
            // An empty cell would show as a dash.
            let blank = || " ".to_owned();
            rows.push(vec![blank(), blank(), blank(), format!("fix: {fix}")]);
        }
    }
    table::render(&rows, HEADINGS.len())
}
