//! Copies an import's directory while its pods still run, and waits for them to stop.

use std::time::{Duration, Instant};

use anyhow::Result;
use croft_kube::objects::refresh;
use croft_model::protocol::{Import, TransferWork, Volume};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use tokio::time::sleep;

use super::{Job, Rebind, Task, idle::why_busy};
use crate::{agent::Agent, console::say, session::Session};

const POLL_PERIOD: Duration = Duration::from_secs(2);
/// How often the copy is brought up to date during the wait.
const PASS_PERIOD: Duration = Duration::from_mins(1);

/// Saves a live import's job, and makes its first pass if its PVC is in use. With several PVCs of
/// one application, all get this before the user is asked to stop that.
pub async fn first_pass(session: &Session, job: &Job) -> Result<()> {
    let (Task::Import(import), Some(pvc), true) = (&job.task, &job.old_pvc, job.is_live) else {
        return Ok(());
    };
    let Some(pvc) = refresh(&session.namespaced_api(&job.namespace), pvc).await? else {
        return Ok(());
    };
    if why_busy(session, &pvc, job.controller_paused)
        .await?
        .is_some()
    {
        job.save(session).await?;
        make_pass(session, job, import).await?;
    }
    Ok(())
}

impl Rebind<'_> {
    /// Keeps the copy close to its source until nothing uses the PVC.
    pub(super) async fn copy_until_idle(
        &self,
        import: &Import,
        pvc: &PersistentVolumeClaim,
    ) -> Result<()> {
        let mut next_pass = Instant::now();
        let mut said = None;
        while let Some(reason) = why_busy(self.session, pvc, self.job.controller_paused).await? {
            if Instant::now() >= next_pass {
                make_pass(self.session, &self.job, import).await?;
                next_pass = Instant::now() + PASS_PERIOD;
                continue;
            }
            if said.as_ref() != Some(&reason) {
                say(format!("waiting: {reason}"));
                said = Some(reason);
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}

async fn make_pass(session: &Session, job: &Job, import: &Import) -> Result<()> {
    say(format!(
        "copying {} on {} while it is in use",
        import.path.display(),
        job.node
    ));
    let agent = Agent::on_node(session, &job.node).await?;
    let work = TransferWork::ImportLive {
        import: Box::new(import.clone()),
        bandwidth: job.bandwidth,
    };
    agent.send::<Volume>(session, &work).await?;
    Ok(())
}
