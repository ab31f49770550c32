//! The agent's crash points: arming one, and waiting until an operation has halted at it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::stage::ScenarioContext;
use crate::process::{PATIENCE, Script};

/// For a pod to be scheduled and reach its mount, on a busy emulated node.
const REACH: Duration = Duration::from_secs(90);

/// A point that stayed armed through a power cut would halt the operation a second time.
const ARM: &str = r#"cd /run/croft-crash || exit
    [ "$(stat -f -c %T .)" = tmpfs ] || { echo "$PWD would outlive a power cut" >&2 && exit 1; }
    rm -f "$1.reached" && : >"$1""#;
const AWAIT: &str = r#"cd /run/croft-crash || exit
    timeout "$2" sh -c 'until [ -e "$0" ]; do sleep 0.1; done' "$1.reached" && rm "$1.reached""#;
/// An operation that has halted stays so for as long as its agent lives.
const DISARM: &str = r#"cd /run/croft-crash 2>/dev/null || exit 0
    rm -f "$1"
    [ ! -e "$1.reached" ] || { rm "$1.reached" && kill -KILL $(pidof croft); }"#;

impl ScenarioContext<'_> {
    pub async fn arm_crash(&mut self, node: &str, point: &str) -> Result<()> {
        self.undo
            .push((node.into(), Script::new(DISARM).args([point])));
        self.cluster
            .run(node, Script::new(ARM).args([point]))
            .await
            .context("arming the crash point")
            .map(drop)
    }

    pub async fn await_halt(&self, node: &str, point: Option<&str>) -> Result<()> {
        let Some(point) = point else { return Ok(()) };
        let script = Script::new(AWAIT).args([point, &REACH.as_secs().to_string()]);
        let ended = self
            .cluster
            .execute(node, &script, REACH + PATIENCE)
            .await?;
        // This is the status of `timeout` when time runs out.
        ensure!(
            ended.status != 124,
            "the crash point {point} was not reached in {REACH:?}"
        );
        ended.success().map(drop)
    }
}
