//! Takes the snapshot for a content, and says why if that fails or has to wait.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use croft_kube::{
    objects,
    snapshot::{VolumeSnapshotClass, VolumeSnapshotContent},
    task::blocking,
};
use croft_model::{
    location::PoolRef,
    pool_error::{self, FaultClass},
    snapshot::{self, DEFAULT_MAX_PAUSE, Snapshot},
    sync::lock,
    volume::VolumeId,
};
use croft_monitor::operations;
use croft_pool::SnapshotRequest;
use kube::Api;

use crate::worker::Snapshotter;

impl Snapshotter {
    /// Takes a snapshot. The content's status says nothing of it until it is whole and durable,
    /// because backup tools go on as soon as they see a handle or a time.
    pub async fn take(&self, id: &VolumeId, content: &VolumeSnapshotContent) -> Result<()> {
        let paused_by = lock(&self.failed_attempts).paused_by(id, Instant::now());
        if let Some(cause) = paused_by {
            bail!("{cause}");
        }

        let started = Instant::now();
        let max_pause = match self.read_class(content).await? {
            Ok(max_pause) => max_pause,
            Err(error) => {
                operations::observe("snapshot", started, Some(FaultClass::Refused.label()));
                return self.report_failure(id, content, error).await;
            }
        };

        let outcome = self.take_in_pool(id, content, max_pause).await;
        self.pools.refresh();
        let failure = outcome.as_ref().err().map(|error| class_of(error).label());
        operations::observe("snapshot", started, failure);

        match outcome {
            Ok(snapshot) => {
                let message = self.success_message(&snapshot);
                self.inform(content, "SnapshotTaken", &message).await;
                Ok(())
            }
            Err(error) => self.report_failure(id, content, error).await,
        }
    }

    /// Returns the `maxPause` of the content's class. The inner error is a fault of the class, and
    /// the outer one of the API server, which is no reason to fail a backup.
    async fn read_class(&self, content: &VolumeSnapshotContent) -> Result<Result<Duration>> {
        let Some(name) = &content.spec.volume_snapshot_class_name else {
            return Ok(Ok(DEFAULT_MAX_PAUSE));
        };
        let classes = Api::<VolumeSnapshotClass>::all(self.client.clone());
        Ok(match objects::read(&classes, name).await? {
            Some(class) => snapshot::max_pause(&class.parameters).map_err(Into::into),
            None => Err(anyhow!(
                "VolumeSnapshotClass {name} does not exist; create it"
            )),
        })
    }

    async fn take_in_pool(
        &self,
        id: &VolumeId,
        content: &VolumeSnapshotContent,
        max_pause: Duration,
    ) -> Result<Snapshot> {
        let source = content.source_volume().context("it names no volume")?;
        let mut request = SnapshotRequest::new(id.clone(), source, max_pause);
        request.volume_snapshot = Some(content.snapshot_ref());

        let pools = self.pools.clone();
        blocking(move || {
            let source = &request.source;
            let pool_ref = PoolRef {
                pool: pools.bound_pool_of(source),
                uuid: None,
            };
            let (pool, _) = pools
                .locate(source, &pool_ref)?
                .with_context(|| format!("its volume {source} is gone; delete this snapshot"))?;
            Ok(pool.take_snapshot(&request)?)
        })
        .await
    }

    /// Explains a failure, and returns it so that the snapshot is requeued.
    async fn report_failure(
        &self,
        id: &VolumeId,
        content: &VolumeSnapshotContent,
        error: anyhow::Error,
    ) -> Result<()> {
        let class = class_of(&error);
        let mut problem = format!("{error:#}");
        if matches!(
            class,
            FaultClass::Changing | FaultClass::NoSpace | FaultClass::Io
        ) {
            problem += ". It is tried again ever more rarely, down to every 5 minutes";
            lock(&self.failed_attempts).record(id, problem.clone(), Instant::now());
        }

        // An error in the status fails a Velero backup at once, so a mere wait gets only an event.
        let is_wait = matches!(class, FaultClass::Busy | FaultClass::Changing);
        let reason = if is_wait {
            "SnapshotWaiting"
        } else {
            "SnapshotCreationFailed"
        };
        // The figures in the message change between attempts.
        let cause = if class == FaultClass::NoSpace {
            class.label()
        } else {
            &problem
        };
        self.warn(content, reason, cause, &problem).await;

        // The attempt may have taken long, and the content may have changed meanwhile.
        if let Some(live) = objects::refresh(&self.api, content).await? {
            self.set_error(&live, (!is_wait).then_some(&problem))
                .await?;
        }
        Err(error)
    }

    fn success_message(&self, snapshot: &Snapshot) -> String {
        let pause = match snapshot.details.paused_milliseconds {
            Some(milliseconds) => format!("its pods were paused for {milliseconds} ms"),
            None => "no pod was paused".into(),
        };
        format!(
            "Took snapshot {} of volume {} on node {}; {pause}",
            snapshot.id(),
            snapshot.details.source,
            self.node.name
        )
    }
}

/// An error that is not a pool's comes from what was asked for.
pub fn class_of(error: &anyhow::Error) -> FaultClass {
    let of_pool = error.downcast_ref::<pool_error::Error>();
    of_pool.map_or(FaultClass::Refused, |error| error.fault.class())
}
