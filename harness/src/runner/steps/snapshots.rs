//! The steps about VolumeSnapshots.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::{self, Id, SNAPSHOT, SNAPSHOT_API, SNAPSHOT_CLASS, SNAPSHOT_CONTENT, text};
use crate::driver::Driver;
use crate::matcher::Mismatches;
use crate::runner::OBJECT_TIMEOUT;
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{self, ExpectSnapshot, ReclaimPolicy};
use crate::scenario::value::quantity_at;
use crate::snapshot_api::stand_in::StandIn;
use crate::snapshot_api::{Snapshot, await_default_class, name_in_pool};
use crate::wait;

impl ScenarioContext<'_> {
    /// Gives the cluster the snapshot API, and waits until the driver has noticed.
    pub async fn install_snapshot_api(&mut self) -> Result<()> {
        self.run.snapshot_api.install(self.api).await?;
        self.has_snapshot_api = true;
        if self.run.snapshot_api.needs_stand_in() {
            self.stand_in = Some(StandIn::start(self.run.api.clone(), self.namespace.clone()));
        }
        await_default_class(self.api).await?;
        Ok(())
    }

    /// Takes the snapshot API away.
    pub async fn remove_snapshot_api(&mut self) -> Result<()> {
        self.has_snapshot_api = false;
        self.run.snapshot_api.remove(self.api).await
    }

    /// Creates a VolumeSnapshot and, unless the step says otherwise, waits until it is ready.
    pub async fn create_snapshot(&mut self, step: &step::Snapshot) -> Result<()> {
        let mut spec = json!({ "source": { "persistentVolumeClaimName": *step.claim } });
        if step.policy.is_some() || !step.parameters.is_empty() {
            spec["volumeSnapshotClassName"] = self.create_snapshot_class(step).await?.into();
        }
        let source = self.volume_of(&step.claim).await?;
        self.written
            .copy_volume(source.handle(), &written_key(&step.name));

        let snapshot = json!({
            "apiVersion": SNAPSHOT_API,
            "kind": SNAPSHOT,
            "metadata": { "name": *step.name },
            "spec": spec,
        });
        self.api.create(&self.namespace, &snapshot).await?;
        if step.wait == Some(false) {
            return Ok(());
        }

        let id = self.id(SNAPSHOT, &step.name);
        let is_ready = || async {
            let status = self.api.get(&id).await?["status"].take();
            ensure!(
                status["readyToUse"] == true,
                "snapshot  expected ready, found {status}"
            );
            Ok(())
        };
        wait::until(OBJECT_TIMEOUT, is_ready).await
    }

    async fn create_snapshot_class(&mut self, step: &step::Snapshot) -> Result<String> {
        let name = format!("{}-{}", self.namespace, *step.name);
        let class = json!({
            "apiVersion": SNAPSHOT_API,
            "kind": SNAPSHOT_CLASS,
            "metadata": { "name": name },
            "driver": Driver::current().name,
            "deletionPolicy": step.policy.unwrap_or(ReclaimPolicy::Delete),
            "parameters": step.parameters,
        });
        self.create_and_track(&class).await?;
        Ok(name)
    }

    /// Notes that a restored PVC must hold what its snapshot's source held when the snapshot was
    /// asked for. That may have been under another VolumeSnapshot's name.
    pub async fn record_restore(&mut self, snapshot: &str, claim: &str) -> Result<()> {
        let volume = self.volume_of(claim).await?;
        let snapshots = self.snapshots.lock().unwrap().clone();
        let own = snapshots.get(snapshot).map(|own| &own.name_in_pool);

        let same_data = snapshots
            .iter()
            .filter(|(_, other)| Some(&other.name_in_pool) == own);
        for name in same_data.map(|(name, _)| name.as_str()).chain([snapshot]) {
            self.written
                .copy_volume(&written_key(name), volume.handle());
        }
        Ok(())
    }

    /// Records the content and the snapshot of each VolumeSnapshot that has one.
    pub async fn refresh_snapshots(&self) -> Result<()> {
        for content in self.own_contents().await? {
            let snapshot = Snapshot {
                content: api::name(&content).into(),
                name_in_pool: name_in_pool(&content),
            };
            let auditor = &self.run.auditor;
            auditor.set_volume_owner(&snapshot.name_in_pool, &self.namespace);

            let name = text(&content, "/spec/volumeSnapshotRef/name");
            self.snapshots.lock().unwrap().insert(name.into(), snapshot);
        }
        Ok(())
    }

    /// Lists the contents whose VolumeSnapshot is, was or will be in the scenario's namespace.
    async fn own_contents(&self) -> Result<Vec<Value>> {
        if !self.has_snapshot_api || self.api_stopped {
            return Ok(Vec::new());
        }
        let mut contents = self.api.list(SNAPSHOT_CONTENT, "").await?;
        contents
            .retain(|content| text(content, "/spec/volumeSnapshotRef/namespace") == self.namespace);
        Ok(contents)
    }

    /// Checks a VolumeSnapshot, and its snapshot on the nodes.
    pub async fn check_snapshot(&self, expected: &ExpectSnapshot) -> Result<()> {
        self.refresh_snapshots().await?;
        let mut mismatches = Mismatches::default();
        if expected.ready.is_some() || expected.size.is_some() {
            let snapshot = self.api.get(&self.id(SNAPSHOT, &expected.name)).await?;
            mismatches
                .equal(
                    "ready",
                    expected.ready,
                    snapshot["status"]["readyToUse"] == true,
                )
                .amount(
                    "size",
                    &expected.size,
                    quantity_at(&snapshot, "/status/restoreSize"),
                );
        }

        if expected.on_disk.is_some() || expected.promised.is_some() {
            let known = self.snapshots.lock().unwrap().get(&*expected.name).cloned();
            let name = known
                .context("the snapshot has never had a content")?
                .name_in_pool;
            let mut parts = Vec::new();
            let mut limit = None;
            for node in self.nodes.values() {
                for (path, pool) in self.node_state(node).await?.pools {
                    ensure!(
                        pool.has_identity || self.settings.is_device_entry(&path),
                        "the pool {path} is not mounted on {node}"
                    );
                    parts.extend(pool.snapshot_records.get(&name).map(|_| "its record"));
                    parts.extend(pool.snapshots.get(&name).map(|_| "its directory"));
                    limit = limit.or(pool.snapshot_limit(&name));
                }
            }

            let wanted = expected.on_disk.map(|is_there| {
                if is_there {
                    "its record and its directory"
                } else {
                    ""
                }
            });
            mismatches
                .equal("on-disk", wanted, parts.join(" and "))
                .amount("promised", &expected.promised, limit);
        }
        mismatches.finish()
    }

    /// Deletes the scenario's VolumeSnapshots under the policy Delete, without waiting. An unready
    /// one keeps its PVC, and a Pending PVC keeps the one that it restores.
    pub async fn begin_deleting_snapshots(&self) -> Result<()> {
        if !self.has_snapshot_api {
            return Ok(());
        }
        for content in self.own_contents().await? {
            if content["spec"]["deletionPolicy"] == "Retain" {
                let patch = json!({ "spec": { "deletionPolicy": "Delete" } });
                self.api.patch(&Id::of(&content), &patch).await?;
            }
        }
        for snapshot in self.api.list(SNAPSHOT, &self.namespace).await? {
            self.api.delete(&Id::of(&snapshot)).await?;
        }
        Ok(())
    }

    /// Waits until the VolumeSnapshots are gone, and deletes the contents that they have left.
    pub async fn finish_deleting_snapshots(&self) -> Result<()> {
        if !self.has_snapshot_api {
            return Ok(());
        }
        self.delete_all(SNAPSHOT).await?;

        let delete_contents = || async {
            let contents = self.own_contents().await?;
            for content in &contents {
                self.api.delete(&Id::of(content)).await?;
            }
            ensure!(
                contents.is_empty(),
                "{} cannot be deleted",
                Id::of(&contents[0])
            );
            Ok(())
        };
        wait::until(OBJECT_TIMEOUT, delete_contents).await
    }
}

/// Returns the name under which a snapshot's data is remembered. No volume handle has a space.
fn written_key(snapshot: &str) -> String {
    format!("snapshot {snapshot}")
}
