//! Gathers what is known of each block device. Nothing here writes to one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read, Seek},
    path::PathBuf,
};

use anyhow::{Context, Result};
use croft_discovery::{Reserved, disk::Disk, with_timeout};
use croft_kube::task::blocking;
use croft_model::{
    config::{Config, DevicePattern, PoolEntry},
    names::entry_of,
    sync::lock,
};
use croft_sys::{
    block_device::BlockDevice,
    loop_device::is_loop,
    mount::table::{self, Mount},
};

use crate::{
    Devices, links,
    plan::{Content, Device},
    usage::{self, Usage},
};

/// Which of the unused devices are read. Reading a disk keeps it from spinning down.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Those that an entry of `pools` names.
    Named,
    /// Also all others, among which a pool's disk may be under a new name.
    Everything,
}

/// The last result of libblkid for each device, which holds until that is written to or replaced.
#[derive(Default)]
pub struct Probes(BTreeMap<BlockDevice, Probe>);

#[derive(Clone, PartialEq)]
struct Probe {
    disk: Disk,
    /// The devices that it is built on.
    bases: Vec<Disk>,
    writes: Option<String>,
    content: Content,
}

impl Devices {
    /// Describes every disk of the node.
    pub(crate) async fn survey(
        &self,
        probes: &mut Probes,
        trial: &[DevicePattern],
        depth: Depth,
    ) -> Result<Vec<Device>> {
        let entries: Vec<_> = self.entries().cloned().collect();
        let patterns = entries.iter().flat_map(|entry| &entry.devices).chain(trial);
        let patterns: Vec<_> = patterns.cloned().collect();
        let directories = patterns
            .iter()
            .map(|pattern| pattern.directory().into())
            .collect();
        let config = self.config.clone();
        let listed = blocking(move || list(&config, &entries, &directories)).await;
        let mut devices = listed.context("cannot list the node's devices")?;

        let earlier = std::mem::take(&mut probes.0);
        let mut reserved = None;
        for device in &mut devices {
            // A loop device shows a file, in which anyone may have forged a pool's filesystem.
            let is_wanted = device.is_named_by(&patterns)
                || (depth == Depth::Everything && !is_loop(device.number));
            let last = earlier.get(&device.number);
            if lock(&self.formats).running.contains(&device.number) {
                device.user = Some("croft is formatting it".into());
            }
            if device.user.is_some() || !is_wanted {
                probes
                    .0
                    .extend(last.map(|probe| (device.number, probe.clone())));
                continue;
            }
            if reserved.is_none() {
                reserved = Some(Reserved::read(&self.config).await);
            }
            let reserved = reserved.as_ref().expect("it has just been read");
            probes.0.extend(
                examine(device, last, reserved)
                    .await
                    .map(|probe| (device.number, probe)),
            );
        }
        Ok(devices)
    }

    /// Returns the pools whose disks are mounted, going by the mount table alone.
    pub(crate) async fn mounted_pools(&self) -> Result<BTreeMap<String, BlockDevice>> {
        let entries: Vec<_> = self.entries().cloned().collect();
        let config = self.config.clone();
        let read = move || table::read().map(|mounts| mounted_pools(&config, &entries, &mounts));
        blocking(read).await.context("cannot read the mount table")
    }
}

/// Lists the disks with all that can be told without opening them.
fn list(
    config: &Config,
    entries: &[PoolEntry],
    directories: &BTreeSet<PathBuf>,
) -> io::Result<Vec<Device>> {
    let numbers = BlockDevice::all()?;
    let usage = Usage::read(config, &numbers)?;
    let mut links = links::read(config, directories)?;
    let mounted = mounted_pools(config, entries, &usage.mounts);

    let mut devices = Vec::new();
    for number in numbers {
        let size = number.size();
        let Some(path) = number
            .path()
            .filter(|path| size.0 > 0 && !usage::is_no_disk(number, path))
        else {
            continue;
        };
        let mut paths = links.remove(&number).unwrap_or_default();
        paths.retain(|link| *link != path);
        paths.push(path);
        let pool = mounted.iter().find(|(_, device)| **device == number);
        devices.push(Device {
            number,
            size,
            is_partition: number.whole().is_some(),
            mounted_as: pool.map(|(pool, _)| pool.clone()),
            user: usage.of(number, &paths),
            paths,
            identity: String::new(),
            content: Content::Unread,
            objection: None,
            is_settled: false,
        });
    }
    Ok(devices)
}

fn mounted_pools(
    config: &Config,
    entries: &[PoolEntry],
    mounts: &[Mount],
) -> BTreeMap<String, BlockDevice> {
    let mut mounted = BTreeMap::new();
    for entry in entries {
        let Ok(directory) = fs::canonicalize(config.on_host(&entry.path)) else {
            continue;
        };
        for mount in mounts
            .iter()
            .filter(|mount| mount.point.parent() == Some(&directory))
        {
            let digits = mount
                .point
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            let pool = format!("{}.{digits}", entry.name);
            if entry_of(&pool) == entry.name {
                mounted.insert(pool, BlockDevice(mount.device));
            }
        }
    }
    mounted
}

/// Opens a device that seems unused, and completes its description. Returns what was read of it.
async fn examine(
    device: &mut Device,
    last: Option<&Probe>,
    reserved: &Result<Reserved>,
) -> Option<Probe> {
    let number = device.number;
    let earlier = last.cloned();
    let (probe, user) = match with_timeout(device.path(), move || read(number, earlier)).await {
        Ok(read) => read,
        Err(error) => {
            device.content = Content::Unknown(format!("{error:#}"));
            return None;
        }
    };
    device.user = user;
    device.identity.clone_from(&probe.disk.identity);
    device.content = probe.content.clone();
    device.is_settled = last == Some(&probe);
    device.objection = match reserved {
        Ok(reserved) => (reserved.includes(&probe.disk)
            || probe.bases.iter().any(|base| reserved.includes(base)))
        .then(|| "it is one of static discovery's".into()),
        Err(error) => Some(format!("it may be one of static discovery's: {error:#}")),
    };
    Some(probe)
}

/// Reads a device, unless `last` still holds. Also says who has it open.
fn read(number: BlockDevice, last: Option<Probe>) -> Result<(Probe, Option<String>)> {
    let disk = open(number)?;
    let writes = disk.writes();
    let content =
        match last.filter(|last| last.disk == disk && last.writes == writes && writes.is_some()) {
            Some(last) => last.content,
            None => content_of(&disk)?,
        };
    let user = match content {
        // Opening it exclusively could make its owner's mount fail.
        Content::Other(_) => None,
        _ => user_of(&disk),
    };
    let bases = number
        .bases()
        .into_iter()
        .map(open)
        .collect::<Result<_>>()?;
    Ok((
        Probe {
            disk,
            bases,
            writes,
            content,
        },
        user,
    ))
}

/// Describes the device that has this number now.
pub fn open(number: BlockDevice) -> Result<Disk> {
    Disk::at(&number.make_node()?, &[])?.context("it is gone")
}

/// Asks libblkid what a device holds.
pub fn content_of(disk: &Disk) -> Result<Content> {
    Ok(match disk.probe()? {
        None if !is_on_luks(BlockDevice(disk.device)) && looks_random(disk)? => Content::Random,
        None => Content::Blank,
        Some(signature) => match signature.pool {
            Some((filesystem, is_finished)) => Content::Pool {
                filesystem,
                is_finished,
            },
            None => Content::Other(signature.name),
        },
    })
}

/// Returns true for an open LUKS device, and for one built on it. Its unwritten blocks read as random
/// bytes. So does all of plain dm-crypt under a wrong key, which LUKS would have refused.
fn is_on_luks(device: BlockDevice) -> bool {
    let mut layers = device.bases().into_iter().chain([device]);
    layers.any(|layer| {
        layer
            .attribute("dm/uuid")
            .is_some_and(|uuid| uuid.starts_with("CRYPT-LUKS"))
    })
}

/// Returns true if each value of a byte is about equally frequent at the start of a device. That is
/// all that shows of plain dm-crypt, or of LUKS with a detached header.
fn looks_random(disk: &Disk) -> Result<bool> {
    const MEAN_COUNT: usize = 256;
    let mut start = Vec::new();
    let mut device = disk.open()?;
    device.rewind()?;
    device
        .take(256 * MEAN_COUNT as u64)
        .read_to_end(&mut start)?;
    let mut counts = [0; 256];
    for byte in start {
        counts[usize::from(byte)] += 1;
    }
    Ok(counts
        .iter()
        .all(|count| (MEAN_COUNT / 2..MEAN_COUNT * 2).contains(count)))
}

/// Says who has a device open. This finds the mounts that the agent's container does not see.
pub fn user_of(disk: &Disk) -> Option<String> {
    if disk.is_claimed() {
        return Some("it is mounted or held open exclusively".into());
    }
    usage::opener(BlockDevice(disk.device))
        .map(|command| format!("the process {command} has it open"))
}
