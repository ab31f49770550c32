//! Packs a folder as a one-layer container image, with no registry and no container engine.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tar::{Builder, Header, HeaderMode};

use crate::digest::hex;

/// Writes the archive that `docker load`, `ctr images import` and `kind load image-archive` all read.
pub fn pack(root: &Path, reference: &str, entrypoint: &[&str], archive: &Path) -> Result<()> {
    let mut layer = Builder::new(Vec::new());
    layer.follow_symlinks(false);
    layer.sparse(false);
    layer.mode(HeaderMode::Complete);
    layer.append_dir_all("", root)?;
    let layer = layer.into_inner()?;

    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": { "Entrypoint": entrypoint, "Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", hex(digest(&SHA256, &layer)))] },
    });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": [reference], "Layers": ["layer.tar"] }]);
    let (config, manifest) = (config.to_string(), manifest.to_string());
    let files = [
        ("layer.tar", &layer[..]),
        ("config.json", config.as_bytes()),
        ("manifest.json", manifest.as_bytes()),
    ];
    write_tar(File::create(archive)?, &files)?;
    Ok(fs::remove_dir_all(root)?)
}

/// Writes files into a tar archive, readable by their owner alone.
pub fn write_tar(out: impl Write, files: &[(&str, &[u8])]) -> Result<()> {
    let mut archive = Builder::new(out);
    for (name, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        archive.append_data(&mut header, name, *content)?;
    }
    Ok(archive.finish()?)
}
