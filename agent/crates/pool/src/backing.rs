//! The file of a block or isolated volume: allocated in full, and never formatted again or shrunk.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
};

use rustix::fs::{self, FallocateFlags, OFlags};

use super::{
    error::{Fault, failed},
    format,
    ledger::HEADROOM,
};
use croft_model::{
    quantity::Bytes,
    volume::{FILE, Ownership, Record, VolumeId, VolumeKind},
};
use croft_sys::copy;
use croft_sys::{
    crash::Point,
    dir::{Dir, optional},
    kernel,
    loop_device::Loop,
};

/// Allocating needs as much free space as the range is long, however little of it is holes.
const REFILL_STEP: u64 = HEADROOM / 2;

pub struct Backing {
    id: VolumeId,
    mode: VolumeKind,
    file: File,
}

impl Backing {
    pub fn open(record: &Record, directory: &Dir) -> Result<Self, Fault> {
        let id = record.handle.clone();
        let file = optional(directory.file(FILE, OFlags::RDWR))
            .map_err(failed(format!("open the file of {id}")))?;
        let file = file.filter(|file| file.metadata().is_ok_and(|found| found.len() > 0));
        Ok(Self {
            file: file.ok_or_else(|| Fault::FileMissing(id.clone()))?,
            id,
            mode: record.mode,
        })
    }

    /// Fills an empty directory with a file that reads as zeros, or holds a new XFS.
    pub fn create(record: &Record, directory: &Dir) -> Result<(), Fault> {
        let (this, size) = (Self::blank(record, directory)?, record.limit.bytes);
        Point::CreateFileMade.reach();
        if record.mode == VolumeKind::Image {
            this.require_space(size)?;
            let path = format!("/proc/{}/fd/{}", std::process::id(), this.file.as_raw_fd());
            let format = this
                .file
                .set_len(size.0)
                .and_then(|()| format::run(path.as_ref(), &this.file));
            format.map_err(this.failed("format"))?;
            Point::CreateFileFormatted.reach();
        }
        this.allocate(0, size)?;
        this.extend(size)?;
        Point::CreateFileAllocated.reach();
        if record.mode == VolumeKind::Image {
            this.give_root(record.ownership)
                .map_err(this.failed("set the owner of"))?;
            Point::CreateRootOwned.reach();
        }
        directory.sync().map_err(this.failed("sync"))
    }

    /// Fills an empty directory with a copy of this file, of the record's size. Sharing takes one call, for
    /// which the kernel holds back the source's writes, so only then may the source be in use.
    pub fn copy_to(&self, record: &Record, directory: &Dir, share: bool) -> Result<(), Fault> {
        let (copy, length) = (Self::blank(record, directory)?, self.length()?);
        if length > record.limit.bytes {
            return Err(Fault::TooSmall(self.id.clone(), length));
        }
        if share {
            self.flush().map_err(self.failed("flush"))?;
            copy::reflink(&self.file, &copy.file).map_err(self.failed("reflink"))?;
        }
        // What the source has never written is not shared, and would be holes.
        copy.allocate(0, record.limit.bytes)?;
        if !share {
            copy::write_data(&self.file, &copy.file, length.0, &0.into())
                .map_err(self.failed("copy"))?;
        }
        copy.extend(record.limit.bytes)?;
        copy.announce_size()?;
        directory.sync().map_err(copy.failed("sync"))
    }

    /// Grows the file, its devices and then its filesystem. A repeat does whatever a crash left undone.
    pub fn grow(&self, size: Bytes) -> Result<(), Fault> {
        let length = self.length()?;
        if length < size {
            self.allocate(length.0, size)?;
            Point::ExpandFileAllocated.reach();
            self.extend(size)?;
            Point::ExpandFileExtended.reach();
        }
        self.announce_size()
    }

    /// Allocates again what has been punched out, as an older kernel lets a pod do even with discards off.
    pub fn refill(&self) -> Result<(), Fault> {
        let length = self.length()?;
        if self.require_space(length)? > 0 {
            for at in (0..length.0.div_ceil(REFILL_STEP)).map(|step| step * REFILL_STEP) {
                let filled = fs::fallocate(
                    &self.file,
                    FallocateFlags::KEEP_SIZE,
                    at,
                    REFILL_STEP.min(length.0 - at),
                );
                filled.map_err(self.failed("fill the holes in"))?;
            }
        }
        Ok(())
    }

    /// The one device on this file. The caller holds the volume's lock, so nothing else attaches another.
    pub fn device(&self) -> Result<Loop, Fault> {
        self.attach()
            .map_err(self.failed("attach a loop device to"))
    }

    pub fn attached(&self) -> Result<Option<Loop>, Fault> {
        Loop::find(&self.file, Some(&self.id)).map_err(self.failed("look for the loop device of"))
    }

    pub fn length(&self) -> Result<Bytes, Fault> {
        Ok(Bytes(
            self.file.metadata().map_err(self.failed("inspect"))?.len(),
        ))
    }

    fn blank(record: &Record, directory: &Dir) -> Result<Self, Fault> {
        let (id, mode) = (record.handle.clone(), record.mode);
        let file = directory.file(FILE, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        Ok(Self {
            file: file.map_err(failed(format!("create the file of {id}")))?,
            id,
            mode,
        })
    }

    fn attach(&self) -> io::Result<Loop> {
        let device =
            Loop::find(&self.file, Some(&self.id))?.map_or_else(|| Loop::attach(&self.file), Ok)?;
        device.refuse_discards();
        Ok(device)
    }

    /// Returns what the file lacks of `size`. Trying for too much would fill the pool for a moment, and
    /// fail other volumes' writes.
    fn require_space(&self, size: Bytes) -> Result<u64, Fault> {
        let taken = self
            .file
            .metadata()
            .map_err(self.failed("inspect"))?
            .blocks()
            * 512;
        let space = fs::fstatvfs(&self.file).map_err(failed("read the free space"))?;
        let (lacking, free) = (
            size.0.saturating_sub(taken),
            space.f_bavail.saturating_mul(space.f_frsize),
        );
        if lacking > free.saturating_sub(HEADROOM / 2) {
            Err(Fault::NotAllocated(size))
        } else {
            Ok(lacking)
        }
    }

    /// Allocates from `start` up to `size`, and leaves the length as it is.
    fn allocate(&self, start: u64, size: Bytes) -> Result<(), Fault> {
        self.require_space(size)?;
        let Err(error) =
            fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, start, size.0 - start)
        else {
            return Ok(());
        };
        // A failed allocation keeps what it got, until the file is truncated.
        self.extend(self.length()?)?;
        Err(match io::Error::from(error).kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Fault::NotAllocated(size),
            _ => self.failed("allocate")(error),
        })
    }

    fn extend(&self, size: Bytes) -> Result<(), Fault> {
        self.file
            .set_len(size.0)
            .and_then(|()| self.file.sync_all())
            .map_err(self.failed("set the size of"))
    }

    fn announce_size(&self) -> Result<(), Fault> {
        let size = self.length()?;
        let announce = || {
            Loop::serving(&self.id)?
                .iter()
                .try_for_each(Loop::refresh)?;
            if self.mode == VolumeKind::Image {
                let root = self.root()?;
                if kernel::xfs_size(root.as_fd())?.0 + (1 << 20) <= size.0 {
                    kernel::grow_xfs(root.as_fd(), size)?;
                    Point::ExpandFilesystemGrown.reach();
                }
            }
            io::Result::Ok(())
        };
        announce().map_err(self.failed("grow the device and the filesystem of"))
    }

    /// So that a clone has what was written before it was asked for, synced or not.
    fn flush(&self) -> io::Result<()> {
        let Some(device) = Loop::find(&self.file, Some(&self.id))? else {
            return Ok(());
        };
        if self.mode == VolumeKind::Image {
            Ok(fs::syncfs(self.root()?)?)
        } else {
            device.flush()
        }
    }

    fn give_root(&self, ownership: Ownership) -> io::Result<()> {
        let root = self.root()?;
        root.give_to(ownership)?;
        root.sync()
    }

    /// The top directory of the XFS inside, whether or not a pod has that mounted.
    fn root(&self) -> io::Result<Dir> {
        Dir::from(self.attach()?.mount_xfs()?).child(".")
    }

    fn failed<E: Into<io::Error>>(&self, action: &str) -> impl FnOnce(E) -> Fault + use<E> {
        let action = format!("{action} volume {}", self.id);
        // Not `Fault::Failed`: what has shut down may be the volume's own filesystem.
        |cause| Fault::Io {
            action,
            cause: cause.into(),
        }
    }
}
