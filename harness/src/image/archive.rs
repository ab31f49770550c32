//! Packs a directory as a container image of one layer, with no registry and no container engine.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tar::{Builder, Header, HeaderMode};

use crate::digest::hex;

/// Packs `root` into the image file `archive`, and then removes `root`. The format is one that
/// `docker load`, `ctr images import` and `kind load image-archive` all read.
pub fn pack(root: &Path, reference: &str, entrypoint: &[&str], archive: &Path) -> Result<()> {
    let layer = build_layer(root)?;
    let diff_id = format!("sha256:{}", hex(digest(&SHA256, &layer)));

    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": { "Entrypoint": entrypoint, "Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [diff_id] },
    });
    let manifest = json!([{
        "Config": "config.json",
        "RepoTags": [reference],
        "Layers": ["layer.tar"],
    }]);
    let files = [
        ("layer.tar", layer),
        ("config.json", config.to_string().into_bytes()),
        ("manifest.json", manifest.to_string().into_bytes()),
    ];
    write_tar(File::create(archive)?, &files)?;

    fs::remove_dir_all(root)?;
    Ok(())
}

/// Returns a tar archive of a directory that keeps its symlinks, owners and modes.
fn build_layer(root: &Path) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    layer.follow_symlinks(false);
    layer.sparse(false);
    layer.mode(HeaderMode::Complete);
    layer.append_dir_all("", root)?;
    Ok(layer.into_inner()?)
}

/// Writes files, each a name and a content, as a tar archive. Root owns the files, and no one else
/// may read them.
pub fn write_tar(writer: impl Write, files: &[(&str, Vec<u8>)]) -> Result<()> {
    let mut archive = Builder::new(writer);
    for (name, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        archive.append_data(&mut header, name, content.as_slice())?;
    }
    archive.finish()?;
    Ok(())
}
