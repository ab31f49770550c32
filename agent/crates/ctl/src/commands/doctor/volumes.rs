//! Checks each volume and static disk. No I/O.

use super::Finding;
use crate::inventory::{Item, State};

/// Returns what is wrong with a volume or static disk, or `None` if nothing is.
pub fn check(item: &Item) -> Option<Finding> {
    let name = &item.name;
    let problem = item.problem.as_deref().unwrap_or_default();
    let purge = format!("kubectl croft purge {name}");

    let finding = match item.state {
        State::Lost => {
            let fix = "put its disk back, or release its claim with kubectl croft replace-pool";
            Finding::fault("volumes", format!("{name} is lost: {problem}"), fix)
        }
        State::Damaged => Finding::fault_from_message("volumes", problem, "check the disk"),
        State::Moved => {
            let detail = format!("{name} is here, but {problem}");
            Finding::fault("volumes", detail, "kubectl croft recover")
        }
        State::Orphaned => {
            let fix = format!("kubectl croft recover, or {purge}");
            Finding::warning("volumes", format!("{name} has no PV"), fix)
        }
        State::Importing => {
            let fix = format!("finish it, or {purge}");
            Finding::warning("volumes", format!("{name} is a partial import"), fix)
        }
        State::Withheld => {
            let cause = problem.split("; ").next()?;
            let detail = format!("{} is withheld: {cause}", item.disk_path()?);
            Finding::warning("disks", detail, format!("to erase it, {purge}"))
        }
        State::Bound if is_full(item) => {
            let detail = format!("{name} has used up its bytes or its inodes");
            Finding::warning("volumes", detail, "raise its claim's request")
        }
        _ => return None,
    };
    Some(finding)
}

fn is_full(item: &Item) -> bool {
    let Some(volume) = item.volume else {
        return false;
    };
    let limit = volume.record.limit;
    volume
        .used
        .is_some_and(|used| used.bytes >= limit.bytes || used.inodes >= limit.inodes)
}
