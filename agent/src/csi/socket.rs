//! Serves on a Unix socket that only root can open, and removes the socket when serving stops.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{service::Routes, transport::Server};

const REMOVAL_CHECK_PERIOD: Duration = Duration::from_secs(2);

/// The file of a listening socket. Dropping this value removes the file.
pub struct SocketFile {
    path: PathBuf,
    /// Tells this socket from a later one at the same path.
    inode: u64,
}

impl SocketFile {
    /// Waits until someone has removed or replaced the socket, and then fails.
    pub async fn removed(&self) -> Result<()> {
        while self.is_in_place() {
            tokio::time::sleep(REMOVAL_CHECK_PERIOD).await;
        }
        bail!("the socket {} was removed", self.path.display())
    }

    fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // The next agent may already have put its own socket at this path.
        if self.is_in_place()
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Listens on `path`, in place of any socket that is already there.
pub fn listen(path: PathBuf) -> Result<(UnixListener, SocketFile)> {
    bind(&path).with_context(|| format!("cannot listen on {}", path.display()))
}

fn bind(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error);
    }

    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let file = SocketFile {
        path: path.into(),
        inode: fs::symlink_metadata(path)?.ino(),
    };
    Ok((listener, file))
}

/// Listens at once. The future answers gRPC requests, and fails if someone removes the socket.
pub fn serve(path: PathBuf, routes: Routes) -> Result<impl Future<Output = Result<()>>> {
    let (listener, file) = listen(path)?;
    Ok(async move {
        let connections = UnixListenerStream::new(listener);
        tokio::select! {
            served = Server::builder().serve_with_incoming(routes, connections) => Ok(served?),
            removed = file.removed() => removed,
        }
    })
}
