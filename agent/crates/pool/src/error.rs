//! Turning the failure of a system call into a [`Fault`].

use std::io;

pub use croft_model::pool_error::{Error, Fault, describe};
use rustix::io::Errno;

/// Names the step that a system call was part of.
pub(super) fn failed<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Fault {
    |cause| {
        let cause = cause.into();
        match Errno::from_io_error(&cause) {
            Some(Errno::IO) => Fault::Failed(action.into(), cause),
            _ => Fault::Io {
                action: action.into(),
                cause,
            },
        }
    }
}
