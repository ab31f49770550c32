//! Builds the command line for a shell script that runs on a node or in a pod.

use anyhow::{Context, Result};

/// A shell script with its inputs. The inputs are passed as arguments and environment variables, so
/// no shell ever reads them as code.
#[derive(Debug, Clone)]
pub struct Script {
    source: String,
    args: Vec<String>,
    /// Environment variables, each as `NAME=VALUE`.
    env: Vec<String>,
}

impl Script {
    /// Creates a script for `sh`, with no inputs.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Appends positional arguments, which the script reads as `$1`, `$2` and so on.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        for arg in args {
            self.args.push(arg.to_string());
        }
        self
    }

    /// Adds environment variables, each a name and a value.
    pub fn env(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        for (name, value) in variables {
            let assignment = format!("{}={}", name.as_ref(), value.as_ref());
            self.env.push(assignment);
        }
        self
    }

    /// Returns the program and arguments that run the script.
    pub fn argv(&self) -> Vec<String> {
        let mut argv = Vec::new();
        if !self.env.is_empty() {
            argv.push("env".to_owned());
            argv.extend_from_slice(&self.env);
        }
        // The second "sh" becomes `$0`.
        argv.extend(["sh", "-c", "--", &self.source, "sh"].map(String::from));
        argv.extend_from_slice(&self.args);
        argv
    }

    /// Returns [`Self::argv`] as one quoted line, for a transport such as ssh that always goes
    /// through a shell.
    pub fn quoted(&self) -> Result<String> {
        shlex::try_join(self.argv().iter().map(String::as_str))
            .context("a command cannot hold a NUL byte")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{command, run};

    #[rstest::rstest]
    #[case("two words")]
    #[case("'; echo injected; '")]
    #[case("$(echo injected) `echo injected` $HOME")]
    #[case("line\nbreak \\ \" * é")]
    #[case("")]
    #[tokio::test]
    async fn values_reach_a_shell_as_data(#[case] value: &str) {
        let script = Script::new(r#"printf '%s|%s' "$1" "$NAME""#)
            .args([value])
            .env([("NAME", value)]);
        let mut shell = command("sh", ["-c", &script.quoted().unwrap()]);

        let printed = run(&mut shell).await.unwrap();

        assert_eq!(printed, format!("{value}|{value}"));
    }
}
