//! Cleaning one disk. Every cleaner can be interrupted and run again, and its work is durable on return.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{
        fd::AsFd,
        unix::{fs::FileExt, process::CommandExt},
    },
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    libc,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rustix::fs::{
    FallocateFlags, MemfdFlags, fallocate, flistxattr, fremovexattr, memfd_create, syncfs,
};

use super::disk::{CHUNK, Disk};
use croft_sys::{crash::Point, kernel, tree};

/// How much the kernel is asked to do between looks at whether to stop.
const STRIDE: u64 = 1 << 30;
/// Covers every label that is kept at either end of a device.
const EDGE: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Cleaner {
    Zero,
    Signatures,
    Discard,
    Overwrite { random: u32, zeros: u32 },
    Command(Vec<String>),
}

impl Cleaner {
    pub fn parse(command: &[String]) -> Result<Self> {
        let Some((program, arguments)) = command.split_first() else {
            return Ok(Self::Zero);
        };
        let passes = |default| match arguments.first() {
            None => Ok(default),
            Some(text) => {
                let passes = text.parse().ok().filter(|passes| *passes > 0);
                passes.with_context(|| {
                    format!("{program} takes a number of passes above 0, not {text:?}")
                })
            }
        };
        Ok(match program.as_str() {
            "/scripts/fsclean.sh" => Self::Zero,
            "/scripts/quick_reset.sh" => Self::Signatures,
            "/scripts/blkdiscard.sh" => Self::Discard,
            "/scripts/dd_zero.sh" => Self::Overwrite {
                random: 0,
                zeros: passes(1)?,
            },
            "/scripts/shred.sh" => Self::Overwrite {
                random: passes(3)?,
                zeros: 1,
            },
            _ => Self::Command(command.into()),
        })
    }

    /// `timeout` applies to a command. Setting `stop` makes it fail soon.
    pub fn clean(&self, disk: &Disk, timeout: Duration, stop: &AtomicBool) -> Result<()> {
        if let Self::Command(command) = self {
            run(command, disk, timeout, stop)?;
        }
        if disk.root.is_some() || matches!(self, Self::Command(_)) {
            return finish(disk, stop);
        }
        let device = Device {
            file: disk.open(true, libc::O_EXCL)?,
            disk,
            stop,
        };
        match *self {
            Self::Discard => device.strides(|start, length| {
                match kernel::discard(device.file.as_fd(), start, length) {
                    Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                        device.zero(start, length)
                    }
                    other => other,
                }
            })?,
            Self::Overwrite { random, zeros } => {
                (0..random).try_for_each(|_| device.overwrite("/dev/urandom"))?;
                (0..zeros).try_for_each(|_| device.overwrite("/dev/zero"))?;
            }
            Self::Signatures => {}
            _ => device.strides(|start, length| device.zero(start, length))?,
        }
        // Not every device forgets what is discarded, and a surviving superblock would be mounted.
        let edge = EDGE.min(disk.size);
        device.zero(0, edge)?;
        device.zero(disk.size - edge, edge)?;
        Point::CleanDeviceWiped.reach();
        device.file.sync_all()?;
        Point::CleanSynced.reach();
        Ok(())
    }
}

/// The variable that tells a command what to clean.
pub fn variable(disk: &Disk) -> &'static str {
    if disk.root.is_some() {
        "LOCAL_PV_FILESYSTEM"
    } else {
        "LOCAL_PV_BLKDEVICE"
    }
}

/// What a cleaning Job does. The path may lead elsewhere by the time that its pod starts.
pub fn clean_device(path: &Path, identity: &str, command: &[String]) -> Result<()> {
    let disk = Disk::at(path, &[])?.filter(|disk| disk.identity == identity);
    let disk = disk.with_context(|| format!("{} is not the {identity}", path.display()))?;
    Cleaner::parse(command)?.clean(&disk, Duration::MAX, &AtomicBool::new(false))
}

/// Empties a filesystem, or flushes a device that another program has cleaned.
pub(super) fn finish(disk: &Disk, stop: &AtomicBool) -> Result<()> {
    if disk.root.is_none() {
        return Ok(disk.open(false, 0)?.sync_all()?);
    }
    let (folder, mut names) = (disk.folder()?, vec![0_u8; 1 << 16]);
    tree::empty(&folder, Point::CleanTreeBegun, stop)?;
    let length = flistxattr(&folder, &mut names[..]).unwrap_or(0);
    for name in names[..length]
        .split(|byte| *byte == 0)
        .filter(|name| name.starts_with(b"user."))
    {
        fremovexattr(&folder, name)?;
    }
    Point::CleanEmptied.reach();
    syncfs(&folder)?;
    Point::CleanSynced.reach();
    Ok(())
}

struct Device<'a> {
    file: File,
    disk: &'a Disk,
    stop: &'a AtomicBool,
}

impl Device<'_> {
    fn strides(&self, act: impl Fn(u64, u64) -> io::Result<()>) -> Result<()> {
        for start in (0..self.disk.size.div_ceil(STRIDE)).map(|index| index * STRIDE) {
            ensure!(!self.stop.load(Ordering::Relaxed), "it was stopped");
            act(start, STRIDE.min(self.disk.size - start))?;
        }
        Ok(())
    }

    /// Both calls promise zeros. The first works only where the device can do it without writing them.
    fn zero(&self, start: u64, length: u64) -> io::Result<()> {
        let call = |mode| fallocate(&self.file, mode | FallocateFlags::KEEP_SIZE, start, length);
        Ok(call(FallocateFlags::PUNCH_HOLE).or_else(|_| call(FallocateFlags::ZERO_RANGE))?)
    }

    fn overwrite(&self, source: &str) -> Result<()> {
        let source = File::open(source)?;
        self.strides(|start, length| {
            let mut buffer = vec![0; CHUNK];
            for offset in (start..start + length).step_by(CHUNK) {
                let chunk = &mut buffer[..self.disk.chunk_at(offset)];
                (&source).read_exact(chunk)?;
                self.file.write_all_at(chunk, offset)?;
            }
            // Otherwise the next pass could replace this one in the page cache.
            self.file.sync_data()
        })
    }
}

fn run(command: &[String], disk: &Disk, timeout: Duration, stop: &AtomicBool) -> Result<()> {
    let (program, started) = (&command[0], Instant::now());
    let mut output = File::from(memfd_create("cleaner", MemfdFlags::CLOEXEC)?);
    let mut child = Command::new(program);
    child
        .args(&command[1..])
        .env(variable(disk), &disk.path)
        .process_group(0);
    child
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?);
    let mut child = child
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let ending = loop {
        match child.try_wait()? {
            Some(status) => break Some(status),
            None if stop.load(Ordering::Relaxed) || started.elapsed() > timeout => break None,
            None => std::thread::sleep(Duration::from_millis(100)),
        }
    };
    // Nothing that it started may still be writing when the disk is offered again.
    killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL).ok();
    child.wait()?;
    let (start, mut said) = (output.stream_position()?.saturating_sub(400), [0; 400]);
    let length = output.read_at(&mut said, start)?;
    let said = String::from_utf8_lossy(&said[..length]);
    match ending {
        Some(status) if status.success() => Ok(()),
        Some(status) => bail!("{program} ended with {status}: {}", said.trim()),
        None => bail!(
            "{program} was killed unfinished (cleanerTimeout is {timeout:?}): {}",
            said.trim()
        ),
    }
}
