//! Pins the API of mounts and loop devices.

use std::{
    fmt::{Debug, Display},
    fs::File,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use croft_agent::{device, mount, volume};
use rustix::fs::StatVfs;

use crate::AutoTraits;

fields! {
    device::Loop {
        name: String,
        path: PathBuf,
        number: u64,
    }
}
implements! { device::Loop: AutoTraits }
const _: fn(&File, Option<&volume::VolumeId>) -> io::Result<Option<device::Loop>> =
    device::Loop::find;
const _: fn(&volume::VolumeId) -> io::Result<Vec<device::Loop>> = device::Loop::serving;
const _: fn(&File) -> io::Result<device::Loop> = device::Loop::attach;
const _: fn(&device::Loop, &volume::VolumeId) -> io::Result<device::Loop> = device::Loop::view;
const _: fn(&device::Loop, &volume::VolumeId, volume::Ownership) -> io::Result<OwnedFd> =
    device::Loop::node;
const _: fn(&device::Loop) -> io::Result<()> = device::Loop::keep;
const _: fn(device::Loop, &volume::VolumeId) -> io::Result<()> = device::Loop::let_go;
const _: fn(&device::Loop) -> io::Result<OwnedFd> = device::Loop::mount_xfs;
const _: fn(&device::Loop) = device::Loop::refuse_discards;
const _: fn(&device::Loop) -> io::Result<()> = device::Loop::refresh;
const _: fn(&device::Loop) -> io::Result<()> = device::Loop::flush;
const _: fn(&device::Loop, &device::Loop) -> bool = device::Loop::is_on;

const _: fn() -> io::Result<Vec<(volume::VolumeId, String)>> = device::kept;
const _: fn(u64) -> Option<PathBuf> = device::image_behind;

structure! {
    mount::table::Mount {
        device: u64,
        root: PathBuf,
        point: PathBuf,
        image: Option<PathBuf>,
        flags: Vec<String>,
    }
}
implements! { mount::table::Mount: Debug + PartialEq + AutoTraits }
const _: fn(&mount::table::Mount, &volume::VolumeId) -> bool = mount::table::Mount::reaches;
const _: fn(&mount::table::Mount, &volume::VolumeId) -> bool =
    mount::table::Mount::is_filesystem_of;
const _: fn(&mount::table::Mount, &volume::VolumeId, &str) -> bool = mount::table::Mount::binds;
const _: fn(&mount::table::Mount, &volume::VolumeId, &[u64]) -> bool = mount::table::Mount::may_be;

const _: fn() -> io::Result<Vec<mount::table::Mount>> = mount::table::read;
const _: for<'a> fn(&'a [mount::table::Mount], &Path) -> Option<&'a mount::table::Mount> =
    mount::table::at;

implements! { mount::Options: Clone + Copy + Debug + Default + PartialEq + AutoTraits }
const _: fn(&[String], bool) -> Result<mount::Options, mount::Unsupported> = mount::Options::parse;

implements! { mount::Unsupported: Debug + PartialEq + std::error::Error + Display + AutoTraits }

enumeration! {
    mount::Error {
        Outside(PathBuf, PathBuf),
        NoParent(PathBuf),
        Occupied(PathBuf),
        DifferentOptions(PathBuf),
        InUse(PathBuf),
        ReadOnlyPool,
        Io { action: &'static str, path: PathBuf, cause: io::Error },
    }
}
implements! { mount::Error: Debug + std::error::Error + Display + Send + Sync + Unpin }
implements! { tonic::Status: From<mount::Error> }

enumeration! {
    mount::Source<'a> {
        Directory(BorrowedFd<'a>),
        Filesystem(&'a device::Loop),
        Device(&'a device::Loop, volume::Ownership),
    }
}
implements! { mount::Source<'a>: Clone + Copy + AutoTraits }

implements! { mount::Target: AutoTraits }
const _: fn(&Path, &Path) -> Result<mount::Target, mount::Error> = mount::Target::resolve;
const _: fn(&mount::Target) -> Result<Option<mount::table::Mount>, mount::Error> =
    mount::Target::mount;
const _: fn(&mount::Target, (u64, u64)) -> bool = mount::Target::shows;
const _: fn(&mount::Target) -> Option<u64> = mount::Target::device;
const _: fn(&mount::Target) -> Result<StatVfs, mount::Error> = mount::Target::space;
const _: fn(
    &mount::Target,
    &volume::VolumeId,
    mount::Source<'_>,
    mount::Options,
    bool,
) -> Result<(), mount::Error> = mount::Target::publish;
const _: fn(&mount::Target, &volume::VolumeId) -> Result<(), mount::Error> =
    mount::Target::unpublish;
const _: fn(&mount::Target, &volume::VolumeId, &[u64]) -> Result<(), mount::Error> =
    mount::Target::unpublish_from;

const _: fn(&volume::VolumeId) -> io::Result<()> = mount::release_devices;
