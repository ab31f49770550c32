//! Keeps a copy of a directory tree up to date, over a stream of `croft-stream`.
//!
//! Each pass makes the copy equal to what the sender reads, whatever the copy held before. The
//! receiver reads all new data back from its disk, checks it against the sender's checksums, and
//! makes it durable. The final pass needs a source that stands still. It ends with a comparison of
//! every entry's attributes on both sides.
//!
//! A pass sends only what differs, and finds that in the cheapest way that it can:
//!
//! | What the [`Baseline`] has | How | What is read |
//! |---|---|---|
//! | The time of the last pass | Skips each file whose `ctime` is older | Nothing |
//! | Reflinks of what the last pass sent | Compares the addresses of the blocks | The changes |
//! | Nothing, as after an interruption | Compares the checksums of the blocks | Both files |

mod attributes;
mod baseline;
mod buffer;
mod receive;
mod send;
mod shadow;
mod summary;
#[cfg(test)]
mod tests;

use std::{io, os::unix::net::UnixStream, sync::atomic::AtomicU64, thread};

use croft_model::quantity::Bytes;
use croft_stream::{Channel, Paced, Reply};

pub use self::{
    baseline::Baseline,
    receive::{Budget, Origin, receive},
    send::{Pass, send},
    shadow::{SEGMENT_BYTES, Shadow},
};
use crate::dir::Dir;

/// Makes one pass from `source` to `target`, both on this node.
pub fn local(
    source: &Dir,
    target: &Dir,
    baseline: &mut Baseline,
    pass: Pass,
    budget: Budget,
    bandwidth: Option<Bytes>,
    done: &AtomicU64,
) -> io::Result<()> {
    let (sending, receiving) = UnixStream::pair()?;
    let sending = Paced::new(sending, bandwidth);
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(source, &mut Channel::new(sending), baseline, pass, done));

        let mut channel = Channel::new(receiving);
        let received = receive(
            target,
            &mut channel,
            Origin::Tree,
            budget,
            &AtomicU64::new(0),
        );
        if let Err(error) = &received {
            channel.refuse(error.to_string());
        }
        drop(channel);

        let sent = sender
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match received {
            // The sender has hung up, and knows why.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => sent,
            received => received.and(sent),
        }
    })
}

/// Fails unless the reply is a plain acknowledgement.
pub fn require_ok(reply: Reply) -> io::Result<()> {
    match reply {
        Reply::Ok => Ok(()),
        _ => Err(Reply::unexpected()),
    }
}
