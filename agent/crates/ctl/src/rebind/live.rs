//! Copies an import's directory while its pods still run, and waits for them to stop.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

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

/// Lets several imports wait together, so that each copy stays close to its source.
#[derive(Default)]
pub struct Waiting {
    /// When the next round of passes is due. `None` before the first.
    next_pass: Option<Instant>,
    said: BTreeSet<String>,
}

impl Waiting {
    /// Returns the index of a job that need not wait. All the others have had a first pass by then,
    /// so that the user is asked to stop an application only once its data is copied.
    pub async fn next_idle(&mut self, session: &Session, jobs: &[Job]) -> Result<usize> {
        loop {
            let mut idle = None;
            let mut busy = Vec::new();
            for (index, job) in jobs.iter().enumerate() {
                match why_waiting(session, job).await? {
                    Some((import, pvc, reason)) => busy.push((job, import, pvc, reason)),
                    None => idle = idle.or(Some(index)),
                }
            }

            if self.next_pass.is_none() {
                // Whoever stops the application may delete its PVCs too.
                for (job, _, pvc, _) in &busy {
                    job.save(session).await?;
                    Rebind::new(session, (*job).clone())
                        .retain_pvs(Some(pvc))
                        .await?;
                }
            } else if let Some(index) = idle {
                return Ok(index);
            }
            if self.next_pass.is_none_or(|due| Instant::now() >= due) {
                for (job, import, ..) in &busy {
                    make_pass(session, job, import).await?;
                }
                self.next_pass = Some(Instant::now() + PASS_PERIOD);
                continue;
            }
            for (.., reason) in busy {
                if self.said.insert(reason.clone()) {
                    say(format!("waiting: {reason}"));
                }
            }
            sleep(POLL_PERIOD).await;
        }
    }
}

/// Returns a live import with its PVC and what is using that, unless it can go ahead.
async fn why_waiting<'a>(
    session: &Session,
    job: &'a Job,
) -> Result<Option<(&'a Import, PersistentVolumeClaim, String)>> {
    let (Task::Import(import), Some(pvc), true) = (&job.task, &job.old_pvc, job.is_live) else {
        return Ok(None);
    };
    let Some(pvc) = refresh(&session.namespaced_api(&job.namespace), pvc).await? else {
        return Ok(None);
    };
    let reason = why_busy(session, &pvc, job.controller_paused).await?;
    Ok(reason.map(|reason| (&**import, pvc, reason)))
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
