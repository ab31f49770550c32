//! Carries out a sender's frames in a directory that is out of every pod's reach.
//!
//! The sender is not trusted. Each frame acts on one name in an open directory, no link is ever
//! followed, and nothing but a regular file is ever opened.

mod budget;
mod file;
mod links;
mod read_back;

use std::{
    ffi::CStr,
    io,
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering},
};

use croft_model::volume::Amount;
use croft_stream::{Attributes, Channel, Frame, Name, Reply, Special, Time};
use rustix::{
    fs::{self, AtFlags, FileType, Mode},
    io::Errno,
};

pub use self::budget::Budget;
use self::{file::OpenFile, links::Links, read_back::ReadBack};
use super::{
    attributes::{self, Made},
    summary::Survey,
};
use crate::{
    copy::{
        entry::Entry,
        is_out_of_space,
        live::file::remove,
        walk::{at_path, require_shallow},
    },
    crash::LaterPoint,
    dir::Dir,
};

/// The most names in one reply.
const LISTED_NAMES: usize = 1024;

/// What the frames were made from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Origin {
    /// A tree, whose entries replace those of any other type.
    Tree,
    /// An archive. An entry that would replace a directory's content is an error in that.
    Archive,
}

/// A directory that the receiver is inside of.
struct Level {
    /// `None` for the root.
    name: Option<Name>,
    /// The times to put back, since each change to its entries sets them.
    accessed: Time,
    modified: Time,
    /// Where listing it resumes.
    offset: i64,
}

struct Receiver<'a> {
    root: &'a Dir,
    /// The last of `levels`.
    current: Dir,
    levels: Vec<Level>,
    file: Option<OpenFile>,
    links: Links<'a>,
    read_back: ReadBack,
    origin: Origin,
    budget: Budget<'a>,
}

/// Receives one pass, which is verified and durable on return. If the sender has compared the two
/// trees, returns what the copy takes up. `done` counts the bytes written.
pub fn receive(
    root: &Dir,
    channel: &mut Channel,
    origin: Origin,
    budget: Budget,
    done: &AtomicU64,
) -> io::Result<Option<Amount>> {
    let mut receiver = Receiver {
        root,
        current: root.child(".")?,
        levels: vec![Level::of(root, None)?],
        file: None,
        links: Links::new(root),
        read_back: ReadBack::start()?,
        origin,
        budget,
    };
    loop {
        let frame = channel.receive()?;
        let data = match frame {
            Frame::End { wants_summary } => return receiver.finish(channel, wants_summary),
            Frame::Failed(reason) => {
                return Err(io::Error::other(format!("the sender says: {reason}")));
            }
            Frame::Data { length, .. } => channel.receive_data(length)?,
            _ => &[],
        };
        done.fetch_add(data.len() as u64, Ordering::Relaxed);

        let mut outcome = receiver.apply(&frame, data);
        if outcome.as_ref().is_err_and(is_out_of_space)
            && receiver
                .budget
                .make_room
                .take()
                .is_some_and(|make_room| make_room())
        {
            outcome = receiver.apply(&frame, data);
        }
        if let Some(reply) = outcome.map_err(|error| receiver.with_path(&frame, error))? {
            channel.reply(&reply)?;
        }
    }
}

impl Level {
    fn of(directory: &Dir, name: Option<Name>) -> io::Result<Self> {
        let stat = Entry::at(directory, c".")?.stat;
        Ok(Self {
            name,
            accessed: attributes::time_of(stat.stx_atime),
            modified: attributes::time_of(stat.stx_mtime),
            offset: 0,
        })
    }

    fn restore_times(&self, directory: &Dir) -> io::Result<()> {
        attributes::set_times(
            Made::Open(directory.as_fd()),
            self.accessed,
            Some(self.modified),
        )
    }
}

impl Receiver<'_> {
    /// Carries out one frame. After a failure, the same frame can be tried again.
    fn apply(&mut self, frame: &Frame, data: &[u8]) -> io::Result<Option<Reply>> {
        let Some(file) = &mut self.file else {
            return match frame {
                Frame::Ping => Ok(Some(Reply::Ok)),
                Frame::List => self.list().map(Some),
                _ => self.apply_in_directory(frame).map(|()| None),
            };
        };
        match *frame {
            Frame::Ping => return Ok(Some(Reply::Ok)),
            Frame::Checksums { offset, length } => {
                return Ok(Some(Reply::Checksums(file.checksums(offset, length)?)));
            }
            Frame::Extent { .. } => {}
            Frame::Data {
                offset, checksum, ..
            } => {
                self.budget.spend(data.len() as u64, 0)?;
                self.read_back.add(file.write(offset, data, checksum)?)?;
                LaterPoint::ReceiveBegun.reach();
            }
            Frame::Hole { offset, length } => file.punch(offset, length)?,
            Frame::Close => {
                file.set_attributes()?;
                self.file = None;
            }
            _ => return Err(out_of_order()),
        }
        Ok(None)
    }

    fn apply_in_directory(&mut self, frame: &Frame) -> io::Result<()> {
        self.budget.spend_on_metadata(frame)?;
        match frame {
            Frame::Root(attributes) if self.levels.len() == 1 => {
                attributes::apply(Made::Open(self.root.as_fd()), attributes)?;
                self.levels[0] = Level::of(self.root, None)?;
            }
            Frame::Enter { name, attributes } => self.enter(name, attributes.as_ref())?,
            Frame::Leave if self.levels.len() > 1 => {
                self.level().restore_times(&self.current)?;
                // No pod can move a directory of the copy.
                self.current = self.current.child("..")?;
                self.levels.pop();
            }
            Frame::Remove { name } => remove(&self.current, name.as_c_str())?,
            Frame::File {
                name,
                length,
                attributes,
                base,
            } => {
                let file = match file::reopen(&self.current, name, *base, &mut self.read_back)? {
                    Some(file) => file,
                    None => self.create(name, file::create)?,
                };
                self.file = Some(OpenFile::new(file, name, *length, attributes)?);
            }
            Frame::Symlink {
                name,
                target,
                attributes,
            } => {
                self.create(name, |parent, name| {
                    Ok(fs::symlinkat(target, parent, name)?)
                })?;
                attributes::apply(Made::Symlink(&self.current, name.as_c_str()), attributes)?;
            }
            Frame::Special {
                name,
                kind,
                attributes,
            } => {
                self.create(name, |parent, name| make_special(parent, name, *kind))?;
                attributes::apply(Made::Special(&self.current, name.as_c_str()), attributes)?;
            }
            Frame::Touch { name, accessed } => {
                attributes::set_times(
                    Made::Special(&self.current, name.as_c_str()),
                    *accessed,
                    None,
                )?;
            }
            Frame::Remember { name, key } => self.links.remember(&self.current, name, *key)?,
            Frame::Link { name, key } => self.link(name, &self.links.by_key(*key)?)?,
            Frame::LinkToPath { name, path } => self.link(name, &self.links.by_path(path)?)?,
            _ => return Err(out_of_order()),
        }
        Ok(())
    }

    fn enter(&mut self, name: &Name, attributes: Option<&Attributes>) -> io::Result<()> {
        require_shallow(self.levels.len())?;
        let existing = self.current.child(name.as_c_str());
        let directory = match existing.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::NOTDIR | Errno::LOOP) if attributes.is_none() => {
                return Err(io::Error::other(
                    "it is a link or a file, and nothing is written through one",
                ));
            }
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                self.create(name, make_directory)?
            }
            _ => existing?,
        };
        if let Some(attributes) = attributes {
            attributes::apply(Made::Open(directory.as_fd()), attributes)?;
        }
        self.levels.push(Level::of(&directory, Some(name.clone()))?);
        self.current = directory;
        Ok(())
    }

    fn list(&mut self) -> io::Result<Reply> {
        let level = self.levels.last_mut().expect("the root is never left");
        let mut names = Vec::new();
        for listed in self.current.entries_from(level.offset)?.take(LISTED_NAMES) {
            let (name, next_offset) = listed?;
            names.push(name.try_into().map_err(io::Error::other)?);
            level.offset = next_offset;
        }
        let is_last = names.len() < LISTED_NAMES;
        Ok(Reply::Names { names, is_last })
    }

    fn link(&mut self, name: &Name, original: &links::Original) -> io::Result<()> {
        if original.is_at(&self.current, name)? {
            return Ok(());
        }
        self.replace(name, |parent, name| original.link(parent, name))
    }

    /// Like [`Self::replace`], for an entry that takes an inode.
    fn create<T>(
        &mut self,
        name: &Name,
        make: impl Fn(&Dir, &CStr) -> io::Result<T>,
    ) -> io::Result<T> {
        self.budget.spend(0, 1)?;
        self.replace(name, make)
    }

    /// Makes an entry in place of any other of its name. `make` must fail if the name exists.
    fn replace<T>(
        &self,
        name: &Name,
        make: impl Fn(&Dir, &CStr) -> io::Result<T>,
    ) -> io::Result<T> {
        let name = name.as_c_str();
        match make(&self.current, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made,
        }
        if self.origin == Origin::Archive
            && let Ok(directory) = self.current.child(name)
            && !directory.is_empty()?
        {
            return Err(io::Error::other(
                "it would replace a directory that has files in it",
            ));
        }
        remove(&self.current, name)?;
        make(&self.current, name)
    }

    fn finish(mut self, channel: &mut Channel, wants_summary: bool) -> io::Result<Option<Amount>> {
        if self.file.is_some() || self.levels.len() > 1 {
            return Err(out_of_order());
        }
        self.read_back.wait()?;
        self.links.remove()?;
        self.level().restore_times(self.root)?;
        // Reading a symbolic link sets its access time, so the survey comes before the sync.
        let survey = wants_summary.then(|| Survey::of(self.root)).transpose()?;
        fs::syncfs(self.root)?;
        LaterPoint::ReceiveSynced.reach();

        channel.reply(
            &survey
                .as_ref()
                .map_or(Reply::Ok, |survey| Reply::Summary(survey.summary)),
        )?;
        Ok(survey.map(|survey| survey.used))
    }

    fn level(&self) -> &Level {
        self.levels.last().expect("the root is never left")
    }

    /// Adds the path that a frame is about to its error.
    fn with_path(&self, frame: &Frame, error: io::Error) -> io::Error {
        let name = match frame {
            Frame::Enter { name, .. }
            | Frame::Remove { name }
            | Frame::File { name, .. }
            | Frame::Symlink { name, .. }
            | Frame::Special { name, .. }
            | Frame::Touch { name, .. }
            | Frame::Remember { name, .. }
            | Frame::Link { name, .. }
            | Frame::LinkToPath { name, .. } => Some(name),
            _ => self.file.as_ref().map(OpenFile::name),
        };
        let parents = self.levels.iter().filter_map(|level| level.name.as_ref());
        at_path(parents.chain(name).map(Name::as_c_str), error)
    }
}

/// An archive need not list a directory ahead of its content, and tar gives such a one this mode.
fn make_directory(parent: &Dir, name: &CStr) -> io::Result<Dir> {
    let mode = Mode::from_raw_mode(0o755);
    fs::mkdirat(parent, name, mode)?;
    // The agent's umask has cleared some of the bits.
    fs::chmodat(parent, name, mode, AtFlags::empty())?;
    parent.child(name)
}

fn make_special(parent: &Dir, name: &CStr, kind: Special) -> io::Result<()> {
    let (file_type, device) = match kind {
        Special::Fifo => (FileType::Fifo, 0),
        Special::Socket => (FileType::Socket, 0),
        Special::CharacterDevice { major, minor } => {
            (FileType::CharacterDevice, fs::makedev(major, minor))
        }
        Special::BlockDevice { major, minor } => (FileType::BlockDevice, fs::makedev(major, minor)),
        _ => return Err(io::Error::other("it is of an unknown type")),
    };
    Ok(fs::mknodat(parent, name, file_type, Mode::RUSR, device)?)
}

fn out_of_order() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the stream is malformed: a frame is out of order",
    )
}
