//! Steps that run the kubectl plugin on the host.

use anyhow::{Context, Result, bail};
use tokio::process::Command;
use tokio::time::timeout;

use super::SCRIPT_TIMEOUT;
use super::scripts::check_result;
use crate::matcher::Mismatches;
use crate::plugin::{self, Background, User};
use crate::process::{self, Output, tail};
use crate::report::indent_continuation_lines;
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{EndCroft, OnHost, PluginCall, StartCroft};
use crate::wait;

impl ScenarioContext<'_> {
    /// Runs the plugin, checks its result, and returns what it printed. With `interrupt_at`, the
    /// plugin is killed once it has printed that text, and its exit status is not compared.
    pub async fn run_plugin(
        &self,
        call: PluginCall<'_>,
        interrupt_at: Option<&str>,
    ) -> Result<String> {
        let mut command = self.plugin_command(call.args)?;
        let input = self.expand(call.input);

        let output = if let Some(marker) = interrupt_at {
            let marker = self.expand(marker);
            let run = plugin::kill_after_output(&mut command, input.as_bytes(), &marker);
            timeout(wait::scaled(SCRIPT_TIMEOUT), run)
                .await
                .with_context(|| format!("waiting for the plugin to print {marker:?}"))??
        } else {
            process::output(&mut command, input.as_bytes(), SCRIPT_TIMEOUT).await?
        };

        let was_killed = interrupt_at.is_some();
        self.check_plugin_result(call, &output, was_killed)
    }

    /// Starts the plugin in the background, and returns what it has printed when the step ends.
    pub async fn start_plugin(&mut self, step: &StartCroft) -> Result<String> {
        let command = self.plugin_command(&step.args)?;
        let marker = self.expand(step.until.as_deref().unwrap_or_default());

        let running = self.running_plugin.insert(Background::start(command)?);
        running.wait_for_output(&marker, SCRIPT_TIMEOUT).await
    }

    /// Ends the run in the background, checks its result, and returns what it printed.
    pub async fn end_plugin(&mut self, step: &EndCroft) -> Result<String> {
        let mut running = self.running_plugin.take().context("no plugin is running")?;
        if step.kill {
            running.kill()?;
        }

        let output = running.wait(SCRIPT_TIMEOUT).await?;
        self.check_plugin_result(step.call(), &output, step.kill)
    }

    /// Runs a script as the plugin's user, checks its result, and returns what it printed.
    pub async fn on_host(&self, step: &OnHost) -> Result<String> {
        let mut command = self.user()?.script(&self.command_script(step.command()))?;

        let output = process::output(&mut command, &[], SCRIPT_TIMEOUT).await?;
        check_result(step.command(), &output)?;
        Ok(output.text())
    }

    fn user(&self) -> Result<&User> {
        self.plugin_user.as_ref().context(plugin::MISSING)
    }

    fn plugin_command(&self, args: &[String]) -> Result<Command> {
        Ok(self
            .user()?
            .command(args.iter().map(|arg| self.expand(arg))))
    }

    /// Compares a run with what its step demands, and returns what it printed.
    fn check_plugin_result(
        &self,
        call: PluginCall<'_>,
        output: &Output,
        was_killed: bool,
    ) -> Result<String> {
        let printed = output.text();
        let mut mismatches = Mismatches::default();

        let expected_status = call.status.unwrap_or(0);
        if !was_killed && output.status != expected_status {
            mismatches.add(
                "result",
                format!("exit status {expected_status}"),
                format!("exit status {}", output.status),
            );
        }
        for wanted in &call.contains.0 {
            let wanted = self.expand(wanted);
            if !printed.contains(&wanted) {
                mismatches.add("output", format!("to hold {wanted:?}"), "no such text");
            }
        }
        for unwanted in &call.lacks.0 {
            let unwanted = self.expand(unwanted);
            if printed.contains(&unwanted) {
                mismatches.add("output", format!("to lack {unwanted:?}"), "it");
            }
        }

        if let Err(error) = mismatches.finish() {
            let last_lines = indent_continuation_lines(&tail(&printed, 40));
            bail!("{error}\nprinted   {last_lines}");
        }
        Ok(printed)
    }
}
