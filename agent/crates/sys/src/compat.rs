//! The names under which methods were released. New code calls what they forward to.

use std::{io, os::fd::OwnedFd};

use croft_model::volume::{Ownership, VolumeId};

use crate::{loop_device::Loop, mount::table::Mount};

impl Loop {
    /// The released name of [`Loop::read_only_device`].
    pub fn view(&self, id: &VolumeId) -> io::Result<Self> {
        self.read_only_device(id)
    }

    /// The released name of [`Loop::create_node`].
    pub fn node(&self, id: &VolumeId, ownership: Ownership) -> io::Result<OwnedFd> {
        self.create_node(id, ownership)
    }

    /// The released name of [`Loop::keep_attached`].
    pub fn keep(&self) -> io::Result<()> {
        self.keep_attached()
    }

    /// The released name of [`Loop::detach_when_unused`].
    pub fn let_go(self, id: &VolumeId) -> io::Result<()> {
        self.detach_when_unused(id)
    }
}

impl Mount {
    /// The released name of [`Mount::uses_volume`].
    pub fn reaches(&self, id: &VolumeId) -> bool {
        self.uses_volume(id)
    }

    /// The released name of [`Mount::mounts_device`].
    pub fn binds(&self, id: &VolumeId, device: &str) -> bool {
        self.mounts_device(id, device)
    }

    /// The released name of [`Mount::may_be_volume`].
    pub fn may_be(&self, id: &VolumeId, devices: &[u64]) -> bool {
        self.may_be_volume(id, devices)
    }
}
