//! Lints a scenario's header, which is everything but its steps.

use super::Linter;
use super::driver_features::STATIC_CLASSES;
use super::names::NameKind;
use crate::cluster::Capability;
use crate::disk::{Format, POOL};
use crate::driver::{DEFAULT_CLASS, DEFAULT_POOL, Driver};
use crate::scenario::value::{Name, Size};
use crate::scenario::{ExtraDisk, ExtraNeed, Node, Scenario};

const MIB: u128 = 1 << 20;
const MIN_DISK_BYTES: u128 = 16 * MIB;
const MIN_XFS_DISK_BYTES: u128 = 300 * MIB;
const MAX_DISK_BYTES: u128 = 1 << 40;
/// A disk's name is also its serial number, which virtio limits to this length.
const MAX_DISK_NAME_LENGTH: usize = 20;

impl Linter {
    /// Checks the header, and declares the names that exist before the first step.
    pub(super) fn check_header(&mut self, scenario: &Scenario) {
        if scenario.steps.is_empty() {
            self.report("a scenario needs at least one step");
        }
        if scenario.nodes.is_empty() {
            self.report("`nodes` needs at least one node");
        }

        self.requirements.alone = scenario.alone;
        for need in &scenario.needs {
            match need {
                ExtraNeed::Quotas => self.require(Capability::Quotas),
                ExtraNeed::Machines => self.require(Capability::Machines),
            }
        }
        for image in &scenario.images {
            self.require(Capability::Control);
            self.declare(NameKind::Image, image.name());
        }
        for reason in &scenario.reasons {
            self.declare(NameKind::Reason, reason);
        }

        self.declare(NameKind::Class, DEFAULT_CLASS);
        for class in STATIC_CLASSES {
            self.declare(NameKind::Class, class);
        }
        self.declare(NameKind::Pool, DEFAULT_POOL);
        for pool in Driver::current().pools.keys() {
            self.declare(NameKind::Pool, pool);
        }
        if scenario.upgrade {
            self.require(Capability::Control);
        }
        if let Some(values) = &scenario.agent {
            self.record_install(values);
        }

        for (name, node) in &scenario.nodes {
            self.line = name.line;
            self.check_node(name, node);
        }
    }

    fn check_node(&mut self, name: &Name, node: &Node) {
        self.validate_and_declare(NameKind::Node, name);
        self.declare(NameKind::Disk { node: name }, POOL);

        if node.disk.is_some() || !node.disks.is_empty() || node.kubelet_dir.is_some() {
            self.require(Capability::Machines);
        }
        if let Some(path) = &node.kubelet_dir {
            self.check_absolute_path(path);
        }
        if let Some(size) = &node.disk {
            self.check_disk_size(size, Format::Xfs);
        }

        for (disk_name, disk) in &node.disks {
            self.line = disk.line;
            self.check_extra_disk(name, disk_name, disk);
        }
    }

    fn check_extra_disk(&mut self, node: &str, name: &str, disk: &ExtraDisk) {
        if name == POOL {
            self.report("`pool` is the default pool's disk: give its size as `disk`");
        }
        if name.len() > MAX_DISK_NAME_LENGTH {
            self.report("a disk's name has at most 20 characters");
        }
        let name = self.name_on_current_line(name);
        self.validate_and_declare(NameKind::Disk { node }, &name);
        self.declare(NameKind::AnyDisk, &name);

        self.check_disk_size(&disk.size, disk.format);
        if let Some(path) = &disk.path {
            self.check_absolute_path(path);
        }
    }

    fn check_disk_size(&mut self, size: &Size, format: Format) {
        let is_valid = |min_bytes: u128| {
            (min_bytes..=MAX_DISK_BYTES).contains(&size.value) && size.value.is_multiple_of(MIB)
        };

        match format {
            Format::Ext4 | Format::Raw => {
                if !is_valid(MIN_DISK_BYTES) {
                    self.report("a disk is from 16Mi to 1Ti, in whole Mi");
                }
            }
            Format::Xfs | Format::XfsNoquota | Format::XfsNoenforce => {
                if !is_valid(MIN_XFS_DISK_BYTES) {
                    self.report("an XFS disk is from 300Mi to 1Ti, in whole Mi");
                }
            }
        }
    }
}
