//! Changes the flags of a mount, with `mount_setattr(2)`.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use linux_raw_sys::general::{__NR_mount_setattr, AT_EMPTY_PATH, MS_PRIVATE, mount_attr};
use nix::libc::{self, c_long};

use super::syscall_result;

/// Sets and clears `MOUNT_ATTR_*` flags of a detached mount. Also makes the mount private, so that
/// no mounts propagate between it and its source.
pub fn configure_mount(mount: BorrowedFd, set: u32, clear: u32) -> io::Result<()> {
    let attributes = mount_attr {
        attr_set: set.into(),
        attr_clr: clear.into(),
        propagation: MS_PRIVATE.into(),
        userns_fd: 0,
    };
    // SAFETY: the kernel only reads the empty C string, which is static, and as many bytes of
    // `attributes` as it has. That outlives the call.
    let returned = unsafe {
        libc::syscall(
            c_long::from(__NR_mount_setattr),
            mount.as_raw_fd(),
            c"".as_ptr(),
            AT_EMPTY_PATH,
            &raw const attributes,
            size_of::<mount_attr>(),
        )
    };
    syscall_result(returned)
}
