//! `croft-lab all`: every scenario, the crash matrix and a soak, as one run that can be resumed.

use std::process::ExitCode;

use anyhow::Result;

use crate::digest::Key;
use crate::lab::Lab;
use crate::report::relative_to_current_dir;
use crate::soak::Soak;
use crate::suite::{Journal, Part, Suite};
use crate::{matrix, plugin};

/// The options of `croft-lab all`.
#[derive(clap::Args)]
pub struct Everything {
    /// Forgets what has passed, and runs everything again
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    soak: Soak,
}

impl Everything {
    /// Runs whatever has not yet passed with this build.
    pub async fn run(&self, lab: &Lab) -> Result<ExitCode> {
        let suite = &self.soak.suite;
        suite.ensure_resumable()?;

        let rounds = self.soak.generate(lab)?;
        let scenarios = lab.builder.checkout.join("scenarios");
        let parts = [
            Part::load(&[relative_to_current_dir(&scenarios).into()])?,
            Part::load(&matrix::generate(lab).await?)?.by_node(),
            Part::load(&rounds.paths)?.by_node(),
        ];

        let path = lab.target().join("harness/passed.json");
        let mut journal = Journal::open(&path, build_hash(lab, suite)?)?;
        journal.programs = suite.hash_programs(lab)?;
        if self.restart {
            journal.forget_passes()?;
        }

        let summary = suite.run(lab, &parts, Some(journal)).await?;
        Ok(rounds.report(&summary))
    }
}

/// Hashes everything but the scenario's own file that can change a scenario's verdict.
fn build_hash(lab: &Lab, suite: &Suite) -> Result<String> {
    let checkout = &lab.builder.checkout;
    let mut key = Key::of(suite.describe_cluster(lab)?)
        .with_contents(&lab.agent_binary)?
        .with_contents(&std::env::current_exe()?)?
        .with_contents(&checkout.join("agent/deploy/chart"))?
        .with_contents(&checkout.join("images"))?;
    if let Some(plugin) = plugin::find() {
        key = key.with_contents(&plugin)?;
    }
    Ok(key.short_hex())
}
