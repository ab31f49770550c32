//! Steps that run a scenario's shell script once, in a pod or on a node.

use anyhow::Result;

use super::SCRIPT_TIMEOUT;
use crate::matcher::Mismatches;
use crate::process::{Output, Script};
use crate::runner::OBJECT_TIMEOUT;
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{Command, Exec, OnNode};
use crate::wait;

impl ScenarioContext<'_> {
    /// Runs a script in a pod, checks its result, and returns what it printed.
    pub async fn exec(&self, step: &Exec) -> Result<String> {
        let script = self.command_script(step.command());
        let output = self.run_in_pod(&step.pod, &script).await?;

        check_result(step.command(), &output)?;
        Ok(output.text())
    }

    /// Runs a script as root on a node, checks its result, and returns what it printed.
    pub async fn on_node(&mut self, step: &OnNode) -> Result<String> {
        let node = self.node(&step.node);
        if let Some(undo) = &step.undo {
            let undo = self.script_with_variables(undo).args(&step.args);
            self.add_undo_script(&node, undo);
        }

        let script = self.command_script(step.command());
        let output = self.cluster.execute(&node, &script, SCRIPT_TIMEOUT).await?;

        check_result(step.command(), &output)?;
        Ok(output.text())
    }

    /// Runs a script once, as soon as the pod's container is there to run it. Only a failure to
    /// start the script is retried.
    pub async fn run_in_pod(&self, pod: &str, script: &Script) -> Result<Output> {
        let exec = || self.api.exec(&self.namespace, pod, script, SCRIPT_TIMEOUT);
        wait::until_with_slow_attempts(OBJECT_TIMEOUT, exec).await?
    }
}

/// Succeeds if a script's exit status and output are what its step demands.
pub fn check_result(command: Command, output: &Output) -> Result<()> {
    Mismatches::default()
        .command_result(command, output)
        .finish()
}
