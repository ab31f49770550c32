//! `kubectl croft` from the outside: finding it, running it as a user would, and cutting it short.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::process::{Output, command, exit_code, tail};
use crate::yaml;

const PROGRAM: &str = "kubectl-croft";
pub const MISSING: &str = "kubectl-croft is neither beside croft-lab nor on the PATH";

pub fn find() -> Option<PathBuf> {
    let beside = env::current_exe()
        .ok()
        .and_then(|lab| Some(lab.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = beside
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(PROGRAM));
    places
        .find(|program| program.is_file())
        .and_then(|program| std::path::absolute(program).ok())
}

/// Someone with the plugin, an empty home folder, and a kubeconfig that names a default namespace.
pub struct User {
    program: PathBuf,
    home: TempDir,
}

impl User {
    pub fn new(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let user = Self {
            program: find().context(MISSING)?,
            home: tempfile::tempdir()?,
        };
        let mut config: Value =
            yaml::parse(&fs::read_to_string(kubeconfig)?).map_err(|problem| {
                anyhow!(
                    "{}:{}: {}",
                    kubeconfig.display(),
                    problem.line,
                    problem.message
                )
            })?;
        config
            .pointer_mut("/contexts/0/context")
            .context("the kubeconfig has no context")?["namespace"] = namespace.into();
        fs::write(user.home.path().join("kubeconfig"), config.to_string())?;
        Ok(user)
    }

    pub fn command(&self, args: impl IntoIterator<Item = String>) -> Command {
        let (mut plugin, home) = (command(&self.program, args), self.home.path());
        plugin
            .current_dir(home)
            .env("HOME", home)
            .env("KUBECONFIG", home.join("kubeconfig"));
        for (name, folder) in [
            ("CONFIG", ".config"),
            ("CACHE", ".cache"),
            ("DATA", ".local/share"),
            ("STATE", ".local/state"),
        ] {
            plugin.env(format!("XDG_{name}_HOME"), home.join(folder));
        }
        plugin
    }
}

/// Runs a command until it has printed `cue` on either stream, and kills it there. Its ending by itself is an error.
pub async fn interrupt(command: &mut Command, input: &[u8], cue: &str) -> Result<Output> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .zip(child.stderr.take());
    let ((mut stdin, mut stdout), mut stderr) = pipes.context("no pipes to the child")?;
    let input = input.to_owned();
    // A child that stops reading explains itself through its output.
    tokio::spawn(async move { stdin.write_all(&input).await.ok() });

    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (mut out, mut err, mut open, mut printed) = (Vec::new(), Vec::new(), (true, true), false);
    while !printed && open != (false, false) {
        tokio::select! {
            count = stdout.read_buf(&mut out), if open.0 => open.0 = count? > 0,
            count = stderr.read_buf(&mut err), if open.1 => open.1 = count? > 0,
        }
        printed = text(&out).contains(cue) || text(&err).contains(cue);
    }
    if printed {
        child.start_kill()?;
    }
    let status = child.wait().await?;
    let ended = Output {
        status: exit_code(status),
        stdout: text(&out),
        stderr: text(&err),
    };
    let found = format!("exit status {}: {}", ended.status, tail(&ended.text(), 15));
    ensure!(printed, "output    expected to hold {cue:?}, found {found}");
    ensure!(
        status.code().is_none(),
        "result    expected to be interrupted at {cue:?}, found {found}"
    );
    Ok(ended)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::on_stdout("read -r word; echo \"$word way\"; exec sleep 600")]
    #[case::on_stderr_with_no_newline(
        "exec >&-; printf half >&2; printf ' way' >&2; exec sleep 600"
    )]
    #[tokio::test]
    async fn a_command_is_killed_at_its_cue(#[case] script: &str) {
        let ended = interrupt(&mut command("sh", ["-c", script]), b"half\n", "half way")
            .await
            .unwrap();
        assert_eq!((ended.status, ended.text().as_str()), (137, "half way"));
    }

    #[rstest]
    #[case::never_printed(
        "echo done; exit 3",
        "expected to hold \"half way\", found exit status 3: done"
    )]
    #[case::too_late(
        "(while grep -qs '^State:.[^Z]' /proc/$$/status; do :; done; echo half way) &",
        "to be interrupted"
    )]
    #[tokio::test]
    async fn a_command_that_ends_by_itself_was_not_interrupted(
        #[case] script: &str,
        #[case] expected: &str,
    ) {
        let error = interrupt(&mut command("sh", ["-c", script]), b"", "half way")
            .await
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
