//! Lints the steps about VolumeSnapshots.

use super::Linter;
use super::names::NameKind;
use crate::api::SNAPSHOT;
use crate::cluster::Capability;
use crate::driver::Feature;
use crate::scenario::step::{ExpectSnapshot, Snapshot};

impl Linter {
    pub(super) fn check_snapshot(&mut self, snapshot: &Snapshot) {
        self.require_snapshots();
        self.check_declared(NameKind::Claim, &snapshot.claim);
        self.validate_and_declare(NameKind::Snapshot, &snapshot.name);
        self.declare(NameKind::Object, &format!("{SNAPSHOT}/{}", *snapshot.name));
    }

    pub(super) fn check_expect_snapshot(&mut self, expected: &ExpectSnapshot) {
        self.check_declared(NameKind::Snapshot, &expected.name);
        if expected.promised.is_some() {
            self.require(Capability::Quotas);
        }
        self.check_any_field_set(&[
            expected.ready.is_some(),
            expected.size.is_some(),
            expected.on_disk.is_some(),
            expected.promised.is_some(),
        ]);
        self.check_timing(expected.timing());
    }

    /// Installing CRDs changes the cluster, but disturbs no other scenario.
    pub(super) fn require_snapshots(&mut self) {
        self.requirements.snapshots = true;
        self.require_shared(Capability::Control);
        self.require_feature(Feature::Snapshots);
    }
}
