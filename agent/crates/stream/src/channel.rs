//! Encodes messages, and reads them back with a bound on their size.
//!
//! A message is its length, in four bytes with the lowest first, and then its postcard encoding.

use std::{
    io::{self, BufReader, ErrorKind, Read, Write},
    mem,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Checksum, Frame, MAX_DATA_BYTES, Reply};

/// The size of the largest message. Only a file's extended attributes can come near it.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// How much is gathered before a write, and asked for by a read.
const BUFFER_BYTES: usize = 64 << 10;

/// Anything that carries bytes both ways.
pub trait Connection: Read + Write {}
impl<T: Read + Write> Connection for T {}

/// One end of a stream.
pub struct Channel<'a> {
    connection: BufReader<Box<dyn Connection + 'a>>,
    unsent: Vec<u8>,
    received: Vec<u8>,
    /// How many questions were sent whose [`Reply::Ok`] has not been read.
    unanswered_pings: u32,
    bytes_sent: u64,
}

impl<'a> Channel<'a> {
    /// Returns a channel on which questions can be asked.
    pub fn new(connection: impl Connection + 'a) -> Self {
        Self {
            connection: BufReader::with_capacity(BUFFER_BYTES, Box::new(connection)),
            unsent: Vec::new(),
            received: Vec::new(),
            unanswered_pings: 0,
            bytes_sent: 0,
        }
    }

    /// Returns a channel that only receives. Its replies are dropped.
    pub fn reading(reader: impl Read + 'a) -> Self {
        Self::new(Pair(reader, io::sink()))
    }

    /// Returns a channel that only sends.
    pub fn writing(writer: impl Write + 'a) -> Self {
        Self::new(Pair(io::empty(), writer))
    }

    /// Returns how many bytes have been handed to the connection.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Queues a message.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let encoded = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let length = u32::try_from(encoded.len()).ok();
        let Some(length) = length.filter(|_| encoded.len() <= MAX_MESSAGE_BYTES) else {
            return Err(io::Error::other(
                "its attributes take over 1 MiB, which is the limit",
            ));
        };
        self.write(&length.to_le_bytes())?;
        self.write(&encoded)
    }

    /// Queues data for the open file.
    pub fn send_data(&mut self, mut offset: u64, data: &[u8]) -> io::Result<()> {
        for chunk in data.chunks(MAX_DATA_BYTES) {
            let length = chunk.len() as u64;
            let checksum = Checksum::of(chunk);
            self.send(&Frame::Data {
                offset,
                length,
                checksum,
            })?;
            self.write(chunk)?;
            offset += length;
        }
        Ok(())
    }

    /// Sends all that is queued.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_unsent()?;
        self.connection.get_mut().flush()
    }

    /// Waits for a message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut length = [0; 4];
        read_exact(&mut self.connection, &mut length)?;
        let length = u32::from_le_bytes(length).into();
        let encoded = self.read_bytes(length, MAX_MESSAGE_BYTES)?;
        match postcard::take_from_bytes(encoded) {
            Ok((message, [])) => Ok(message),
            _ => Err(malformed("a message cannot be decoded")),
        }
    }

    /// Reads the bytes that follow a [`Frame::Data`]. The caller checks their checksum.
    pub fn receive_data(&mut self, length: u64) -> io::Result<&[u8]> {
        self.read_bytes(length, MAX_DATA_BYTES)
    }

    /// Sends a reply at once.
    pub fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.send(reply)?;
        self.flush()
    }

    /// Tells the sender why the receiver has stopped, and reads on until the sender has hung up.
    /// Closing a socket with unread data would reset it, and the reason would be lost.
    pub fn refuse(&mut self, reason: String) {
        /// Far more than a sender sends between two pings.
        const MAX_DISCARDED_BYTES: u64 = 256 << 20;

        if self.reply(&Reply::Failed(reason)).is_ok() {
            let mut rest = (&mut self.connection).take(MAX_DISCARDED_BYTES);
            io::copy(&mut rest, &mut io::sink()).ok();
        }
    }

    /// Sends a question at once. Its reply must be read with [`Self::answer`].
    pub fn pose(&mut self, question: &impl Serialize) -> io::Result<()> {
        self.send(question)?;
        self.flush()
    }

    /// Waits for the reply to the last question. A receiver's failure becomes an error.
    pub fn answer(&mut self) -> io::Result<Reply> {
        self.read_pings()?;
        self.read_reply()
    }

    /// Asks a question, and waits for its reply.
    pub fn ask(&mut self, question: &impl Serialize) -> io::Result<Reply> {
        self.pose(question)?;
        self.answer()
    }

    /// Fails if the receiver had failed by the previous call. Not waiting for this one keeps the
    /// connection busy.
    pub fn ping(&mut self) -> io::Result<()> {
        self.pose(&Frame::Ping)?;
        self.read_pings()?;
        self.unanswered_pings += 1;
        Ok(())
    }

    fn read_pings(&mut self) -> io::Result<()> {
        for _ in 0..mem::take(&mut self.unanswered_pings) {
            if self.read_reply()? != Reply::Ok {
                return Err(Reply::unexpected());
            }
        }
        Ok(())
    }

    fn read_reply(&mut self) -> io::Result<Reply> {
        match self.receive()? {
            Reply::Failed(reason) => Err(io::Error::other(format!("the receiver says: {reason}"))),
            reply => Ok(reply),
        }
    }

    fn read_bytes(&mut self, length: u64, limit: usize) -> io::Result<&[u8]> {
        let length = usize::try_from(length)
            .ok()
            .filter(|length| *length <= limit);
        let length = length.ok_or_else(|| malformed("a message is too long"))?;
        if self.received.len() < length {
            self.received.resize(length, 0);
        }
        let bytes = &mut self.received[..length];
        read_exact(&mut self.connection, bytes)?;
        Ok(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes_sent += bytes.len() as u64;
        if self.unsent.len() + bytes.len() > BUFFER_BYTES {
            self.write_unsent()?;
        }
        if bytes.len() > BUFFER_BYTES {
            return self.connection.get_mut().write_all(bytes);
        }
        self.unsent.extend_from_slice(bytes);
        Ok(())
    }

    fn write_unsent(&mut self) -> io::Result<()> {
        let written = self.connection.get_mut().write_all(&self.unsent);
        self.unsent.clear();
        written
    }
}

fn read_exact(reader: &mut impl Read, bytes: &mut [u8]) -> io::Result<()> {
    reader
        .read_exact(bytes)
        .map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the other end has hung up"),
            _ => error,
        })
}

fn malformed(problem: &str) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("the stream is malformed: {problem}"),
    )
}

/// A reader and a writer, as one connection.
struct Pair<R, W>(R, W);

impl<R: Read, W> Read for Pair<R, W> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl<R, W: Write> Write for Pair<R, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn a_message_past_the_limit_is_refused_before_it_is_read() {
        let length = u32::try_from(MAX_MESSAGE_BYTES + 1).unwrap().to_le_bytes();
        let endless = length.chain(io::repeat(0));
        let error = Channel::reading(endless).receive::<Frame>().unwrap_err();
        assert!(error.to_string().contains("too long"), "{error}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn data_arrives_in_order_with_its_checksums(length in 0..3 * MAX_DATA_BYTES, start: u32) {
            let data = vec![length.to_le_bytes()[0]; length];
            let mut wire = Vec::new();
            let mut sender = Channel::writing(&mut wire);
            sender.send_data(start.into(), &data).unwrap();
            sender.pose(&Frame::Close).unwrap();
            drop(sender);

            let mut receiver = Channel::reading(&wire[..]);
            let mut received = Vec::new();
            while let Frame::Data { offset, length, checksum } = receiver.receive().unwrap() {
                prop_assert_eq!(offset, u64::from(start) + received.len() as u64);
                let chunk = receiver.receive_data(length).unwrap();
                prop_assert_eq!(Checksum::of(chunk), checksum);
                received.extend_from_slice(chunk);
            }
            prop_assert!(received == data);
        }

        #[test]
        fn any_bytes_are_an_error_or_a_frame_that_encodes_again(kind in 0..22_u8, rest in vec(0..6_u8, 0..24)) {
            let length = u32::try_from(rest.len() + 1).unwrap().to_le_bytes();
            let wire = [&length[..], &[kind], &rest].concat();
            if let Ok(frame) = Channel::reading(&wire[..]).receive::<Frame>() {
                let encoded = postcard::to_stdvec(&frame).unwrap();
                prop_assert_eq!(postcard::from_bytes::<Frame>(&encoded).unwrap(), frame);
            }
        }
    }
}
