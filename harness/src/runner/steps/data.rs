//! The `write` and `verify` steps. Seeded data is written in a pod or on a node with ordinary
//! utilities, and checked against a hash that the host computes.

mod location;

use anyhow::{Context, Result};

use super::scripts::check_result;
use crate::matcher::Mismatches;
use crate::runner::context::ScenarioContext;
use crate::runner::written::FileKey;
use crate::runner::written::pattern::Pattern;
use crate::scenario::step::{Command, Verify, Write};

impl ScenarioContext<'_> {
    /// Writes data that depends on the run's seed and the step's index. Returns what was printed.
    pub async fn write(&mut self, step: &Write, step_index: usize) -> Result<String> {
        let location = self
            .locate(&step.pod, &step.claim, step.path.as_deref())
            .await?;
        let seed = self.run.options.seed.wrapping_add(step_index as u64);
        let pattern = Pattern::new(seed, step.size.value.try_into()?);

        let script = location.scripts().write;
        let bytes = pattern.bytes.to_string();
        let sync = if step.sync == Some(false) { "" } else { "yes" };
        let output = self
            .run_at(&location, script, &[&pattern.line, &bytes, sync])
            .await?;

        let expected = Command {
            run: script,
            args: &[],
            status: None,
            fails: step.fails,
            output: &None,
            contains: &None,
        };
        check_result(expected, &output)?;

        // A write that fails is not recorded: either it changed nothing, or it left some unknown
        // part of its data.
        if step.fails.is_none() {
            let claim = location.claim.as_deref();
            self.written.insert(&location.key, claim, pattern);
        }
        Ok(output.text())
    }

    /// Checks that a file holds exactly, or a device starts with, what was last written to it.
    pub async fn verify(&self, step: &Verify) -> Result<()> {
        let location = self
            .locate(&step.pod, &step.claim, step.path.as_deref())
            .await?;
        let claim = location.claim.as_deref();
        let pattern = self.written.get(&location.key, claim).with_context(|| {
            let FileKey { volume, path } = &location.key;
            format!(
                "data      expected a file that a step wrote, \
                 found none written to {path} in {volume}"
            )
        })?;

        let scripts = location.scripts();
        let bytes = pattern.bytes.to_string();
        let hashed = self.run_at(&location, scripts.hash, &["", &bytes]).await?;
        if hashed.status == 0 && hashed.stdout.starts_with(&pattern.sha1()) {
            return Ok(());
        }

        // The check has failed. A comparison shows where the data first differs.
        let compared = self
            .run_at(&location, scripts.compare, &[&pattern.line, &bytes])
            .await?;
        let mut found = compared.text();
        if found.is_empty() {
            found = hashed.text();
        }
        Mismatches::default()
            .add("data", format!("the {bytes} bytes written"), found)
            .finish()
    }

    /// Notes that a cloned PVC must hold what has been written to its source so far.
    pub async fn record_clone(&mut self, source_claim: &str, clone_claim: &str) -> Result<()> {
        let source = self.volume_of(source_claim).await?;
        let clone = self.volume_of(clone_claim).await?;
        self.written.copy_volume(source.handle(), clone.handle());
        Ok(())
    }
}
