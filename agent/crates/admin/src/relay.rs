//! `croft admin`: passes one request to the running agent, and its answer back.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
};

use anyhow::{Context, Result};
use croft_model::config::Config;

use crate::socket_path;

/// Sends a request to the agent on this node, and prints its response.
pub fn relay(config: &Config, request: &str) -> Result<()> {
    let mut stream = send_request(config, request)?;
    io::copy(&mut stream, &mut io::stdout()).context("cannot pass the answer on")?;
    Ok(())
}

/// Like [`relay`], and also passes standard input on. It runs until that ends, which is the only
/// sign that `pods/exec` gives of a caller that has gone.
pub fn relay_with_input(config: &Config, request: &str) -> Result<()> {
    let mut stream = send_request(config, request)?;
    let mut answer = stream.try_clone()?;
    // `io::stdout` would hold back what follows the last newline.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    thread::spawn(move || io::copy(&mut answer, &mut stdout));

    // If the agent stops reading, the caller must still get to read why.
    if io::copy(&mut io::stdin(), &mut stream).is_err() {
        io::copy(&mut io::stdin(), &mut io::sink())?;
    }
    Ok(())
}

fn send_request(config: &Config, request: &str) -> Result<UnixStream> {
    let path = socket_path(config);
    let mut stream = UnixStream::connect(&path)
        .with_context(|| format!("the agent is not listening on {}", path.display()))?;
    writeln!(stream, "{}", request.replace('\n', " ")).context("cannot send the request")?;
    Ok(stream)
}
