//! `recover`: rebuilds PVs from the records on disk, and reserves each for its PVC. Then it
//! rebuilds VolumeSnapshots.

use anyhow::{Result, ensure};
use croft_model::snapshot::is_snapshot_name;

use crate::{
    console::Confirmation,
    recovery::{self, Kind, RecoveryOptions},
    session::Session,
    snapshots,
};

const EXAMPLES: &str = "Examples:
  # Rebuild every missing PV and VolumeSnapshot, as after a lost etcd
  kubectl croft recover

  # Give a PVC its old volume back, in place of an empty one
  kubectl croft recover pvc-0b7f3c1e --replace

  # Make a VolumeSnapshot for a retained snapshot, in the namespace db
  kubectl croft recover snap-5d41c2aa -n db";

/// The arguments of `recover`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Recover {
    /// Only these volumes or snapshots. Without any: each volume that lacks a PV on its node or a
    /// usable record, and each orphaned snapshot, in every namespace unless -n is given.
    #[arg(value_name = "VOLUME")]
    volumes: Vec<String>,
    #[command(flatten)]
    options: RecoveryOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Recover {
    /// Recovers the named volumes, or all that need it. A missing PVC is left to its owner.
    pub async fn run(self, session: &Session) -> Result<()> {
        ensure!(
            !self.volumes.is_empty() || !self.options.replace,
            "--replace needs the volumes to be named"
        );

        let is_bulk = self.volumes.is_empty();
        let (snapshots, volumes): (Vec<_>, Vec<_>) = self
            .volumes
            .into_iter()
            .partition(|name| is_snapshot_name(name));
        let node = self.options.node.clone();

        let mut outcome = Ok(());
        if is_bulk || !volumes.is_empty() {
            let request = recovery::Request {
                kind: Kind::Recover,
                names: volumes,
                options: self.options,
            };
            outcome = recovery::run(session, &request, &self.confirmation).await;
        }
        // A volume that cannot be recovered is no reason to leave out the snapshots.
        if is_bulk || !snapshots.is_empty() {
            let recovery =
                snapshots::recover::run(session, &snapshots, node.as_deref(), &self.confirmation);
            outcome = outcome.and(recovery.await);
        }
        outcome
    }
}
