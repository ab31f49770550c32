//! What block and isolated volumes share: one file behind a loop device. The file is allocated in
//! full, and is never shrunk or formatted again.

use std::{fs::File, io, os::fd::AsFd, path::PathBuf, sync::atomic::AtomicU64};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, FILE, Record, SectorSize, State, VolumeId},
};
use croft_sys::{
    copy,
    crash::Point,
    dir::{Dir, optional},
    kernel,
    loop_device::Loop,
    mount,
};
use rustix::fs::{self, AtFlags, FallocateFlags, OFlags};

use super::Kind;
use crate::{
    copy_source::{Access, Copied, CopySource},
    disk::Disk,
    error::{Fault, FaultClass, failed},
    filesystem::Space,
    ledger::HEADROOM,
    loop_file,
};

/// Holes are filled in ranges of this length. `fallocate` needs as much free space as its range is
/// long, however little of the range is holes.
const FILL_STEP: u64 = HEADROOM / 2;
/// What an error message calls resizing the layers on top of the file.
pub(super) const RESIZE_ACTION: &str = "grow the device and the filesystem of";

/// The open backing file of a volume.
pub struct BackingFile {
    id: VolumeId,
    file: File,
    pub(super) sector_size: SectorSize,
}

impl BackingFile {
    fn new(record: &Record, file: File) -> Self {
        Self {
            id: record.handle.clone(),
            file,
            sector_size: record.sector_size(),
        }
    }

    /// Opens the file in a volume's directory. Fails if it is missing, empty or truncated.
    pub fn open(record: &Record, directory: &Dir) -> Result<Self, Fault> {
        let id = record.handle.clone();
        let file = optional(directory.file(FILE, OFlags::RDWR))
            .map_err(failed(format!("open the file of {id}")))?;
        let Some(file) = file else {
            return Err(Fault::FileMissing(id));
        };

        let opened = Self::new(record, file);
        require_whole(record, opened.length()?)?;
        Ok(opened)
    }

    /// Like [`open`](Self::open), in a directory that a sender has filled with whatever it liked.
    pub(super) fn open_arrived(record: &Record, directory: &Dir) -> Result<Self, Fault> {
        let inspect = || -> io::Result<bool> {
            let stat = fs::statat(directory, FILE, AtFlags::SYMLINK_NOFOLLOW)?;
            Ok(fs::FileType::from_raw_mode(stat.st_mode).is_file()
                && stat.st_size.cast_unsigned() <= record.limit.bytes.0
                && directory.names()?.take(2).count() == 1)
        };
        if !inspect().unwrap_or(false) {
            let problem = "what has arrived is not one file that fits it";
            return Err(Fault::Kept(record.handle.clone(), problem));
        }
        Self::open(record, directory)
    }

    /// Creates a file of length zero. Fails if the file exists.
    pub(super) fn create_empty(record: &Record, directory: &Dir) -> Result<Self, Fault> {
        let id = &record.handle;
        let file = directory
            .file(FILE, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
            .map_err(failed(format!("create the file of {id}")))?;
        Ok(Self::new(record, file))
    }

    /// Creates a copy of the source's file, extended to the record's size.
    pub(super) fn create_copy(
        source: &CopySource,
        record: &Record,
        directory: &Dir,
    ) -> Result<Self, Fault> {
        let size = record.limit.bytes;
        let original = Self::open(&source.record, &source.directory)?;
        let length = original.length()?;
        if length > size {
            return Err(Fault::TooSmall(original.id, length));
        }

        let clone = if let Access::Pause(..) = source.access {
            source.copy_tree(directory, false)?;
            let clone = Self::open(record, directory)?;
            clone.allocate(0, size)?;
            clone
        } else {
            let clone = Self::create_empty(record, directory)?;
            // Blocks that the source has never written are neither shared nor copied.
            original.copy_to(&clone, source, || clone.allocate(0, size))?;
            clone
        };
        clone.set_length(size)?;
        Ok(clone)
    }

    /// Reflinks this file into `clone`, or else copies its data. `allocate` is called before any
    /// data is written, and after any reflink.
    fn copy_to(
        &self,
        clone: &Self,
        source: &CopySource,
        allocate: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let is_shared = source.can_reflink && self.share_with(clone, source)?;
        allocate()?;
        if !is_shared {
            copy::write_data(
                &self.file,
                &clone.file,
                self.length()?.0,
                &AtomicU64::new(0),
            )
            .map_err(self.failed("copy"))?;
        }
        Ok(())
    }

    /// Reflinks this file into `clone`. Returns false if its data must be copied instead, and fails
    /// if pods could change it during that copy.
    fn share_with(&self, clone: &Self, source: &CopySource) -> Result<bool, Fault> {
        self.flush(Kind::of(&source.record))?;
        let is_shared =
            copy::try_reflink(&self.file, &clone.file).map_err(self.failed("reflink"))?;
        if is_shared || matches!(source.access, Access::Unmounted) {
            return Ok(is_shared);
        }

        // This is not `Busy`, which is retried soon: each attempt stalls the source's pods.
        let message = "XFS has no space left to share its blocks, and its data is copied only while \
                       it is unmounted; stop the pods that use it";
        Err(self.failed("reflink")(io::Error::other(message)))
    }

    /// Makes the file hold all that pods have written, synced or not, so that a copy has it too.
    pub fn flush(&self, kind: Kind) -> Result<(), Fault> {
        match self.find_device().map_err(self.failed("flush"))? {
            Some(device) => kind.flush(self, &device).map_err(self.failed("flush")),
            None => Ok(()),
        }
    }

    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// Returns the file's length, which is the size that its loop device can have.
    pub fn length(&self) -> Result<Bytes, Fault> {
        let metadata = self.file.metadata().map_err(self.failed("inspect"))?;
        Ok(Bytes(metadata.len()))
    }

    /// Returns the number of extents that the file's data is stored in.
    pub fn extents(&self) -> Result<u32, Fault> {
        kernel::extent_count(self.file.as_fd()).map_err(self.failed("count the extents of"))
    }

    /// Allocates all the blocks of a new file, and durably sets its length.
    pub(super) fn allocate_new(&self, size: Bytes) -> Result<(), Fault> {
        self.allocate(0, size)?;
        self.set_length(size)
    }

    /// Allocates and extends the file, if it is shorter than `size`.
    pub(super) fn grow(&self, size: Bytes) -> Result<(), Fault> {
        let length = self.length()?;
        if length < size {
            self.allocate(length.0, size)?;
            Point::ExpandFileAllocated.reach();
            self.set_length(size)?;
            Point::ExpandFileExtended.reach();
        }
        Ok(())
    }

    /// Allocates the file's holes again. An older kernel lets a pod punch holes even with discards
    /// turned off.
    pub fn fill_holes(&self) -> Result<(), Fault> {
        let length = self.length()?;
        let unallocated = self.require_space(length)?;
        if unallocated == 0 {
            return Ok(());
        }

        for step in 0..length.0.div_ceil(FILL_STEP) {
            let offset = step * FILL_STEP;
            let range_length = FILL_STEP.min(length.0 - offset);
            fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, range_length)
                .map_err(self.failed("fill the holes in"))?;
        }
        Ok(())
    }

    /// Fails unless the pool has the free space for the file to take up `size`, and returns how
    /// many more bytes that needs. An attempt to allocate too much would fill the pool for a
    /// moment, and fail other volumes' writes.
    pub(super) fn require_space(&self, size: Bytes) -> Result<u64, Fault> {
        let metadata = self.file.metadata().map_err(self.failed("inspect"))?;
        let stats = fs::fstatvfs(&self.file).map_err(failed("read the free space"))?;

        let unallocated = loop_file::unallocated_bytes(&metadata, size);
        let usable = Space::from(&stats).available.saturating_sub(HEADROOM / 2);
        if unallocated > usable {
            return Err(Fault::NotAllocated(size));
        }
        Ok(unallocated)
    }

    /// Allocates from the offset `start` up to `size`, and leaves the length as it is.
    fn allocate(&self, start: u64, size: Bytes) -> Result<(), Fault> {
        self.require_space(size)?;
        let allocated = fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, start, size.0 - start);
        let Err(error) = allocated else {
            return Ok(());
        };

        // A failed allocation keeps the blocks that it got, until the file is truncated.
        self.set_length(self.length()?)?;
        match io::Error::from(error).kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Err(Fault::NotAllocated(size))
            }
            _ => Err(self.failed("allocate")(error)),
        }
    }

    fn set_length(&self, length: Bytes) -> Result<(), Fault> {
        self.file
            .set_len(length.0)
            .and_then(|()| self.file.sync_all())
            .map_err(self.failed("set the size of"))
    }

    /// Returns the file's one loop device, attaching it if need be. The caller must hold the
    /// volume's lock, so that nothing attaches a second.
    pub(super) fn attach(&self) -> io::Result<Loop> {
        loop_file::reuse_or_attach(self.find_device()?, &self.file, self.sector_size)
    }

    /// Like [`attach`](Self::attach), for a caller that needs nothing more of the file.
    pub(super) fn into_device(self) -> Result<Loop, Fault> {
        self.attach()
            .map_err(self.failed("attach a loop device to"))
    }

    fn find_device(&self) -> io::Result<Option<Loop>> {
        Loop::find(&self.file, Some(&self.id))
    }

    /// Returns the device numbers of the read-only views of this file, and of its own loop device.
    pub fn device_numbers(&self) -> Result<Vec<u64>, Fault> {
        let device = self
            .find_device()
            .map_err(self.failed("look for the loop device of"))?;
        let Some(device) = device else {
            return Ok(Vec::new());
        };

        let serving = Loop::serving(&self.id).map_err(failed("list the loop devices"))?;
        let views = serving.iter().filter(|view| view.is_on(&device));
        Ok(views.chain([&device]).map(|device| device.number).collect())
    }

    /// Makes the volume's loop devices take on the file's length, and returns that length.
    pub(super) fn resize_devices(&self) -> Result<Bytes, Fault> {
        let length = self.length()?;
        Loop::serving(&self.id)
            .and_then(|devices| devices.iter().try_for_each(Loop::refresh))
            .map_err(self.failed(RESIZE_ACTION))?;
        Ok(length)
    }

    /// Returns a function for `map_err` that names the action and this volume. It never gives
    /// [`Fault::Failed`], which blames the pool: `EIO` may come from the volume's own filesystem.
    pub(super) fn failed<E: Into<io::Error>>(
        &self,
        action: &str,
    ) -> impl FnOnce(E) -> Fault + use<E> {
        let action = format!("{action} volume {}", self.id);
        |cause| Fault::Io {
            action,
            cause: cause.into(),
        }
    }
}

/// Returns what a copy of the source's file and its directory would take up, with no space for
/// what was never written.
pub fn written(source: &CopySource) -> Result<Amount, Fault> {
    source.flush()?;
    let file = BackingFile::open(&source.record, &source.directory)?;
    let bytes = copy::data_bytes(&file.file).map_err(file.failed("measure"))?;
    Ok(Amount {
        bytes: Bytes(bytes),
        inodes: 2,
    })
}

/// Durably copies the source's file into `directory`, and leaves holes where it was never written.
pub fn snapshot(source: &CopySource, directory: &Dir) -> Result<Copied, Fault> {
    if let Access::Pause(..) = source.access {
        return source.copy_tree(directory, false);
    }

    let original = BackingFile::open(&source.record, &source.directory)?;
    let copy = BackingFile::create_empty(&source.record, directory)?;
    original.copy_to(&copy, source, || Ok(()))?;
    let copied = Copied::now();

    copy.set_length(original.length()?)?;
    directory.sync().map_err(copy.failed("sync"))?;
    Ok(copied)
}

/// Returns true if the volume is file-backed and complete, so that its file must exist.
pub fn should_have_file(record: &Record) -> bool {
    record.mode.is_file_backed() && record.state == State::Complete
}

/// Fails if a file of this length has lost data. Extending it would serve zeros in their place.
fn require_whole(record: &Record, length: Bytes) -> Result<(), Fault> {
    let id = &record.handle;
    if length == Bytes(0) {
        return Err(Fault::FileMissing(id.clone()));
    }
    match record.file_length() {
        Some(expected) if length < expected => Err(Fault::other(
            FaultClass::Damaged,
            format!("use volume {id}"),
            format!(
                "its file is cut short of its {expected}, and is not padded with zeros; restore \
                 volumes/{id}/{FILE}, or accept the loss with truncate -s {} on that file",
                expected.0
            ),
        )),
        _ => Ok(()),
    }
}

/// Returns the space that a volume's backing file takes up, without opening the file. Fails if the
/// file is missing, unreadable or truncated.
pub fn allocated_file_bytes(disk: &Disk, record: &Record) -> Result<u64, Fault> {
    let id = &record.handle;
    let directory = disk.require_directory(id)?;
    let stat = fs::statat(directory, FILE, AtFlags::SYMLINK_NOFOLLOW)
        .map_err(|_| Fault::FileMissing(id.clone()))?;

    require_whole(record, Bytes(stat.st_size.cast_unsigned()))?;
    Ok(stat.st_blocks.cast_unsigned() * copy::STAT_BLOCK_BYTES)
}

/// Detaches the volume's unused loop devices, and calls `grow` if a crash has interrupted its
/// growth.
pub fn repair(
    disk: &Disk,
    record: &Record,
    grow: fn(&BackingFile, Bytes) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let id = &record.handle;
    mount::detach_loop_devices(id).map_err(failed_to_detach(id))?;

    let (mut record, directory) = disk.open_volume(id)?;
    let file = BackingFile::open(&record, &directory)?;
    let size = record.limit.bytes;
    let was_growing = record.file_length().is_some_and(|length| length < size);
    if was_growing || file.length()? < size {
        grow(&file, size)?;
    }
    if record.note_file_is_whole() {
        disk.save(&record)?;
    }
    Ok(())
}

/// Detaches the volume's unused loop devices, and returns the path of a device that remains.
pub fn detach_and_find_busy_device(id: &VolumeId) -> Result<Option<PathBuf>, Fault> {
    mount::detach_loop_devices(id).map_err(failed_to_detach(id))?;
    let mut remaining = Loop::serving(id).map_err(failed_to_detach(id))?;
    Ok(remaining.pop().map(|device| device.path))
}

fn failed_to_detach(id: &VolumeId) -> impl FnOnce(io::Error) -> Fault {
    failed(format!("detach the loop devices of {id}"))
}
