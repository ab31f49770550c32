//! Runs `kubectl croft` from the outside: finds the program, runs it as a user would, and can kill
//! it part-way through.

mod background;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

pub use self::background::Background;
use crate::driver::Driver;
use crate::process::{Output, Script, command, exit_code, tail};
use crate::yaml;

/// The message for when [`find`] finds nothing.
pub const MISSING: &str = "kubectl-croft is neither beside croft-lab nor on the PATH";

/// The directory of programs in a user's home.
const OWN_PROGRAMS: &str = ".bin";

/// Returns the absolute path of the plugin, searching beside `croft-lab` and then on the `PATH`.
pub fn find() -> Option<PathBuf> {
    let name = Driver::current().plugin.as_ref()?;

    let mut dirs = Vec::new();
    if let Ok(harness) = env::current_exe()
        && let Some(dir) = harness.parent()
    {
        dirs.push(dir.to_owned());
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    dirs.extend(env::split_paths(&search_path));

    let mut candidates = dirs.iter().map(|dir| dir.join(name));
    let program = candidates.find(|candidate| candidate.is_file())?;
    std::path::absolute(program).ok()
}

/// A user of the plugin, with an empty home directory and a kubeconfig with a default namespace.
pub struct User {
    program: PathBuf,
    home: TempDir,
}

impl User {
    /// Creates a temporary home directory with a copy of `kubeconfig` that defaults to `namespace`.
    pub fn new(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let program = find().context(MISSING)?;
        let home = tempfile::tempdir()?;

        let text = fs::read_to_string(kubeconfig)?;
        let mut config: Value = yaml::parse(&text).map_err(|problem| {
            let path = kubeconfig.display();
            anyhow!("{path}:{}: {}", problem.line, problem.message)
        })?;
        let context = config
            .pointer_mut("/contexts/0/context")
            .context("the kubeconfig has no context")?;
        context["namespace"] = namespace.into();
        fs::write(home.path().join("kubeconfig"), config.to_string())?;

        Ok(Self { program, home })
    }

    /// Puts `program` on the `PATH` of this user's scripts, as `kubectl`.
    pub fn provide_kubectl(&self, program: &Path) -> Result<()> {
        let directory = self.home.path().join(OWN_PROGRAMS);
        fs::create_dir(&directory)?;
        Ok(symlink(
            std::path::absolute(program)?,
            directory.join("kubectl"),
        )?)
    }

    /// Returns a command that runs the plugin in this user's home directory and environment.
    pub fn command(&self, args: impl IntoIterator<Item = String>) -> Command {
        self.as_user(command(&self.program, args))
    }

    /// Returns a command that runs a script as this user, with the plugin first on its `PATH`.
    pub fn script(&self, script: &Script) -> Result<Command> {
        let plugin_dir = self.program.parent().map(Path::to_owned);
        let inherited = env::var_os("PATH").unwrap_or_default();
        let search_path = env::join_paths(
            plugin_dir
                .into_iter()
                .chain([self.home.path().join(OWN_PROGRAMS)])
                .chain(env::split_paths(&inherited)),
        )?;

        let mut shell = self.as_user(command("env", script.argv()));
        shell.env("PATH", search_path);
        Ok(shell)
    }

    fn as_user(&self, mut program: Command) -> Command {
        let home = self.home.path();
        program
            .current_dir(home)
            .env("HOME", home)
            .env("KUBECONFIG", home.join("kubeconfig"))
            .env("XDG_CONFIG_HOME", home.join(".config"))
            .env("XDG_CACHE_HOME", home.join(".cache"))
            .env("XDG_DATA_HOME", home.join(".local/share"))
            .env("XDG_STATE_HOME", home.join(".local/state"));
        program
    }
}

/// Runs a command until it has printed `marker` on stdout or stderr, and then kills it. Fails if
/// the command ends by itself.
pub async fn kill_after_output(
    command: &mut Command,
    input: &[u8],
    marker: &str,
) -> Result<Output> {
    const NO_PIPES: &str = "no pipes to the child";

    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut stdin = child.stdin.take().context(NO_PIPES)?;
    let mut stdout = child.stdout.take().context(NO_PIPES)?;
    let mut stderr = child.stderr.take().context(NO_PIPES)?;

    // A write error is ignored: if the child stops reading, its output says why.
    let input = input.to_owned();
    tokio::spawn(async move { stdin.write_all(&input).await.ok() });

    let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let has_marker = |bytes: &[u8]| to_text(bytes).contains(marker);
    let mut stdout_bytes = Vec::new();
    let mut stderr_bytes = Vec::new();
    let mut stdout_open = true;
    let mut stderr_open = true;
    let mut marker_seen = false;
    while !marker_seen && (stdout_open || stderr_open) {
        tokio::select! {
            count = stdout.read_buf(&mut stdout_bytes), if stdout_open => stdout_open = count? > 0,
            count = stderr.read_buf(&mut stderr_bytes), if stderr_open => stderr_open = count? > 0,
        }
        marker_seen = has_marker(&stdout_bytes) || has_marker(&stderr_bytes);
    }

    if marker_seen {
        child.start_kill()?;
    }
    let status = child.wait().await?;
    let output = Output {
        status: exit_code(status),
        stdout: to_text(&stdout_bytes),
        stderr: to_text(&stderr_bytes),
    };

    let last_lines = tail(&output.text(), 15);
    let found = format!("exit status {}: {last_lines}", output.status);
    ensure!(
        marker_seen,
        "output    expected to hold {marker:?}, found {found}"
    );
    let killed_by_signal = status.code().is_none();
    ensure!(
        killed_by_signal,
        "result    expected to be interrupted at {marker:?}, found {found}"
    );
    Ok(output)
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
    async fn a_command_is_killed_once_it_prints_the_marker(#[case] script: &str) {
        let mut shell = command("sh", ["-c", script]);
        let output = kill_after_output(&mut shell, b"half\n", "half way")
            .await
            .unwrap();

        assert_eq!(output.status, 137);
        assert_eq!(output.text(), "half way");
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
        let mut shell = command("sh", ["-c", script]);
        let error = kill_after_output(&mut shell, b"", "half way")
            .await
            .unwrap_err();

        assert!(error.to_string().contains(expected), "{error}");
    }
}
