//! `undelete`: gives a deleted volume whose data is still kept its PV and its PVC back.

use anyhow::Result;

use crate::{
    console::Confirmation,
    recovery::{self, Kind, RecoveryOptions},
    session::Session,
};

const EXAMPLES: &str = "Examples:
  # Bring back the PVC data
  kubectl croft undelete data -n db

  # Bring a volume back under another name, in another namespace
  kubectl croft undelete pvc-0b7f3c1e -n staging --claim old-data";

/// The arguments of `undelete`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Undelete {
    /// The volume as `volumes` lists it, or the name of its deleted PVC.
    #[arg(value_name = "VOLUME")]
    deleted_volume: String,
    #[command(flatten)]
    options: RecoveryOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Undelete {
    /// Restores the volume, and creates its PVC if that is missing.
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = recovery::Request {
            kind: Kind::Undelete,
            names: vec![self.deleted_volume],
            options: self.options,
        };
        recovery::run(session, &request, &self.confirmation).await
    }
}
