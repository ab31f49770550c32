//! Serving on a Unix socket that is private to root, and gone once serving stops.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{service::Routes, transport::Server};

const CHECK_EVERY: Duration = Duration::from_secs(2);

pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Fails once someone has removed the socket.
    pub async fn removed(&self) -> Result<()> {
        while self.is_ours() {
            tokio::time::sleep(CHECK_EVERY).await;
        }
        bail!("the socket {} was removed", self.path.display())
    }

    fn is_ours(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A successor may already have put its own socket here.
        if self.is_ours()
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

pub fn listen(path: PathBuf) -> Result<(UnixListener, SocketFile)> {
    let bind = || -> io::Result<_> {
        path.parent().map(fs::create_dir_all).transpose()?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok((listener, fs::symlink_metadata(&path)?.ino()))
    };
    let (listener, inode) =
        bind().with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok((listener, SocketFile { path, inode }))
}

/// Listens at once. The future answers requests, and fails if someone removes the socket.
pub fn serve(path: PathBuf, routes: Routes) -> Result<impl Future<Output = Result<()>>> {
    let (listener, file) = listen(path)?;
    Ok(async move {
        tokio::select! {
            served = Server::builder().serve_with_incoming(routes, UnixListenerStream::new(listener)) => Ok(served?),
            removed = file.removed() => removed,
        }
    })
}
