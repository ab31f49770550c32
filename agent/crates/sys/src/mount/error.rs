//! The errors of mounting and unmounting a volume.

use std::{io, path::PathBuf};

/// Why a volume could not be published or unpublished.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The target path is not inside the kubelet directory, or has a link or `..` in it. Holds the
    /// target path and the kubelet directory.
    #[error(
        "{0} is not a plain path inside the kubelet directory {1}; check the setting kubeletDir"
    )]
    Outside(PathBuf, PathBuf),
    /// The parent directory of this target path does not exist.
    #[error("the parent of {0} does not exist")]
    NoParent(PathBuf),
    /// Something else is mounted at this target path.
    #[error("something other than this volume is mounted at {0}")]
    Occupied(PathBuf),
    /// The volume is mounted at this target path, but not with the options that were asked for.
    #[error("the volume is already mounted at {0} with different options")]
    DifferentOptions(PathBuf),
    /// The volume may have only one user, and is mounted at this other path.
    #[error("the volume allows a single user, and is already mounted at {0}")]
    InUse(PathBuf),
    /// A writable mount was asked for, but the pool's filesystem is read-only.
    #[error("the pool's filesystem is read-only, so the volume cannot be mounted for writing")]
    ReadOnlyPool,
    /// A system call failed, while trying to do `action` to the target `path`.
    #[error("cannot {action} {path}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

#[cfg(feature = "tonic")]
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        use Error::{DifferentOptions, InUse, Io, NoParent, Occupied, Outside, ReadOnlyPool};
        use tonic::Code;

        let code = match error {
            Outside(..) => Code::InvalidArgument,
            Occupied(_) | DifferentOptions(_) => Code::AlreadyExists,
            NoParent(_) | InUse(_) | ReadOnlyPool => Code::FailedPrecondition,
            Io { .. } => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
