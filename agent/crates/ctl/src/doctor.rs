//! `doctor`: gathers the evidence, and prints the findings.

mod checks;

use anyhow::{Result, ensure};
use croft_kube::{
    objects::{list, read},
    request::call,
};
use croft_model::{clock::now, names::DRIVER};
use k8s_openapi::api::storage::v1::CSIDriver;
use kube::api::ListParams;

use self::checks::{Evidence, Verdict};
use crate::{
    rebind::Job,
    session::{Session, say},
    show::Listing,
    table::render,
};

pub async fn run(session: &Session, listing: &Listing) -> Result<()> {
    let inventory = listing.inventory(session).await?;
    let about_claims =
        ListParams::default().fields("involvedObject.kind=PersistentVolumeClaim,type=Warning");
    let evidence = Evidence {
        inventory: &inventory,
        driver: read(&session.all::<CSIDriver>(), DRIVER).await?,
        registrations: list(&session.all(), "").await?,
        capacities: list(&session.within(session.home()), "").await?,
        classes: list(&session.all(), "").await?,
        warnings: call("list events", session.all().list(&about_claims))
            .await?
            .items,
        unfinished: Job::all(session).await?,
        now: now(),
    };
    let mut findings = evidence.findings();
    findings.retain(|finding| {
        finding
            .node
            .as_ref()
            .is_none_or(|node| listing.covers(node))
    });
    if !listing.print_data(&findings, &inventory)? {
        let mut table = vec![
            ["NODE", "CHECK", "RESULT", "DETAIL"]
                .map(String::from)
                .to_vec(),
        ];
        for finding in &findings {
            let (node, verdict) = (
                finding.node.clone().unwrap_or_default(),
                format!("{:?}", finding.verdict),
            );
            table.push(vec![
                node,
                finding.check.into(),
                verdict,
                finding.detail.clone(),
            ]);
            table.extend(
                finding
                    .fix
                    .iter()
                    .map(|fix| vec![" ".into(), " ".into(), " ".into(), format!("fix: {fix}")]),
            );
        }
        say(render(&table, 4));
    }
    let faults = findings
        .iter()
        .filter(|finding| finding.verdict == Verdict::Fault)
        .count();
    ensure!(
        faults == 0,
        "found {faults} {}",
        if faults == 1 { "fault" } else { "faults" }
    );
    Ok(())
}
