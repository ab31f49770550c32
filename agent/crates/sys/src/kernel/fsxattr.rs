//! Reads and sets the attributes in a file's `struct fsxattr`: its quota project, and what XFS
//! says about its extents.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use croft_model::volume::ProjectId;
use linux_raw_sys::general::{FS_XFLAG_COWEXTSIZE, FS_XFLAG_PROJINHERIT, fsxattr};
use serde::{Deserialize, Serialize};

nix::ioctl_read!(fs_ioc_fsgetxattr, b'X', 31, fsxattr);
nix::ioctl_write_ptr!(fs_ioc_fssetxattr, b'X', 32, fsxattr);

/// Returns a file's project, and whether it is a directory whose new files inherit that project.
pub fn file_project(file: BorrowedFd) -> io::Result<(ProjectId, bool)> {
    let attributes = read_attributes(file)?;
    let inherits = attributes.fsx_xflags & FS_XFLAG_PROJINHERIT != 0;
    Ok((ProjectId(attributes.fsx_projid), inherits))
}

/// Returns the project that new files in a directory inherit, if any.
pub fn project(directory: BorrowedFd) -> io::Result<Option<ProjectId>> {
    let (project, inherits) = file_project(directory)?;
    Ok(inherits.then_some(project))
}

/// Puts a file into a project. For a directory, files that are created in it later inherit that.
pub fn set_project(file: BorrowedFd, project: ProjectId, is_directory: bool) -> io::Result<()> {
    let mut attributes = read_attributes(file)?;
    attributes.fsx_projid = project.0;
    if is_directory {
        attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
    }
    write_attributes(file, attributes)
}

/// Sets how much space XFS reserves when a shared block of the file is overwritten. Returns true if
/// that was different, in which case the file's `ctime` has changed.
pub fn set_cow_extent_size(file: BorrowedFd, bytes: u32) -> io::Result<bool> {
    let mut attributes = read_attributes(file)?;
    if attributes.fsx_cowextsize == bytes {
        return Ok(false);
    }

    attributes.fsx_cowextsize = bytes;
    attributes.fsx_xflags |= FS_XFLAG_COWEXTSIZE;
    write_attributes(file, attributes)?;
    Ok(true)
}

/// Returns the number of extents of a file on XFS.
pub fn extent_count(file: BorrowedFd) -> io::Result<u32> {
    Ok(read_attributes(file)?.fsx_nextents)
}

/// What a directory passes on to the files that are created in it. The fields' names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    flags: u32,
    project: u32,
    extent_size: u32,
    cow_extent_size: u32,
}

/// Returns what a directory passes on to its new files.
pub fn inherited(directory: BorrowedFd) -> io::Result<Inherited> {
    let attributes = read_attributes(directory)?;
    Ok(Inherited {
        flags: attributes.fsx_xflags,
        project: attributes.fsx_projid,
        extent_size: attributes.fsx_extsize,
        cow_extent_size: attributes.fsx_cowextsize,
    })
}

/// Sets what a directory passes on to its new files.
pub fn set_inherited(directory: BorrowedFd, inherited: Inherited) -> io::Result<()> {
    let mut attributes = read_attributes(directory)?;
    attributes.fsx_xflags = inherited.flags;
    attributes.fsx_projid = inherited.project;
    attributes.fsx_extsize = inherited.extent_size;
    attributes.fsx_cowextsize = inherited.cow_extent_size;
    write_attributes(directory, attributes)
}

fn read_attributes(file: BorrowedFd) -> io::Result<fsxattr> {
    let mut attributes = fsxattr {
        fsx_xflags: 0,
        fsx_extsize: 0,
        fsx_nextents: 0,
        fsx_projid: 0,
        fsx_cowextsize: 0,
        fsx_pad: [0; 8],
    };
    // SAFETY: the request number encodes the size of `fsxattr`, so the kernel writes only into
    // `attributes`, which holds only integers.
    unsafe { fs_ioc_fsgetxattr(file.as_raw_fd(), &raw mut attributes) }?;
    Ok(attributes)
}

fn write_attributes(file: BorrowedFd, attributes: fsxattr) -> io::Result<()> {
    // SAFETY: the request number encodes the size of `fsxattr`, so the kernel reads only
    // `attributes`, which outlives the call.
    unsafe { fs_ioc_fssetxattr(file.as_raw_fd(), &raw const attributes) }?;
    Ok(())
}
