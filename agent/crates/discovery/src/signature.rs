//! Finds filesystem, RAID and partition table signatures on a block device, by running `blkid`.

use std::{
    fs::File,
    process::{Command, Output},
};

use anyhow::{Context, Result, bail, ensure};
use croft_model::names::{POOL_LABEL, UNFINISHED_POOL_LABEL};
use uuid::Uuid;

const RAID: &str = "RAID";
const ZFS: &str = "ZFS";

/// The agent's image may set no PATH of its own.
const PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin";

/// A tag that `blkid --info` prints for every block device whose probe ran to its end.
const COMPLETION_TAG: &str = "LOGICAL_SECTOR_SIZE";

/// The exit codes of `blkid` for a read error and for conflicting signatures. Some versions give 8
/// for a conflict, and others give 2 for both.
const INCONCLUSIVE_CODES: [i32; 2] = [2, 8];

/// What libblkid has found on a device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// The name of the format, for a message.
    pub name: &'static str,
    /// For the filesystem of a device pool: its UUID, and whether it has ever been mounted.
    pub pool: Option<(Uuid, bool)>,
}

/// Returns what `device` holds, or `None` if the probe finished and found nothing.
///
/// This blocks for as long as the device does. Killing `blkid` would not end a read that hangs in
/// the kernel, and giving up on it would let the caller start one process after another.
pub(crate) fn probe(device: File) -> Result<Option<Signature>> {
    let mut blkid = Command::new("blkid");
    blkid.env_clear().env("PATH", PATH);

    // With `--probe` alone, a blank device and a read error both give exit code 2 and no output.
    // `--info` adds the device's I/O limits to the result, so that a blank device gives 0.
    blkid.args(["--probe", "--info"]);
    // A partition's entry in its drive's table says nothing about the partition's content.
    blkid.arg("--no-part-details");
    blkid.args(["--output", "export"]);
    for tag in ["TYPE", "USAGE", "LABEL", "UUID", "PTTYPE", COMPLETION_TAG] {
        blkid.args(["--match-tag", tag]);
    }

    // The device's path could lead to another device by now, so pass the open file.
    blkid.arg("/proc/self/fd/0").stdin(device);

    let output = blkid.output().context("cannot run blkid")?;
    parse_output(&output)
}

/// Returns whether a format, as [`probe`] names it, keeps signatures at the end of a device. Such
/// a signature can appear, or outlast a cleaning command, whatever is in the first mebibyte.
pub(crate) fn is_kept_at_end(name: &str) -> bool {
    name == RAID || name == ZFS
}

/// Returns whether a format, as [`probe`] names it, is a filesystem that lies on one device.
pub(crate) fn is_plain_filesystem(name: &str) -> bool {
    ["XFS", "ext2", "ext3", "ext4", "F2FS"].contains(&name)
}

/// Reads the result of `blkid`. Only a successful, complete result can mean a blank device.
fn parse_output(output: &Output) -> Result<Option<Signature>> {
    if !output.status.success() {
        bail!(describe_failure(output));
    }

    let stdout = String::from_utf8_lossy(&output.stdout);
    let tag = |name: &str| {
        stdout
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    };

    let found = |name, pool| Ok(Some(Signature { name, pool }));
    if tag("TYPE") == Some("xfs")
        && let Some(label @ (POOL_LABEL | UNFINISHED_POOL_LABEL)) = tag("LABEL")
        && let Some(Ok(uuid)) = tag("UUID").map(str::parse)
    {
        return found("a pool of croft's", Some((uuid, label == POOL_LABEL)));
    }
    if let Some(format) = tag("TYPE") {
        return found(format_name(format, tag("USAGE")), None);
    }
    if tag("PTTYPE").is_some() {
        return found("a partition table or boot sector", None);
    }
    ensure!(
        tag(COMPLETION_TAG).is_some(),
        "blkid gave an incomplete result"
    );
    Ok(None)
}

fn describe_failure(output: &Output) -> String {
    let mut message = match output.status.code() {
        Some(code) if INCONCLUSIVE_CODES.contains(&code) => {
            "blkid found conflicting signatures on it or could not read it; \
             wipefs lists its signatures"
                .to_owned()
        }
        _ => format!("blkid ended with {}", output.status),
    };

    let stderr = String::from_utf8_lossy(&output.stderr);
    if let Some(line) = stderr.lines().next() {
        message.push_str(&format!(" ({line})"));
    }
    message
}

/// Names a format for events, from libblkid's `TYPE` and `USAGE` tags. A format that is not listed
/// here is withheld all the same, under a general name.
fn format_name(format: &str, usage: Option<&str>) -> &'static str {
    match (format, usage) {
        ("xfs", _) => "XFS",
        ("ext2", _) => "ext2",
        ("ext3", _) => "ext3",
        ("ext4", _) => "ext4",
        ("btrfs", _) => "Btrfs",
        ("f2fs", _) => "F2FS",
        ("zfs_member", _) => ZFS,
        ("crypto_LUKS", _) => "LUKS",
        ("LVM2_member", _) => "LVM",
        ("ceph_bluestore", _) => "Ceph",
        ("swap", _) => "swap",
        (_, Some("raid")) => RAID,
        (_, Some("filesystem")) => "a filesystem",
        (_, Some("crypto")) => "encrypted data",
        _ => "a signature that blkid knows",
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

    use rstest::rstest;

    use super::*;

    const BLANK: &str = "DEVNAME=/proc/self/fd/0\nLOGICAL_SECTOR_SIZE=512\n";

    fn output(wait_status: i32, stdout: &str) -> Output {
        Output {
            status: ExitStatus::from_raw(wait_status),
            stdout: stdout.into(),
            stderr: Vec::new(),
        }
    }

    #[rstest]
    #[case("", None)]
    #[case("TYPE=xfs\nUSAGE=filesystem\nPTTYPE=dos", Some("XFS"))]
    #[case("TYPE=isw_raid_member\nUSAGE=raid", Some("RAID"))]
    #[case("TYPE=ntfs\nUSAGE=filesystem", Some("a filesystem"))]
    #[case("TYPE=bcache\nUSAGE=other", Some("a signature that blkid knows"))]
    #[case("PTTYPE=gpt", Some("a partition table or boot sector"))]
    fn every_signature_has_a_name(#[case] tags: &str, #[case] expected: Option<&str>) {
        let found = parse_output(&output(0, &format!("{BLANK}{tags}")));
        assert_eq!(found.unwrap().map(|signature| signature.name), expected);
    }

    #[rstest]
    #[case("xfs", "croft-pool", Some(true))]
    #[case("xfs", "croft-new", Some(false))]
    #[case("xfs", "croft", None)]
    #[case("ext4", "croft-new", None)]
    fn a_pool_is_told_by_its_label(
        #[case] format: &str,
        #[case] label: &str,
        #[case] is_finished: Option<bool>,
    ) {
        let uuid = Uuid::max();
        let found = parse_output(&output(
            0,
            &format!("{BLANK}LABEL={label}\nUUID={uuid}\nTYPE={format}"),
        ));
        assert_eq!(
            found.unwrap().unwrap().pool,
            is_finished.map(|is_finished| (uuid, is_finished))
        );
    }

    #[rstest]
    #[case::read_error(output(2 << 8, ""), "could not read it")]
    #[case::ambivalent(output(8 << 8, ""), "conflicting signatures")]
    #[case::missing_library(output(127 << 8, ""), "exit status: 127")]
    #[case::killed(output(9, BLANK), "SIGKILL")]
    #[case::silent(output(0, ""), "incomplete")]
    fn a_failure_is_never_blank(#[case] output: Output, #[case] expected: &str) {
        let message = parse_output(&output).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
