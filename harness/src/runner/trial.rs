//! One scenario from start to finish: set up, run the steps, clean up, audit.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};

use super::expect::holds;
use super::stage::ScenarioContext;
use super::{RunContext, evidence};
use crate::api::text;
use crate::audit::Scope;
use crate::cluster::Fault;
use crate::report::{self, Failure, Moment, Verdict};
use crate::scenario::load::Checked;
use crate::scenario::step::Step;

/// `label` is the scenario's name in the report.
pub async fn run(
    bench: &RunContext,
    file: &Checked,
    label: &str,
    nodes: BTreeMap<String, String>,
) -> Verdict {
    let mut stage = match ScenarioContext::open(bench, &file.scenario, &file.name(), nodes).await {
        Ok(stage) => stage,
        Err(error) => return Verdict::Failed(Failure::new(file, Moment::SetUp, &error).into()),
    };
    let mut failure = None;
    let played = tokio::select! {
        played = play(&mut stage, file) => Some(played),
        () = bench.interrupt.wait() => None,
    };
    let mut note = async |stage: &ScenarioContext<'_>, moment, outcome: Result<()>| {
        let Err(error) = outcome else { return };
        match &mut failure {
            None => {
                failure =
                    Some(evidence::gather(stage, label, Failure::new(file, moment, &error)).await)
            }
            Some(Failure { afterwards, .. }) => afterwards.push(format!("{error:#}")),
        }
    };
    let (interrupted, passed) = (played.is_none(), matches!(played, Some(Ok(()))));
    if let Some(Err((moment, error))) = played {
        note(&stage, moment, Err(error)).await;
    }
    let keep = bench.options.keep && !interrupted;
    if passed || !keep {
        let cleaned = clean_up(&mut stage, file).await;
        let clean = cleaned.is_ok();
        note(&stage, Moment::CleanUp, cleaned).await;
        let audited = audit(&stage, file).await;
        let sound = clean && audited.is_ok();
        note(&stage, Moment::Audit, audited).await;
        if sound || !keep {
            let restored = stage.restore(&file.requirements).await;
            note(&stage, Moment::CleanUp, restored).await;
        }
    }
    match failure {
        _ if interrupted => Verdict::Skipped("interrupted".into()),
        Some(failure) => Verdict::Failed(
            Failure {
                kept: keep.then_some(stage.namespace),
                ..failure
            }
            .into(),
        ),
        None => Verdict::Passed,
    }
}

async fn play(
    stage: &mut ScenarioContext<'_>,
    file: &Checked,
) -> Result<(), (Moment, anyhow::Error)> {
    stage
        .set_up(&file.requirements)
        .await
        .map_err(|error| (Moment::SetUp, error))?;
    for (index, step) in file.scenario.steps.iter().enumerate() {
        let (narrate, started) = (stage.bench.options.narrate, Instant::now());
        if narrate {
            report::announce_step(file, index);
        }
        let said = perform(stage, step, index)
            .await
            .map_err(|error| (Moment::Step(index), error))?;
        if narrate {
            report::step_done(&said, started.elapsed());
        }
    }
    Ok(())
}

async fn clean_up(stage: &mut ScenarioContext<'_>, file: &Checked) -> Result<()> {
    let ended = stage
        .end_faults(&file.requirements)
        .await
        .context("ending the scenario's faults");
    ended.and(
        stage
            .delete_objects()
            .await
            .context("deleting the scenario's objects"),
    )
}

async fn audit(stage: &ScenarioContext<'_>, file: &Checked) -> Result<()> {
    let scope = Scope {
        namespace: &stage.namespace,
        alone: file.requirements.alone,
        disks_pulled: stage.disks_pulled,
    };
    let leaks = stage
        .bench
        .auditor
        .check(stage.cluster, stage.api, scope)
        .await;
    let mut faults: Vec<_> = leaks
        .err()
        .iter()
        .map(|error| format!("{error:#}"))
        .collect();
    faults.extend(stage.noticed.iter().cloned());
    faults.extend(
        stage
            .agent_faults()
            .await
            .unwrap_or_else(|error| vec![format!("{error:#}")]),
    );
    anyhow::ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// Carries out one step. Returns what it printed, for narration.
async fn perform(stage: &mut ScenarioContext<'_>, step: &Step, index: usize) -> Result<String> {
    // These take nothing away, and look up the one claim that they name.
    let self_contained = matches!(
        step,
        Step::Write(_)
            | Step::Verify(_)
            | Step::Resize(_)
            | Step::ExpectClaim(_)
            | Step::ExpectQuota(_)
    );
    if !self_contained {
        stage.remember_volumes().await?;
    }
    match step {
        Step::Write(write) => return stage.write(write, index).await,
        Step::Exec(exec) => return stage.exec(exec).await,
        Step::OnNode(on) => return stage.on_node(on).await,
        Step::AsAgent(request) => return stage.as_agent(request).await,
        Step::Croft(croft) => {
            return stage
                .run_plugin(croft.call(), croft.interrupt_at.as_deref())
                .await;
        }
        Step::CsiSanity(on) => return stage.csi_sanity(&stage.node(&on.node), on.block).await,
        Step::Class(class) => stage.create_class(class).await,
        Step::Claim(claim) => stage.create_claim(claim).await,
        Step::Pod(pod) => stage.create_pod(pod).await,
        Step::Verify(verify) => stage.verify(verify).await,
        Step::Resize(resize) => stage.resize(resize).await,
        Step::Delete(delete) => stage.delete(delete).await,
        Step::Apply(object) => stage.apply(object).await,
        Step::Patch(patch) => stage.patch(patch).await,
        Step::Install(install) => stage.install(install).await,
        Step::Uninstall(_) => stage.uninstall().await,

        Step::ArmCrash(arm) => stage.arm_crash(&stage.node(&arm.node), &arm.point).await,
        Step::KillAgent(kill) => stage.kill_agent(kill).await,
        Step::StopAgent(on) => stage.stop_agent(&stage.node(&on.node)).await,
        Step::StartAgent(on) if on.wait == Some(false) => {
            stage.release_agent(&stage.node(&on.node)).await
        }
        Step::StartAgent(on) => stage.start_agent(&stage.node(&on.node)).await,
        Step::RestartKubelet(on) => stage.restart_kubelet(&stage.node(&on.node)).await,
        Step::StopApi(_) => stage.set_api(false).await,
        Step::StartApi(_) => stage.set_api(true).await,
        Step::WipeEtcd(_) => stage.wipe_etcd().await,
        Step::CutNetwork(on) => stage.cut_network(&stage.node(&on.node)).await,
        Step::RestoreNetwork(on) => {
            stage
                .cluster
                .inject(&stage.node(&on.node), Fault::RestoreNetwork)
                .await
        }
        Step::Reboot(on) => stage.reboot(&stage.node(&on.node)).await,
        Step::PowerCut(cut) => stage.power_cut(cut).await,
        Step::PowerOn(on) => stage.power_on(&stage.node(&on.node)).await,
        Step::DetachDisk(on) => stage.change_disk(on, Fault::DetachDisk).await,
        Step::AttachDisk(on) => stage.attach_disk(on).await,
        Step::ReplaceDisk(on) => stage.change_disk(on, Fault::ReplaceDisk).await,
        Step::DeleteNode(on) => stage.delete_node(&stage.node(&on.node)).await,
        Step::RegisterNode(on) => stage.register_node(&stage.node(&on.node)).await,

        Step::ExpectClaim(it) => holds(it.patience(), || stage.check_claim(it)).await,
        Step::ExpectPod(it) => holds(it.patience(), || stage.check_pod(it)).await,
        Step::ExpectVolume(it) => holds(it.patience(), || stage.check_volume(it)).await,
        Step::ExpectEvent(it) => holds(it.patience(), || stage.check_events(it)).await,
        Step::ExpectQuota(it) => holds(it.patience(), || stage.check_quota(it)).await,
        Step::ExpectPool(it) => holds(it.patience(), || stage.check_pool(it)).await,
        Step::ExpectMetric(it) => holds(it.patience(), || stage.check_metric(it)).await,
        Step::ExpectObjects(it) => holds(it.patience(), || stage.check_objects(it)).await,
        Step::ExpectOutput(it) => holds(it.patience(), || stage.check_output(it)).await,
        Step::ExpectAgent(it) => holds(it.patience(), || stage.check_agent(it)).await,
        Step::ExpectCroft(it) => {
            holds(it.patience(), || async {
                stage.run_plugin(it.call(), None).await.map(drop)
            })
            .await
        }
        Step::ExpectObject(it) => {
            let before = if it.unchanged {
                Some(stage.api.get(&stage.target(it.target()).await?).await?)
            } else {
                None
            };
            let version = before
                .as_ref()
                .map(|object| text(object, "/metadata/resourceVersion"));
            holds(it.patience(), || stage.check_object(it, version)).await
        }
    }
    .map(|()| String::new())
}
