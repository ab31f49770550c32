//! Child processes that end by a deadline and never outlive their caller.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Long enough for any helper program on a loaded, emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What a finished command left.
#[derive(Debug, Clone, Default)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error that quotes the command's complaint.
    pub fn success(self) -> Result<String> {
        if self.status != 0 {
            bail!("exit status {}: {}", self.status, tail(&self.text(), 15));
        }
        Ok(self.stdout)
    }

    /// Both streams, for people and for matching.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
            .trim_end()
            .to_owned()
    }
}

/// The last `count` lines of a text.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

pub fn command(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut command = Command::new(program);
    command.args(args).kill_on_drop(true);
    command
}

/// Runs a command to its end, feeding it `input`.
pub async fn output(command: &mut Command, input: &[u8], deadline: Duration) -> Result<Output> {
    let program = command.as_std().get_program().display().to_string();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .with_context(|| format!("starting {program}"))?;
    let mut stdin = child.stdin.take().context("no pipe to the child")?;
    let feed = async move {
        // A child that stops reading explains itself through its exit status.
        stdin.write_all(input).await.ok();
    };
    let ((), finished) = tokio::time::timeout(
        deadline,
        futures::future::join(feed, child.wait_with_output()),
    )
    .await
    .ok()
    .with_context(|| format!("{program} did not finish in {deadline:?}"))?;
    let finished = finished?;
    Ok(Output {
        status: exit_code(finished.status),
        stdout: String::from_utf8_lossy(&finished.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&finished.stderr).into_owned(),
    })
}

/// Runs a command that must succeed, and returns what it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    run_within(command, PATIENCE).await
}

pub async fn run_within(command: &mut Command, deadline: Duration) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    output(command, &[], deadline)
        .await?
        .success()
        .with_context(|| format!("{program} failed"))
}

/// An exit status as a shell reports it.
pub fn exit_code(status: std::process::ExitStatus) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// A shell script with its inputs. The inputs travel as arguments, so no shell ever reads them as code.
#[derive(Debug, Clone)]
pub struct Script {
    source: String,
    args: Vec<String>,
    env: Vec<String>,
}

impl Script {
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        self.env.extend(
            variables
                .into_iter()
                .map(|(name, value)| format!("{}={}", name.as_ref(), value.as_ref())),
        );
        self
    }

    pub fn argv(&self) -> Vec<String> {
        let env = (!self.env.is_empty())
            .then(|| "env".to_owned())
            .into_iter()
            .chain(self.env.iter().cloned());
        env.chain(["sh", "-c", "--", &self.source, "sh"].map(String::from))
            .chain(self.args.iter().cloned())
            .collect()
    }

    /// The same as one line, for a transport that always goes through a shell.
    pub fn quoted(&self) -> Result<String> {
        shlex::try_join(self.argv().iter().map(String::as_str))
            .context("a command cannot hold a NUL byte")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let printed = run(&mut command("sh", ["-c", &script.quoted().unwrap()]))
            .await
            .unwrap();
        assert_eq!(printed, format!("{value}|{value}"));
    }

    #[tokio::test]
    async fn a_command_past_its_deadline_is_an_error() {
        let error = output(
            &mut command("sleep", ["600"]),
            &[],
            Duration::from_millis(10),
        )
        .await
        .unwrap_err();
        assert!(
            error.to_string().contains("sleep did not finish"),
            "{error}"
        );
    }
}
