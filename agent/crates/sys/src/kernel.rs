//! The system calls that neither nix nor rustix wraps. All of the agent's `unsafe` code is in this
//! module and its children.
//!
//! Every function takes its descriptors as `BorrowedFd`, so they stay open until the call returns.
#![allow(unsafe_code)]

mod block_device;
mod extents;
mod fsxattr;
mod heap;
mod loop_device;
mod mount;
mod quota;
mod writeback;
mod xfs;

use std::io;

use nix::libc::c_long;

pub use self::{
    block_device::discard,
    fsxattr::{extent_count, file_project, project, set_project},
    heap::share_heap,
    quota::{Quota, Quotas, next_project, quota, quotas, set_limit},
    xfs::{grow_xfs, set_xfs_label, write_xfs_superblock, xfs_has_reflinks, xfs_size, xfs_uuid},
};
pub(crate) use self::{
    extents::{Placement, clone_range, next_shared_range, placements, replace_equal_blocks},
    fsxattr::{Inherited, inherited, set_cow_extent_size, set_inherited},
    loop_device::{
        LoopBacking, attach_loop, find_free_loop, loop_backing, refresh_loop_size,
        set_loop_autoclear,
    },
    mount::configure_mount,
    writeback::{finish_writeback, start_writeback},
};

/// Turns the return value of a raw system call into a result. Call it before anything else can
/// overwrite `errno`.
fn syscall_result(returned: c_long) -> io::Result<()> {
    if returned < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
