//! A minimal client for the QEMU Machine Protocol (QMP), enough to attach and detach disks.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

/// Runs one command on a new connection, and waits for QEMU's reply.
pub async fn execute(socket: &Path, command: &str, arguments: Value) -> Result<()> {
    let stream = UnixStream::connect(socket)
        .await
        .context("the machine is off")?;
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();

    // QEMU accepts no other command on a connection until the capabilities are negotiated.
    let requests = [
        json!({ "execute": "qmp_capabilities" }),
        json!({ "execute": command, "arguments": arguments }),
    ];
    for request in requests {
        writer.write_all(format!("{request}\n").as_bytes()).await?;

        // Skip QEMU's greeting and any events that come before the reply.
        loop {
            let line = lines.next_line().await?.context("QEMU hung up")?;
            let message: Value = serde_json::from_str(&line)?;
            if let Some(error) = message["error"]["desc"].as_str() {
                bail!("QEMU refused {command}: {error}");
            }
            if message.get("return").is_some() {
                break;
            }
        }
    }
    Ok(())
}
