//! Parses and checks a StorageClass's parameters.
//!
//! To add a parameter:
//!
//! 1. Add its key to `KEYS`, and an arm that checks its value to `Parameters::set`.
//! 2. Carry the value to the code that acts on it. The fields of [`Parameters`] and [`Request`] are
//!    released API, so a new value needs a new type beside them.
//! 3. Add it to `agent/deploy/chart/values.schema.json`, to the table in `docs/configuration.md`
//!    and to the tests below.

use std::time::Duration;

use k8s_openapi::api::storage::v1::StorageClass;

use crate::{
    capacity::largest_volume,
    duration,
    names::{DEFAULT_POOL, names_pool},
    quantity::Bytes,
    volume::{Origin, Ownership, Request, SectorSize, VolumeId, VolumeKind},
};

/// The key with which a StorageClass of any CSI driver asks for a type of filesystem.
const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

/// The key that bounds how long a copy of a volume in use may pause its pods.
pub(crate) const MAX_PAUSE: &str = "maxPause";

/// The key that says on which node a clone or a restore is made.
const PLACEMENT: &str = "placement";

/// The key that allows ReadWriteMany and ReadOnlyMany.
const SHARED_ACCESS: &str = "sharedAccess";

/// The largest `maxPause`.
pub const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// The keys of all parameters, in the order in which an error lists them.
const KEYS: [&str; 12] = [
    "bytesPerInode",
    FS_TYPE,
    "gid",
    "isolation",
    "keepDeletedFor",
    MAX_PAUSE,
    "mode",
    PLACEMENT,
    "pool",
    "sectorSize",
    SHARED_ACCESS,
    "uid",
];

/// The `bytesPerInode` of a StorageClass that sets none.
pub const DEFAULT_BYTES_PER_INODE: Bytes = Bytes(2048);
const MIN_BYTES_PER_INODE: Bytes = Bytes(512);

/// The checked parameters of a StorageClass, with defaults for those that it leaves out.
#[derive(Debug, PartialEq)]
pub struct Parameters {
    /// `pool`: the pools to choose from, as indexes into the entries of `pools`. See [`PoolChoice`].
    pub pools: Vec<usize>,
    /// `isolation: image`: each filesystem volume gets an XFS of its own.
    pub isolated: bool,
    /// `bytesPerInode`: a volume may have one inode for every this many bytes of its size.
    pub bytes_per_inode: Bytes,
    /// `uid`, `gid` and `mode`: the owner and permissions of a new volume.
    pub ownership: Ownership,
    /// `keepDeletedFor`: how long a deleted volume's data is kept. `None` erases it at once.
    pub keep_deleted_for: Option<Duration>,
}

/// Why a StorageClass's parameters cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    /// A parameter has this unknown key.
    #[error(
        "unknown StorageClass parameter {0:?}; the valid parameters are {valid}",
        valid = KEYS.join(", ")
    )]
    Key(String),
    /// A parameter has a wrong value. Holds the key, the value and what to use instead.
    #[error("StorageClass parameter {0} is {1:?}; use {2}")]
    Value(String, String, &'static str),
    /// The node lacks a pool. Holds the name that was asked for and the names that the node has.
    #[error("this node has no pool {0:?}; set the StorageClass parameter pool to one of: {1}")]
    Pool(String, String),
}

impl Parameters {
    /// Parses the parameters of `class`. `pools` are the names of the entries of `pools`.
    pub fn of(class: &StorageClass, pools: &[&str]) -> Result<Self, Invalid> {
        let mut parameters = Self {
            pools: Vec::new(),
            // Read first, because it decides whether `bytesPerInode` is allowed.
            isolated: value_of(class, "isolation") == Some("image"),
            bytes_per_inode: DEFAULT_BYTES_PER_INODE,
            ownership: Ownership::default(),
            keep_deleted_for: None,
        };
        for (key, value) in class.parameters.iter().flatten() {
            parameters.set(key, value)?;
        }

        // Read last, because a wrong value is wrong on every node, and a pool may be on another.
        parameters.pools = PoolChoice::of(class, pools).indexes(pools)?;
        Ok(parameters)
    }

    /// Checks one parameter and stores its value. Every key in [`KEYS`] has an arm here.
    fn set(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        let invalid = |advice| Invalid::Value(key.into(), value.into(), advice);
        match key {
            "bytesPerInode" if self.isolated => {
                return Err(invalid(
                    "none, as an isolated volume has no limit on inodes",
                ));
            }
            "bytesPerInode" => self.bytes_per_inode = parse_inode_ratio(value).map_err(invalid)?,
            // Read by `pool_fs_type`.
            FS_TYPE => check_fs_type(value, self.isolated).map_err(invalid)?,
            "gid" => self.ownership.gid = parse_owner_id(value).map_err(invalid)?,
            "isolation" => check_isolation(value).map_err(invalid)?,
            "keepDeletedFor" => self.keep_deleted_for = parse_retention(value).map_err(invalid)?,
            // Read by `max_pause`.
            MAX_PAUSE => _ = parse_max_pause(value).map_err(invalid)?,
            "mode" => self.ownership.permissions = parse_permissions(value).map_err(invalid)?,
            // Read by `follows_consumer`.
            PLACEMENT => check_placement(value).map_err(invalid)?,
            // Checked by `PoolChoice`.
            "pool" => {}
            // Read by `sector_size`.
            "sectorSize" => _ = parse_sector_size(value).map_err(invalid)?,
            // Read by `has_shared_access`.
            SHARED_ACCESS => check_boolean(value).map_err(invalid)?,
            "uid" => self.ownership.uid = parse_owner_id(value).map_err(invalid)?,
            _ => return Err(Invalid::Key(key.into())),
        }
        Ok(())
    }

    /// Returns the kind of volume for a PVC. `block` is true if its `volumeMode` is `Block`.
    pub fn mode(&self, block: bool) -> VolumeKind {
        if block {
            VolumeKind::Block
        } else if self.isolated {
            VolumeKind::Image
        } else {
            VolumeKind::Directory
        }
    }

    /// Returns the request for a volume with these parameters. A size below the smallest for its
    /// kind is raised to that.
    pub fn request(&self, handle: VolumeId, size: Bytes, block: bool, origin: Origin) -> Request {
        let kind = self.mode(block);
        Request {
            handle,
            mode: kind,
            size: size.max(kind.smallest()),
            bytes_per_inode: kind.bytes_per_inode(self.bytes_per_inode),
            ownership: self.ownership,
            keep_deleted_for: self.keep_deleted_for,
            origin,
        }
    }

    /// Returns the size of the largest volume with these parameters that fits in a pool's
    /// `available` space, or zero if none does.
    pub fn largest(&self, available: Bytes, block: bool) -> Bytes {
        let kind = self.mode(block);
        let largest = largest_volume(available, kind.bytes_per_inode(self.bytes_per_inode));
        if largest < kind.smallest() {
            Bytes(0)
        } else {
            largest
        }
    }
}

/// Returns a StorageClass with these parameters, for a request that carries nothing else of one.
pub fn class_with(parameters: impl IntoIterator<Item = (String, String)>) -> StorageClass {
    StorageClass {
        parameters: Some(parameters.into_iter().collect()),
        ..StorageClass::default()
    }
}

/// Returns the `sectorSize` of a StorageClass whose parameters [`Parameters::of`] accepts.
pub fn sector_size(class: &StorageClass) -> SectorSize {
    let parsed = value_of(class, "sectorSize").and_then(|value| parse_sector_size(value).ok());
    parsed.unwrap_or_default()
}

/// Returns the `maxPause` of a StorageClass whose parameters [`Parameters::of`] accepts. It is zero
/// by default, so that a clone waits until its source is unmounted.
pub fn max_pause(class: &StorageClass) -> Duration {
    let parsed = value_of(class, MAX_PAUSE).and_then(|value| parse_max_pause(value).ok());
    parsed.unwrap_or_default()
}

/// Returns true if the StorageClass makes a clone or a restore on the node that was chosen for its
/// pod. By default, that is made on its source's node.
pub fn follows_consumer(class: &StorageClass) -> bool {
    value_of(class, PLACEMENT) == Some("consumer")
}

/// Returns true if the StorageClass serves ReadWriteMany and ReadOnlyMany, on the volume's node.
pub fn has_shared_access(class: &StorageClass) -> bool {
    value_of(class, SHARED_ACCESS) == Some("true")
}

/// Returns the type of filesystem that a StorageClass requires of the pool for this kind of volume.
/// Only a directory volume has its pool's type.
pub fn pool_fs_type(class: &StorageClass, kind: VolumeKind) -> Option<String> {
    let value = class.parameters.as_ref()?.get(FS_TYPE)?;
    (kind == VolumeKind::Directory && !value.is_empty()).then(|| value.clone())
}

/// Returns the error for a StorageClass that asks for the filesystem `wanted`, in a pool that is of
/// the type `found`, or of one without project quotas.
pub fn other_fs_type(wanted: &str, found: Option<&str>) -> Invalid {
    let advice = match found {
        Some("xfs") => "xfs, as a directory volume is part of its pool, which is XFS",
        Some("ext4") => "ext4, as a directory volume is part of its pool, which is ext4",
        _ => "no such parameter, as the pool is neither XFS nor ext4",
    };
    Invalid::Value(FS_TYPE.into(), wanted.into(), advice)
}

/// What to use in place of a wrong value. It ends the message of [`Invalid::Value`].
type Advice = &'static str;

fn parse_inode_ratio(value: &str) -> Result<Bytes, Advice> {
    match value.parse() {
        Ok(bytes) if bytes >= MIN_BYTES_PER_INODE => Ok(bytes),
        _ => Err("a quantity of at least 512, such as 2Ki"),
    }
}

fn parse_sector_size(value: &str) -> Result<SectorSize, Advice> {
    let bytes = value.parse::<Bytes>().ok();
    let size = bytes.and_then(|bytes| SectorSize::from_bytes(bytes.0));
    size.ok_or("512 or 4096")
}

pub(crate) fn parse_max_pause(value: &str) -> Result<Duration, Advice> {
    match duration::parse(value) {
        Ok(pause) if pause <= LONGEST_PAUSE => Ok(pause),
        _ => Err("a duration of up to 1h, such as 500ms or 5s; 0s waits for an unmount"),
    }
}

fn parse_owner_id(value: &str) -> Result<u32, Advice> {
    match value.parse() {
        // To `chown`, the largest number means "leave the owner as it is".
        Ok(id) if id != u32::MAX => Ok(id),
        _ => Err("a number such as 999"),
    }
}

fn check_fs_type(value: &str, isolated: bool) -> Result<(), Advice> {
    match (value, isolated) {
        ("" | "xfs", _) | ("ext4", false) => Ok(()),
        (_, true) => Err("xfs, which every isolated volume is"),
        (_, false) => Err("the type of the pool's filesystem: xfs or ext4"),
    }
}

fn check_placement(value: &str) -> Result<(), Advice> {
    match value {
        "source" | "consumer" => Ok(()),
        _ => Err("source or consumer"),
    }
}

fn check_boolean(value: &str) -> Result<(), Advice> {
    match value {
        "true" | "false" => Ok(()),
        _ => Err("\"true\" or \"false\""),
    }
}

fn check_isolation(value: &str) -> Result<(), Advice> {
    match value {
        "image" | "none" => Ok(()),
        _ => Err("image or none"),
    }
}

/// Parses `keepDeletedFor`, which a record stores in whole seconds. Zero gives `None`.
pub(crate) fn parse_retention(value: &str) -> Result<Option<Duration>, Advice> {
    const ADVICE: Advice = "a duration such as 90s, 30m or 7d";

    let retention = duration::parse(value).map_err(|_| ADVICE)?;
    if retention.subsec_nanos() != 0 {
        return Err(ADVICE);
    }
    if retention.is_zero() {
        return Ok(None);
    }
    Ok(Some(retention))
}

fn parse_permissions(value: &str) -> Result<u32, Advice> {
    match u32::from_str_radix(value, 8) {
        Ok(permissions) if permissions <= 0o7777 => Ok(permissions),
        _ => Err("octal permissions such as 0770"),
    }
}

fn value_of<'a>(class: &'a StorageClass, key: &str) -> Option<&'a str> {
    class.parameters.as_ref()?.get(key).map(String::as_str)
}

/// The names in a StorageClass's `pool` parameter. Each may stand for any number of a node's pools.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolChoice(Vec<String>);

impl PoolChoice {
    /// Reads the parameter. Without it, the only one of `entries` is used, or else `default`. That
    /// does not depend on which pools a node has, so a StorageClass means the same everywhere.
    pub fn of(class: &StorageClass, entries: &[&str]) -> Self {
        let names = match (value_of(class, "pool"), entries) {
            (Some(names), _) => names,
            (None, [only]) => only,
            (None, _) => DEFAULT_POOL,
        };
        Self(names.split(',').map(|name| name.trim().into()).collect())
    }

    /// Returns the first name, for a message.
    pub fn first(&self) -> &str {
        &self.0[0]
    }

    /// Returns those of `pools` that are named, in the order of the names.
    pub fn among<'a, T>(
        &self,
        pools: impl IntoIterator<Item = &'a T>,
        name_of: fn(&T) -> &str,
    ) -> Vec<&'a T> {
        let position = |pool: &T| {
            self.0
                .iter()
                .position(|name| names_pool(name, name_of(pool)))
        };
        let mut named: Vec<_> = pools
            .into_iter()
            .filter(|pool| position(pool).is_some())
            .collect();
        named.sort_by_key(|pool| position(pool));
        named
    }

    fn indexes(&self, entries: &[&str]) -> Result<Vec<usize>, Invalid> {
        let index_of = |name: &String| {
            let index = entries.iter().position(|entry| names_pool(entry, name));
            index.ok_or_else(|| Invalid::Pool(name.clone(), entries.join(", ")))
        };
        self.0.iter().map(index_of).collect()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::class;

    fn parse(parameters: &Value) -> Result<Parameters, Invalid> {
        Parameters::of(
            &class(&json!({ "parameters": parameters })),
            &["default", "ssd", "hdd"],
        )
    }

    #[test]
    fn reads_a_list_of_pools_and_an_owner() {
        let parsed =
            parse(&json!({"pool": "hdd, ssd", "mode": "2770", "uid": "999", "gid": "70"})).unwrap();
        let ownership = Ownership {
            uid: 999,
            gid: 70,
            permissions: 0o2770,
        };
        assert_eq!(parsed.pools, [2, 1]);
        assert_eq!(parsed.ownership, ownership);
    }

    #[rstest]
    #[case("ext4", VolumeKind::Directory, Some("ext4"))]
    #[case("", VolumeKind::Directory, None)]
    #[case("ext4", VolumeKind::Block, None)]
    #[case("xfs", VolumeKind::Image, None)]
    fn only_a_directory_volume_needs_a_pool_of_its_type(
        #[case] value: &str,
        #[case] kind: VolumeKind,
        #[case] expected: Option<&str>,
    ) {
        let class = class(&json!({"parameters": {FS_TYPE: value}}));
        assert_eq!(pool_fs_type(&class, kind).as_deref(), expected);
    }

    #[test]
    fn every_listed_key_is_known() {
        for key in KEYS {
            let outcome = parse(&json!({ key: "" }));
            assert!(!matches!(outcome, Err(Invalid::Key(_))), "{key}");
        }
    }

    #[rstest]
    #[case::directory(json!({}), false, 1000, 800)]
    #[case::block(json!({}), true, 1000, 992)]
    #[case::isolated(json!({"isolation": "image"}), false, 1000, 992)]
    #[case::below_the_smallest_xfs(json!({"isolation": "image"}), false, 300, 0)]
    fn says_what_fits(
        #[case] parameters: Value,
        #[case] block: bool,
        #[case] available_mib: u64,
        #[case] expected_mib: u64,
    ) {
        let parameters = parse(&parameters).unwrap();
        let largest = parameters.largest(Bytes(available_mib << 20), block);
        assert_eq!(largest, Bytes(expected_mib << 20));
    }

    #[rstest]
    #[case(json!({"isolation": "Image"}), "use image or none")]
    #[case(json!({"isolation": "image", "bytesPerInode": "4Ki"}), "no limit on inodes")]
    #[case(json!({"pool": "ssd,nvme"}), "no pool \"nvme\"")]
    #[case(json!({"pool": ""}), "one of: default, ssd, hdd")]
    #[case(json!({"keepDeletedFor": "1w"}), "7d")]
    #[case(json!({"keepDeletedFor": ""}), "a duration")]
    #[case(json!({"keepDeletedFor": "-1h"}), "a duration")]
    #[case(json!({FS_TYPE: "btrfs"}), "xfs or ext4")]
    #[case(json!({FS_TYPE: "ext4", "isolation": "image"}), "use xfs")]
    #[case(json!({"sectorSize": "1024"}), "512 or 4096")]
    #[case(json!({"mode": "0789"}), "octal")]
    #[case(json!({"mode": "10000"}), "octal")]
    #[case(json!({"uid": "postgres"}), "uid is \"postgres\"")]
    #[case(json!({"gid": "4294967295"}), "gid is")]
    fn says_what_is_wrong(#[case] parameters: Value, #[case] words: &str) {
        let message = parse(&parameters).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }

    #[rstest]
    #[case::every_disk(Some("nvme"), &["nvme.0000000a", "nvme.0000000b"])]
    #[case::one_disk(Some("nvme.0000000b"), &["nvme.0000000b"])]
    #[case::in_order(Some("nvme.0000000b, hdd, nvme"), &["nvme.0000000b", "hdd", "nvme.0000000a"])]
    #[case::on_other_nodes(Some("default,hdd"), &["hdd"])]
    #[case::never_another_than_the_default(None, &[])]
    fn a_class_draws_on_the_pools_that_a_node_has(
        #[case] parameter: Option<&str>,
        #[case] expected: &[&str],
    ) {
        let entries = ["default", "hdd", "nvme"];
        let class = class_with(parameter.map(|names| ("pool".into(), names.into())));
        Parameters::of(&class, &entries).unwrap();

        let on_node = ["hdd", "nvme.0000000a", "nvme.0000000b"];
        let chosen = PoolChoice::of(&class, &entries).among(&on_node, |name| name);
        assert_eq!(Vec::from_iter(chosen.into_iter().copied()), expected);
    }
}
