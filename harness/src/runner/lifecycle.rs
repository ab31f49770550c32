//! One scenario from start to finish: set up, run the steps, clean up, audit.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::context::ScenarioContext;
use super::{RunContext, evidence};
use crate::audit::Scope;
use crate::report::{self, FailedAt, Failure, Verdict};
use crate::scenario::load::ScenarioFile;

/// Runs a scenario on the nodes assigned to it. `label` is the scenario's name in the report.
pub async fn run_scenario(
    run: &RunContext,
    file: &ScenarioFile,
    label: &str,
    nodes: BTreeMap<String, String>,
    overlaps: &AtomicUsize,
) -> Verdict {
    let name = file.name();
    let mut context = match ScenarioContext::new(run, &file.scenario, &name, nodes, overlaps).await
    {
        Ok(context) => context,
        Err(error) => return Verdict::Failed(Failure::new(file, FailedAt::SetUp, &error).into()),
    };
    let mut recorder = FailureRecorder {
        file,
        label,
        failure: None,
    };

    let steps_result = tokio::select! {
        result = set_up_and_run_steps(&mut context, file) => Some(result),
        () = run.interrupt.wait() => None,
    };
    let interrupted = steps_result.is_none();
    if let Some(Err((failed_at, error))) = steps_result {
        recorder.record(&context, failed_at, &error).await;
    }

    // With `--keep`, a failure leaves everything as it is, for the user to inspect.
    let keep_on_failure = run.options.keep && !interrupted;
    if !(keep_on_failure && recorder.has_failed()) {
        if let Err(error) = clean_up(&mut context, file).await {
            recorder.record(&context, FailedAt::CleanUp, &error).await;
        }
        if let Err(error) = audit(&context, file).await {
            recorder.record(&context, FailedAt::Audit, &error).await;
        }
    }
    if !(keep_on_failure && recorder.has_failed()) {
        let restored = context.restore_lab(&file.requirements).await;
        if let Err(error) = restored {
            recorder.record(&context, FailedAt::CleanUp, &error).await;
        }
    }

    if interrupted {
        return Verdict::Skipped("interrupted".into());
    }
    let Some(mut failure) = recorder.failure else {
        return Verdict::Passed;
    };
    if keep_on_failure {
        failure.kept_namespace = Some(context.namespace);
    }
    Verdict::Failed(failure.into())
}

/// Collects a scenario's errors into one [`Failure`].
struct FailureRecorder<'a> {
    file: &'a ScenarioFile,
    label: &'a str,
    failure: Option<Failure>,
}

impl FailureRecorder<'_> {
    fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// The first error becomes the failure, and its evidence is collected at once, before clean-up
    /// destroys it. Later errors are only listed.
    async fn record(
        &mut self,
        context: &ScenarioContext<'_>,
        failed_at: FailedAt,
        error: &anyhow::Error,
    ) {
        if let Some(failure) = &mut self.failure {
            failure.later_errors.push(format!("{error:#}"));
            return;
        }
        let mut failure = Failure::new(self.file, failed_at, error);
        evidence::collect(context, self.label, &mut failure).await;
        self.failure = Some(failure);
    }
}

/// Runs set-up and then each step, up to the first error.
async fn set_up_and_run_steps(
    context: &mut ScenarioContext<'_>,
    file: &ScenarioFile,
) -> Result<(), (FailedAt, anyhow::Error)> {
    context
        .set_up(&file.requirements)
        .await
        .map_err(|error| (FailedAt::SetUp, error))?;

    let narrate = context.run.options.narrate;
    for (index, step) in file.scenario.steps.iter().enumerate() {
        let started = Instant::now();
        if narrate {
            report::print_step(file, index);
        }
        let output = context
            .run_step(step, index)
            .await
            .map_err(|error| (FailedAt::Step(index), error))?;
        if narrate {
            report::print_step_output(&output, started.elapsed());
        }
    }
    Ok(())
}

/// Ends the scenario's faults, and deletes its objects even if that fails. Returns the first error.
async fn clean_up(context: &mut ScenarioContext<'_>, file: &ScenarioFile) -> Result<()> {
    let faults_ended = context.end_faults(&file.requirements).await;
    let objects_deleted = context.delete_objects().await;

    faults_ended.context("ending the scenario's faults")?;
    objects_deleted.context("deleting the scenario's objects")
}

/// Fails if the scenario leaked anything, or if an agent panicked or restarted unexpectedly.
async fn audit(context: &ScenarioContext<'_>, file: &ScenarioFile) -> Result<()> {
    let auditor = &context.run.auditor;
    let scope = Scope {
        namespace: &context.namespace,
        alone: file.requirements.alone,
        expects_io_errors: context.expects_io_errors,
    };

    let mut findings = Vec::new();
    if let Err(error) = auditor.check(context.cluster, context.api, scope).await {
        findings.push(format!("{error:#}"));
    }
    findings.extend_from_slice(&context.saved_findings);
    match context.agent_findings().await {
        Ok(agent_findings) => findings.extend(agent_findings),
        Err(error) => findings.push(format!("{error:#}")),
    }

    ensure!(findings.is_empty(), "{}", findings.join("\n"));
    Ok(())
}
