//! Checks of what a script or the kubectl plugin prints. Either may be run many times.

use anyhow::{Context, Result};

use crate::runner::context::ScenarioContext;
use crate::runner::steps::SCRIPT_TIMEOUT;
use crate::runner::steps::scripts::check_result;
use crate::scenario::step::{ExpectCroft, ExpectOutput};

impl ScenarioContext<'_> {
    /// Runs a script in a pod or on a node, and checks its exit status and output.
    pub async fn check_output(&self, expected: &ExpectOutput) -> Result<()> {
        let script = self.command_script(expected.command());
        let output = if let Some(pod) = &expected.pod {
            self.api
                .exec(&self.namespace, pod, &script, SCRIPT_TIMEOUT)
                .await??
        } else {
            let node = self.node(expected.node.as_ref().context("no node")?);
            self.cluster.execute(&node, &script, SCRIPT_TIMEOUT).await?
        };
        check_result(expected.command(), &output)
    }

    /// Runs the plugin, and checks its exit status and output.
    pub async fn check_plugin(&self, expected: &ExpectCroft) -> Result<()> {
        self.run_plugin(expected.call(), None).await?;
        Ok(())
    }
}
