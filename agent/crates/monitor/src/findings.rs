//! Turns a pool's status and the results of its scans into problems with messages. No I/O.

use std::collections::BTreeSet;

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Record, State, VolumeId},
};
use croft_pool::{Damage, MAX_DEPTH, PoolStatus, Scan};

use crate::health::{Condition, Findings, Problem, ScanFindings};

/// The most characters of a tenant's file path that a message quotes.
const MAX_EXAMPLE_CHARS: usize = 200;

/// Returns the problems that a pool's status shows.
///
/// `bound` lists the volumes whose Bound PVs name the pool. `scan_findings` is what the last scans
/// found, and is included for the volumes that are still present and undamaged.
pub fn of_status(
    pool: &str,
    status: &PoolStatus,
    bound: &[VolumeId],
    scan_findings: &ScanFindings,
) -> Findings {
    let mut findings = Findings::new();

    if let Some(resource) = status.exhausted {
        let whole_mebibytes = Bytes(status.size.0 >> 20 << 20);
        let message = format!(
            "pool {pool} is full: its filesystem of {whole_mebibytes} has no {resource} left, so \
             writes fail even in volumes that are below their limits; delete volumes or other \
             data on it, or grow it"
        );
        findings.insert(Problem::of_pool(Condition::PoolFull), message);
    }

    for (id, (damage, message)) in &status.damaged {
        let condition = match damage {
            Damage::Record => Condition::VolumeRecordDamaged,
            Damage::Directory => Condition::VolumeDataMissing,
            Damage::Project => Condition::VolumeQuotaEscaped,
        };
        findings.insert(Problem::of_volume(id, condition), message.clone());
    }

    let mut present = BTreeSet::new();
    for (record, used) in &status.volumes {
        present.insert(&record.handle);
        if record.state == State::Complete {
            add_reached_limits(&mut findings, record, used.unwrap_or_default());
        }
    }

    // A move gives a volume its new PV just before its copy takes the handle.
    let arriving = status
        .volumes
        .iter()
        .filter_map(|(record, _)| record.incoming());
    let arriving: BTreeSet<_> = arriving.map(|incoming| incoming.becomes).collect();
    for id in bound {
        if !present.contains(id) && !arriving.contains(id) && !status.damaged.contains_key(id) {
            let problem = Problem::of_volume(id, Condition::VolumeDataMissing);
            let message = format!(
                "volume {id} is gone from pool {pool}; restore volumes/{id} and records/{id}.json"
            );
            findings.insert(problem, message);
        }
    }

    let is_intact = |id: &VolumeId| present.contains(id) && !status.damaged.contains_key(id);
    let scanned = scan_findings.iter().filter(|(id, _)| is_intact(id));
    for (problem, message) in scanned.flat_map(|(_, findings)| findings) {
        if problem.volume.as_ref().is_some_and(is_intact) {
            findings.insert(problem.clone(), message.clone());
        }
    }

    findings
}

/// Adds a finding for each of the volume's two limits that it has used 98% of.
fn add_reached_limits(findings: &mut Findings, record: &Record, used: Amount) {
    // A write can fail just short of the limit, and leave a little unused.
    let has_reached = |used: u64, limit: u64| used >= limit - limit / 50;
    let id = &record.handle;
    let Amount { bytes, inodes } = record.limit;

    if has_reached(used.bytes.0, bytes.0) {
        let problem = Problem::of_volume(id, Condition::VolumeFull);
        let message = format!(
            "volume {id} has used 98% or more of its {bytes}; delete files, or raise the claim's \
             request"
        );
        findings.insert(problem, message);
    }
    if has_reached(used.inodes, inodes) {
        let problem = Problem::of_volume(id, Condition::VolumeOutOfInodes);
        let message = format!(
            "volume {id} has used 98% or more of its {inodes} inodes; delete files, or raise the \
             claim's request, which raises this limit too"
        );
        findings.insert(problem, message);
    }
}

/// Returns the problems that a finished scan of a volume found, in it and in its neighbours.
pub fn of_scan(id: &VolumeId, scan: &Scan) -> Findings {
    let mut findings = Findings::from_iter(of_scanned_volume(id, scan));
    for victim in &scan.charged_volumes {
        let message = format!(
            "volume {victim} is charged for files in volume {id}, which were given its project id; \
             set scan.repair to have them put back, and hostUsers: false on the pods of {id} to \
             prevent it"
        );
        let problem = Problem::of_volume(victim, Condition::VolumeQuotaStolen);
        findings.insert(problem, message);
    }
    findings
}

fn of_scanned_volume(id: &VolumeId, scan: &Scan) -> Option<(Problem, String)> {
    let Scan {
        strays: outside,
        repaired,
        too_deep,
        ..
    } = *scan;
    if outside == 0 && too_deep == 0 {
        return None;
    }
    let path = scan.example.as_deref().unwrap_or_default();
    let example: String = path.chars().take(MAX_EXAMPLE_CHARS).collect();

    if outside > repaired {
        let message = format!(
            "volume {id} has {outside} files or directories outside its quota, such as \
             {example:?}, and {repaired} were put back; set scan.repair to have them put back, \
             and hostUsers: false on the pod to prevent it"
        );
        return Some((
            Problem::of_volume(id, Condition::VolumeQuotaEscaped),
            message,
        ));
    }
    if too_deep > 0 {
        let message = format!(
            "volume {id} has {too_deep} directories over {MAX_DEPTH} levels deep, which cannot be \
             checked; flatten them"
        );
        return Some((
            Problem::of_volume(id, Condition::VolumeQuotaEscaped),
            message,
        ));
    }
    let message = format!(
        "volume {id} had {outside} files or directories outside its quota, such as {example:?}, \
         and all were put back"
    );
    Some((
        Problem::of_volume(id, Condition::VolumeQuotaRepaired),
        message,
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use croft_kube::testing::{id, record};
    use rstest::rstest;

    use super::{Condition::*, *};

    /// Returns a status with one volume, which uses this much of its 2Gi and 1048576 inodes.
    fn status_using(mebibytes: u64, inodes: u64) -> PoolStatus {
        let record = Record {
            state: State::Complete,
            ..record()
        };
        let used = Amount {
            bytes: Bytes(mebibytes << 20),
            inodes,
        };
        PoolStatus {
            volumes: vec![(record, Some(used))],
            ..empty_status()
        }
    }

    fn empty_status() -> PoolStatus {
        PoolStatus {
            size: Bytes(0),
            used: Bytes(0),
            promised: Bytes(0),
            room: Bytes(0),
            exhausted: None,
            volumes: Vec::new(),
            untidy: BTreeSet::new(),
            damaged: BTreeMap::new(),
        }
    }

    #[rstest]
    #[case::healthy(status_using(2000, 1_000_000), &[])]
    #[case::bytes(status_using(2040, 9), &[VolumeFull])]
    #[case::inodes(status_using(9, 1_048_576), &[VolumeOutOfInodes])]
    #[case::pool(PoolStatus { exhausted: Some("space"), ..status_using(9, 9) }, &[PoolFull])]
    #[case::volume_gone(empty_status(), &[VolumeDataMissing])]
    #[case::bad_record(
        PoolStatus { damaged: [(id(), (Damage::Record, String::new()))].into(), ..empty_status() },
        &[VolumeRecordDamaged]
    )]
    fn tells_each_condition_from_the_others(
        #[case] status: PoolStatus,
        #[case] expected: &[Condition],
    ) {
        let findings = of_status("p", &status, &[id()], &ScanFindings::new());

        let conditions: Vec<_> = findings.keys().map(|problem| problem.condition).collect();
        assert_eq!(conditions, expected);
    }

    #[rstest]
    fn a_volume_is_told_who_uses_its_quota_for_as_long_as_that_one_exists(
        #[values(true, false)] holder_exists: bool,
    ) {
        let holder = VolumeId::new("holder").unwrap();
        let mut scan = Scan::default();
        scan.strays = 1;
        scan.charged_volumes.insert(id());
        let scans = [(holder.clone(), of_scan(&holder, &scan))].into();

        let mut status = status_using(9, 9);
        if holder_exists {
            let handle = holder;
            status.volumes.push((Record { handle, ..record() }, None));
        }
        let findings = of_status("p", &status, &[], &scans);
        let message = findings.get(&Problem::of_volume(&id(), VolumeQuotaStolen));
        let names_holder = message.is_some_and(|text| text.contains("files in volume holder"));
        assert_eq!(names_holder, holder_exists, "{findings:?}");
    }
}
