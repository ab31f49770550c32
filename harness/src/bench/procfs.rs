//! Parses the agent's files in `/proc`.

use anyhow::{Context, Result};

/// Returns the number called `name` in a file of `name: number` lines, such as `status` or `io`.
pub fn parse_field(contents: &str, name: &str) -> Result<f64> {
    let value = contents.lines().find_map(|line| {
        let rest = line.strip_prefix(name)?.strip_prefix(':')?;
        rest.split_whitespace().next()
    });
    let value = value.with_context(|| format!("/proc gives no {name} for the agent"))?;
    Ok(value.parse()?)
}
