//! Walks the source, and tells the receiver what differs.

mod data;

use std::{
    ffi::CStr,
    io,
    sync::atomic::{AtomicU64, Ordering},
    time::SystemTime,
};

use croft_stream::{Channel, Checksum, Frame, Name, Reply, Special};
use rustix::{
    fs::{self, AtFlags, FileType},
    io::Errno,
};

use super::{
    attributes,
    baseline::{Baseline, Finished},
    buffer::AlignedBuffer,
    require_ok,
    shadow::Shadow,
    summary::{Survey, version_of},
};
use crate::{
    copy::{
        STAT_BLOCK_BYTES,
        entry::Entry,
        hard_links::InodeSet,
        live::clock,
        live_walk::{Visitor, walk_live},
    },
    dir::Dir,
};

/// How many bytes are sent between two checks that the receiver is still at work.
const PING_BYTES: u64 = 8 << 20;

/// What a pass is for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pass {
    /// Pods may be changing the source, so the copy is of no one instant.
    Live,
    /// The pass fails if the source changes, or if the copy ends up different.
    Final,
    /// Like `Final`, for a receiver that starts with nothing and never answers.
    Export,
}

/// A directory that the walk is inside of.
struct Level {
    /// `None` for the root.
    name: Option<Name>,
    path: Checksum,
    inode: u64,
    /// True if the receiver had nothing in it.
    is_new: bool,
    /// True if the last pass copied this directory to this path.
    is_known: bool,
}

struct Sender<'a, 'b> {
    channel: &'a mut Channel<'b>,
    pass: Pass,
    last_pass: Option<Finished>,
    this_pass: Finished,
    shadow: Option<&'a mut Shadow>,
    levels: Vec<Level>,
    /// How many of `levels` the receiver is inside of. It enters no directory that is unchanged.
    entered: usize,
    /// The inodes with several names that the receiver has been told to remember.
    remembered: InodeSet,
    versions: Checksum,
    buffer: AlignedBuffer,
    next_ping: u64,
    done: &'a AtomicU64,
}

/// Makes one pass. `done` counts the bytes of the source that have been dealt with.
pub fn send(
    root: &Dir,
    channel: &mut Channel,
    baseline: &mut Baseline,
    pass: Pass,
    done: &AtomicU64,
) -> io::Result<()> {
    clock::wait_until_past(SystemTime::now());
    let sender = Sender {
        next_ping: channel.bytes_sent() + PING_BYTES,
        channel,
        pass,
        last_pass: baseline.take_last_pass(),
        this_pass: Finished::begin(),
        shadow: baseline.shadow.as_mut(),
        levels: Vec::new(),
        entered: 1,
        remembered: InodeSet::default(),
        versions: Checksum::default(),
        buffer: AlignedBuffer::default(),
        done,
    };
    match sender.run(root) {
        Ok(finished) => {
            baseline.commit(finished);
            Ok(())
        }
        Err(error) => {
            baseline.forget();
            Err(error)
        }
    }
}

impl Visitor for Sender<'_, '_> {
    fn enter(&mut self, directory: &Dir, name: Option<&CStr>) -> io::Result<()> {
        let entry = Entry::at(directory, c".")?;
        self.note_version(&entry);
        let parent = self.levels.last();
        let is_new = parent.map_or(self.pass == Pass::Export, |parent| parent.is_new);
        let path = self.path_of(name.unwrap_or_default());
        let inode = entry.stat.stx_ino;
        let level = Level {
            name: name.map(name_of).transpose()?,
            path,
            inode,
            is_new,
            is_known: !is_new
                && self
                    .last_pass
                    .as_ref()
                    .is_some_and(|last| last.has(path, inode)),
        };
        if level.is_known && self.is_older_than_last_pass(&entry) && !self.was_read(&entry) {
            self.levels.push(level);
            return Ok(());
        }

        // If this fails, a pod is changing the attributes, and the next pass sends them.
        let attributes = self.unless_changed(&entry, attributes::read(&entry))?;
        let attributes = attributes.unwrap_or_default();
        match level.name.clone() {
            Some(name) => {
                self.send(&Frame::Enter {
                    name,
                    attributes: Some(attributes),
                })?;
                self.entered += 1;
            }
            None => self.send(&Frame::Root(attributes))?,
        }
        let is_new = is_new || self.remove_stale_entries(directory)?;
        self.levels.push(Level {
            is_new,
            is_known: level.is_known && !is_new,
            ..level
        });
        Ok(())
    }

    fn visit(&mut self, entry: &Entry) -> io::Result<()> {
        self.note_version(entry);
        let name = name_of(entry.name)?;
        let key = entry.stat.stx_ino;
        if entry.has_hard_links() && self.remembered.contains(key) {
            self.drop_slots(entry);
            return self.send(&Frame::Link { name, key });
        }

        let is_there = if self.level().is_known && self.is_older_than_last_pass(entry) {
            self.keep(entry, name.clone())?;
            true
        } else {
            self.update(entry, name.clone())?
        };
        if is_there && entry.has_hard_links() {
            self.remembered.insert(key);
            self.send(&Frame::Remember { name, key })?;
        }
        Ok(())
    }

    fn leave(&mut self, directory: Option<&Dir>) -> io::Result<()> {
        let level = self.levels.pop().expect("the directory was entered");
        self.this_pass
            .add(level.path, directory.map(|_| level.inode));
        if level.name.is_some() && self.entered > self.levels.len() {
            self.entered -= 1;
            self.channel.send(&Frame::Leave)?;
        }
        Ok(())
    }
}

impl Sender<'_, '_> {
    fn run(mut self, root: &Dir) -> io::Result<Finished> {
        if self.pass == Pass::Live {
            // Once a page is written back, the next write through a mapping sets the `ctime`.
            fs::syncfs(root)?;
        }
        walk_live(root, &mut self)?;

        let wants_summary = self.pass == Pass::Final;
        let end = Frame::End { wants_summary };
        match self.pass {
            Pass::Live => require_ok(self.channel.ask(&end)?)?,
            Pass::Final => {
                // Both sides walk their trees at the same time.
                self.channel.pose(&end)?;
                let survey = self.require_unchanged(root)?;
                if self.channel.answer()? != Reply::Summary(survey.summary) {
                    return Err(io::Error::other(
                        "the copy differs from its source in its names or attributes; \
                         check that its filesystem can hold the same times and xattrs",
                    ));
                }
            }
            Pass::Export => {
                self.require_unchanged(root)?;
                self.channel.pose(&end)?;
            }
        }
        Ok(self.this_pass)
    }

    /// Walks the source again, and fails if any entry is not as the pass saw it.
    fn require_unchanged(&self, root: &Dir) -> io::Result<Survey> {
        let survey = Survey::of(root)?;
        if survey.versions != self.versions {
            return Err(io::Error::other("something is writing to it; stop that"));
        }
        Ok(survey)
    }

    /// Removes what the receiver has in its current directory and `source` lacks. Returns true if
    /// the receiver had nothing there.
    fn remove_stale_entries(&mut self, source: &Dir) -> io::Result<bool> {
        let mut was_empty = true;
        loop {
            let Reply::Names { names, is_last } = self.channel.ask(&Frame::List)? else {
                return Err(Reply::unexpected());
            };
            was_empty &= names.is_empty();
            for name in names {
                match fs::statat(source, name.as_c_str(), AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => self.channel.send(&Frame::Remove { name })?,
                    found => drop(found?),
                }
            }
            if is_last {
                return Ok(was_empty);
            }
        }
    }

    /// Passes over an entry that the receiver has as it is.
    fn keep(&mut self, entry: &Entry, name: Name) -> io::Result<()> {
        self.count(entry.stat.stx_blocks * STAT_BLOCK_BYTES);
        if Shadow::suits(entry.stat.stx_size) {
            let path = self.path_of(entry.name);
            if let Some(shadow) = &mut self.shadow {
                shadow.keep_file(path);
            }
        }
        if self.was_read(entry) {
            let accessed = attributes::time_of(entry.stat.stx_atime);
            self.send(&Frame::Touch { name, accessed })?;
        }
        Ok(())
    }

    /// Sends an entry. Returns false if a pod has changed it so that it is left to the next pass.
    fn update(&mut self, entry: &Entry, name: Name) -> io::Result<bool> {
        if entry.file_type() == FileType::RegularFile {
            return self.send_file(entry, name);
        }
        let Some(frame) = self.unless_changed(entry, describe(entry, name))? else {
            return Ok(false);
        };
        self.drop_slots(entry);
        self.send(&frame)?;
        Ok(true)
    }

    /// Sends a frame that acts in the walk's current directory.
    fn send(&mut self, frame: &Frame) -> io::Result<()> {
        for level in self.levels.iter().skip(self.entered) {
            let name = level.name.clone().expect("only the root has no name");
            self.channel.send(&Frame::Enter {
                name,
                attributes: None,
            })?;
            self.entered += 1;
        }
        self.channel.send(frame)?;
        self.ping_if_due()
    }

    fn ping_if_due(&mut self) -> io::Result<()> {
        if self.pass == Pass::Export || self.channel.bytes_sent() < self.next_ping {
            return Ok(());
        }
        self.next_ping = self.channel.bytes_sent() + PING_BYTES;
        self.channel.ping()
    }

    /// Turns a failure to read an entry into `None`, if a pod's change explains it.
    fn unless_changed<T>(&self, entry: &Entry, read: io::Result<T>) -> io::Result<Option<T>> {
        let is_settled = |now: Entry| {
            now.stat.stx_ino == entry.stat.stx_ino
                && now.changed_at() < self.this_pass.settled_before
        };
        match read {
            Err(_) if self.pass == Pass::Live && !entry.refreshed().is_ok_and(is_settled) => {
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    fn is_older_than_last_pass(&self, entry: &Entry) -> bool {
        let last = self.last_pass.as_ref();
        last.is_some_and(|last| entry.changed_at() < last.settled_before)
    }

    /// Returns true if the entry's access time may be newer than its copy's. Setting that leaves
    /// the `ctime` alone.
    fn was_read(&self, entry: &Entry) -> bool {
        let accessed = (i128::from(entry.stat.stx_atime.tv_sec) + 1) * 1_000_000_000;
        let last = self.last_pass.as_ref();
        last.is_some_and(|last| accessed >= last.settled_before)
    }

    fn drop_slots(&mut self, entry: &Entry) {
        let path = self.path_of(entry.name);
        if let Some(shadow) = &mut self.shadow {
            shadow.drop_file(path);
        }
    }

    fn note_version(&mut self, entry: &Entry) {
        if self.pass != Pass::Live {
            self.versions.add(version_of(entry));
        }
    }

    fn count(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    fn level(&self) -> &Level {
        self.levels.last().expect("an entry is in a directory")
    }

    fn path_of(&self, name: &CStr) -> Checksum {
        let parent = self.levels.last().map(|level| level.path);
        parent.unwrap_or_default().and(name.to_bytes())
    }
}

fn name_of(name: &CStr) -> io::Result<Name> {
    Name::try_from(name.to_owned()).map_err(|problem| io::Error::other(format!("it {problem}")))
}

/// Returns the frame for a symbolic link or a special file.
fn describe(entry: &Entry, name: Name) -> io::Result<Frame> {
    let attributes = attributes::read(entry)?;
    let major = entry.stat.stx_rdev_major;
    let minor = entry.stat.stx_rdev_minor;
    let kind = match entry.file_type() {
        FileType::Symlink => {
            let target = entry.read_link()?;
            return Ok(Frame::Symlink {
                name,
                target,
                attributes,
            });
        }
        FileType::Fifo => Special::Fifo,
        FileType::Socket => Special::Socket,
        FileType::CharacterDevice => Special::CharacterDevice { major, minor },
        FileType::BlockDevice => Special::BlockDevice { major, minor },
        _ => return Err(io::Error::other("it is of an unknown type")),
    };
    Ok(Frame::Special {
        name,
        kind,
        attributes,
    })
}
