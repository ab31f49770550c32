//! `undelete`: gives a deleted volume whose data is still kept its PV and its PVC back.

use anyhow::Result;

use crate::{
    console::Confirmation,
    restore::{self, Kind, RestoreOptions},
    session::Session,
};

/// The arguments of `undelete`.
#[derive(clap::Args)]
pub struct Undelete {
    /// As `volumes` lists it.
    volume: String,
    #[command(flatten)]
    options: RestoreOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Undelete {
    /// Restores the volume, and creates its PVC if that is missing.
    pub async fn run(self, session: &Session) -> Result<()> {
        let request = restore::Request {
            kind: Kind::Undelete,
            names: vec![self.volume],
            options: self.options,
        };
        restore::run(session, &request, &self.confirmation).await
    }
}
