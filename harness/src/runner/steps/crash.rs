//! The agent's crash points: arming one, and waiting until an operation has halted at it.
//!
//! The file `POINT` in the driver's crash directory arms a point. The agent creates `POINT.reached`
//! when an operation halts there. Each script takes the point as `$1`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::driver::Driver;
use crate::process::{COMMAND_TIMEOUT, Script};
use crate::runner::context::ScenarioContext;
use crate::{agent, wait};

/// Long enough for a pod to be scheduled and reach its mount, on a busy emulated node.
const REACH_TIMEOUT: Duration = Duration::from_secs(90);

/// The exit status of the `timeout` command when time runs out.
const TIMED_OUT_STATUS: i32 = 124;

/// Arms a point. The directory must be a tmpfs: a point that stayed armed through a power cut would
/// halt the operation a second time.
const ARM: &str = r#"cd "$CRASH_DIR" || exit
    [ "$(stat -f -c %T .)" = tmpfs ] || { echo "$PWD would outlive a power cut" >&2 && exit 1; }
    rm -f "$1.reached" && : >"$1""#;

/// Waits up to `$2` seconds for an operation to reach the point.
const WAIT_UNTIL_REACHED: &str = r#"cd "$CRASH_DIR" || exit
    timeout "$2" sh -c 'until [ -e "$0" ]; do sleep 0.1; done' "$1.reached" && rm "$1.reached""#;

/// Disarms a point. If an operation has halted there, this also kills the agent, since the
/// operation stays halted for as long as the agent lives.
const DISARM: &str = r#"cd "$CRASH_DIR" 2>/dev/null || exit 0
    rm -f "$1"
    [ ! -e "$1.reached" ] || { rm "$1.reached" && kill -KILL $(pidof "$AGENT"); }"#;

impl ScenarioContext<'_> {
    /// Has a node's agent halt the next operation that reaches `point`. Clean-up disarms the point.
    pub async fn arm_crash(&mut self, node: &str, point: &str) -> Result<()> {
        self.add_undo_script(node, script(DISARM)?.args([point]));
        self.cluster
            .run(node, script(ARM)?.args([point]))
            .await
            .context("arming the crash point")?;
        Ok(())
    }

    /// Waits until an operation of a node's agent has halted at an armed point.
    pub async fn wait_for_crash_point(&self, node: &str, point: &str) -> Result<()> {
        let timeout = wait::scaled(REACH_TIMEOUT);
        let seconds = timeout.as_secs().to_string();
        let script = script(WAIT_UNTIL_REACHED)?.args([point, &seconds]);
        let output = self
            .cluster
            .execute(node, &script, REACH_TIMEOUT + COMMAND_TIMEOUT)
            .await?;

        ensure!(
            output.status != TIMED_OUT_STATUS,
            "the crash point {point} was not reached in {timeout:?}"
        );
        output.success()?;
        Ok(())
    }
}

/// Returns a script with the driver's crash directory in `$CRASH_DIR`.
fn script(source: &str) -> Result<Script> {
    let crash_dir = Driver::current().crash_dir.as_ref();
    let crash_dir = crash_dir.context("the driver's profile has no `crash-dir`")?;
    Ok(agent::script(source).env([("CRASH_DIR", crash_dir)]))
}
