//! The limits that the kernel enforces. These tests need `CROFT_TEST_QUOTAS=1`, and fail without
//! it.

use std::{
    fs::{self, File},
    io::ErrorKind,
    process::Command,
};

use croft_model::{
    quantity::Bytes,
    volume::{ProjectId, VolumeKind},
};
use croft_pool::DeleteReason;

use crate::{
    host::{Host, MIB, file_backed_request, has_quotas, id, request},
    pod::Pod,
};

/// XFS reports an exhausted project quota as `ENOSPC`, and not as `EDQUOT`.
const OVER_QUOTA: ErrorKind = ErrorKind::StorageFull;

fn host_with_quotas() -> Host {
    assert!(has_quotas(), "this test needs CROFT_TEST_QUOTAS=1");
    Host::new()
}

/// Returns a project's hard limits in bytes and in inodes, where zero means no limit. They are read
/// with `xfs_quota`, so that a mistake in croft's units cannot confirm itself.
fn hard_limits(host: &Host, project: ProjectId) -> (u64, u64) {
    let output = Command::new("xfs_quota")
        .args(["-x", "-c", "report -p -b -i -n -N"])
        .arg(host.path("pool"))
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let row_of = |id: u32| {
        let prefix = format!("#{id} ");
        report.lines().find(|row| row.starts_with(&prefix))
    };
    // `xfs_quota` can exit with 0 after a failure, but every real report has project 0.
    assert!(row_of(0).is_some(), "{output:?}");

    // The report leaves out a project that has neither usage nor a limit.
    let Some(row) = row_of(project.0) else {
        return (0, 0);
    };
    // After the ID come used, soft, hard, warnings and grace: first in KiB, and then in inodes.
    let columns: Vec<_> = row.split_whitespace().collect();
    let number = |column: usize| columns[column].parse::<u64>().expect(row);
    (number(3) << 10, number(8))
}

#[test]
#[ignore = "needs project quotas: run ci/test-on-node"]
fn a_write_past_the_limit_fails_until_the_volume_grows() {
    let host = host_with_quotas();
    let pool = host.pool(&["a", "neighbour"]);
    let pod = Pod::writer(&host, &pool, "a", "one");
    let neighbour = Pod::writer(&host, &pool, "neighbour", "two");
    let write_6_mebibytes = |pod: &Pod, name| fs::write(pod.path.join(name), vec![1; 6 << 20]);

    write_6_mebibytes(&pod, "first").unwrap();
    let error = write_6_mebibytes(&pod, "second").unwrap_err();
    assert_eq!(error.kind(), OVER_QUOTA);
    // The neighbour's write shows that the disk itself is not full.
    write_6_mebibytes(&neighbour, "first").unwrap();

    pool.grow(&id("a"), Bytes(16 * MIB)).unwrap();
    write_6_mebibytes(&pod, "second").unwrap();
    let error = write_6_mebibytes(&pod, "third").unwrap_err();
    assert_eq!(error.kind(), OVER_QUOTA);
}

#[test]
#[ignore = "needs project quotas: run ci/test-on-node"]
fn a_file_past_the_inode_limit_is_not_created() {
    let host = host_with_quotas();
    host.pool(&["a"]);
    let create = |number: u32| File::create(host.path(&format!("pool/volumes/a/{number}")));

    // A volume of 8Mi has 4096 inodes, and its directory takes one.
    for number in 1..4096 {
        create(number).unwrap();
    }
    assert_eq!(create(4096).unwrap_err().kind(), OVER_QUOTA);
}

#[test]
#[ignore = "needs project quotas: run ci/test-on-node"]
fn the_kernels_limits_follow_a_volume_from_creation_to_deletion() {
    let host = host_with_quotas();
    let pool = host.pool(&[]);

    let project = pool.create(&request("a", 8)).unwrap().record.project_id;
    assert_eq!(hard_limits(&host, project), (8 * MIB, 4096));

    pool.grow(&id("a"), Bytes(16 * MIB)).unwrap();
    assert_eq!(hard_limits(&host, project), (16 * MIB, 8192));

    pool.shrink(&id("a"), Bytes(4 * MIB)).unwrap();
    assert_eq!(hard_limits(&host, project), (4 * MIB, 2048));

    fs::write(host.path("pool/volumes/a/data"), "charged").unwrap();
    pool.delete(&id("a"), &DeleteReason::Purged(None)).unwrap();
    assert_eq!(hard_limits(&host, project), (0, 0));
}

#[test]
#[ignore = "needs project quotas: run ci/test-on-node"]
fn a_backing_file_may_use_twice_its_size_and_a_margin() {
    let host = host_with_quotas();
    let request = file_backed_request("limited", VolumeKind::Block, 10);
    let record = host.pool(&[]).create(&request).unwrap().record;

    let (bytes, _) = hard_limits(&host, record.project_id);
    assert_eq!(bytes, (2 * 10 + 16) * MIB);
}
