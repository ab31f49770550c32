//! A scenario's variables, such as `NAMESPACE` and `NODE_a`. Objects and arguments refer to them as
//! `$(NAME)`, and scripts get them in their environment.

use anyhow::Result;
use serde_json::Value;

use super::context::ScenarioContext;
use crate::process::Script;
use crate::scenario::step::{Command, Object};
use crate::scenario::variable;

impl ScenarioContext<'_> {
    /// Returns the name and value of every variable: `NAMESPACE`, `TOOLS_IMAGE`, then `NODE_x`,
    /// `VOLUME_x`, `SNAPSHOT_x`, `CONTENT_x` and `DISK_x` for the scenario's names, then those that
    /// set-up found.
    fn variables(&self) -> Vec<(String, String)> {
        let mut variables = vec![
            ("NAMESPACE".into(), self.namespace.clone()),
            ("TOOLS_IMAGE".into(), self.run.options.tools_image.clone()),
        ];
        for (name, node) in &self.nodes {
            variables.push((variable("NODE", name), node.clone()));
        }
        for (claim, volume) in self.volumes.lock().unwrap().iter() {
            variables.push((variable("VOLUME", claim), volume.name.clone()));
        }
        for (name, snapshot) in self.snapshots.lock().unwrap().iter() {
            variables.push((variable("SNAPSHOT", name), snapshot.name_in_pool.clone()));
            variables.push((variable("CONTENT", name), snapshot.content.clone()));
        }
        for disk in self.static_disks() {
            variables.push((variable("DISK", disk.name), disk.pv_name));
        }
        variables.extend_from_slice(&self.set_up_variables);
        variables
    }

    /// Replaces each `$(VARIABLE)` in a text.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = text.to_owned();
        for (name, value) in self.variables() {
            expanded = expanded.replace(&format!("$({name})"), &value);
        }
        expanded
    }

    /// Replaces each `$(VARIABLE)` in an object's keys and values.
    pub fn expand_object(&self, object: &Object) -> Result<Value> {
        // The variables hold Kubernetes names, which JSON need not escape.
        let expanded = self.expand(&serde_json::to_string(object)?);
        Ok(serde_json::from_str(&expanded)?)
    }

    /// Returns the script that a step runs, with the step's arguments.
    pub fn command_script(&self, command: Command) -> Script {
        self.script_with_variables(command.run).args(command.args)
    }

    /// Returns a script that stops at its first error and has the variables in its environment.
    pub fn script_with_variables(&self, source: &str) -> Script {
        Script::new(format!("set -eu\n{source}")).env(self.variables())
    }
}
