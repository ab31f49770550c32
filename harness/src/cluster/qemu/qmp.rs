//! Just enough of QEMU's control protocol to plug disks in and out.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

pub async fn call(socket: &Path, command: &str, arguments: Value) -> Result<()> {
    let (reader, mut writer) = UnixStream::connect(socket)
        .await
        .context("the machine is off")?
        .into_split();
    let mut lines = BufReader::new(reader).lines();
    for request in [
        json!({ "execute": "qmp_capabilities" }),
        json!({ "execute": command, "arguments": arguments }),
    ] {
        writer.write_all(format!("{request}\n").as_bytes()).await?;
        // The greeting and events come in between.
        loop {
            let reply: Value =
                serde_json::from_str(&lines.next_line().await?.context("QEMU hung up")?)?;
            if let Some(error) = reply["error"]["desc"].as_str() {
                bail!("QEMU refused {command}: {error}");
            }
            if reply.get("return").is_some() {
                break;
            }
        }
    }
    Ok(())
}
