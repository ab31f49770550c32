//! `abandon`: gives up the unfinished job of a PVC, and keeps all data.

use anyhow::{Result, ensure};

use crate::{
    console::{Confirmation, say},
    rebind::{Job, abandon},
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # Give up a shrink whose namespace has been deleted
  kubectl croft abandon data -n db";

/// The arguments of `abandon`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Abandon {
    /// The PVC that the interrupted command was for. Neither it nor its namespace need exist.
    #[arg(value_parser = parse_name)]
    claim: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Abandon {
    /// Deletes the PVC's saved job, and says what that leaves.
    pub async fn run(self, session: &Session) -> Result<()> {
        let namespace = &session.namespace;
        let Some(job) = Job::find(session, namespace, &self.claim).await? else {
            say(format!(
                "No change to claim {namespace}/{} is unfinished.",
                self.claim
            ));
            return Ok(());
        };

        ensure!(
            job.as_move().is_none(),
            "a move cannot be left halfway; go back with {}",
            job.abandon_command()
        );

        let steps = [
            format!("give up {}, which must no longer be running", job.command()),
            "leave every PV and all data as they are".into(),
        ];
        if self.confirmation.confirm(&steps)? {
            say(abandon::give_up(session, &job).await?);
        }
        Ok(())
    }
}
