//! A StorageClass's parameters. No I/O.

use std::time::Duration;

use k8s_openapi::api::storage::v1::StorageClass;

use crate::{
    capacity::largest_volume,
    duration,
    names::DEFAULT_POOL,
    quantity::Bytes,
    volume::{Origin, Ownership, Request, VolumeId, VolumeKind},
};

#[derive(Debug, PartialEq)]
pub struct Parameters {
    /// The pools to choose from, as indexes into the node's.
    pub pools: Vec<usize>,
    pub isolated: bool,
    pub bytes_per_inode: Bytes,
    pub ownership: Ownership,
    pub keep_deleted_for: Option<Duration>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error(
        "unknown StorageClass parameter {0:?}; the valid parameters are bytesPerInode, gid, isolation, \
         keepDeletedFor, mode, pool, uid"
    )]
    Key(String),
    #[error("StorageClass parameter {0} is {1:?}; use {2}")]
    Value(String, String, &'static str),
    #[error("this node has no pool {0:?}; set the StorageClass parameter pool to one of: {1}")]
    Pool(String, String),
}

impl Parameters {
    /// `pools` are the names of the node's pools.
    pub fn of(class: &StorageClass, pools: &[&str]) -> Result<Self, Invalid> {
        let mut named = if let [only] = pools {
            only
        } else {
            DEFAULT_POOL
        };
        let (mut bytes_per_inode, mut ownership) = (Bytes(2048), Ownership::default());
        let mut keep_deleted_for = None;
        let isolated = class
            .parameters
            .as_ref()
            .and_then(|all| all.get("isolation"))
            .is_some_and(|it| it == "image");
        for (key, value) in class.parameters.iter().flatten() {
            let invalid = |advice| Invalid::Value(key.clone(), value.clone(), advice);
            // To `chown`, the largest number means "leave it as it is".
            let id = || {
                value
                    .parse()
                    .ok()
                    .filter(|id| *id != u32::MAX)
                    .ok_or_else(|| invalid("a number such as 999"))
            };
            match key.as_str() {
                "pool" => named = value,
                "isolation" if isolated || value == "none" => {}
                "isolation" => return Err(invalid("image or none")),
                "bytesPerInode" if isolated => {
                    return Err(invalid(
                        "none, as an isolated volume has no limit on inodes",
                    ));
                }
                "bytesPerInode" => {
                    let parsed = value.parse().ok().filter(|bytes| *bytes >= Bytes(512));
                    bytes_per_inode =
                        parsed.ok_or_else(|| invalid("a quantity of at least 512, such as 2Ki"))?;
                }
                "mode" => {
                    let parsed = u32::from_str_radix(value, 8)
                        .ok()
                        .filter(|mode| *mode <= 0o7777);
                    ownership.permissions =
                        parsed.ok_or_else(|| invalid("octal permissions such as 0770"))?;
                }
                "keepDeletedFor" => {
                    let parsed = duration::parse(value)
                        .ok()
                        .filter(|time| !value.is_empty() && time.subsec_nanos() == 0);
                    let time =
                        parsed.ok_or_else(|| invalid("a duration such as 90s, 30m or 168h"))?;
                    keep_deleted_for = Some(time).filter(|time| !time.is_zero());
                }
                "uid" => ownership.uid = id()?,
                "gid" => ownership.gid = id()?,
                _ => return Err(Invalid::Key(key.clone())),
            }
        }
        let find = |name: &str| {
            pools
                .iter()
                .position(|pool| *pool == name)
                .ok_or_else(|| Invalid::Pool(name.into(), pools.join(", ")))
        };
        let pools = named
            .split(',')
            .map(str::trim)
            .map(find)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            pools,
            isolated,
            bytes_per_inode,
            ownership,
            keep_deleted_for,
        })
    }

    pub fn mode(&self, block: bool) -> VolumeKind {
        match (block, self.isolated) {
            (true, _) => VolumeKind::Block,
            (false, true) => VolumeKind::Image,
            (false, false) => VolumeKind::Directory,
        }
    }

    pub fn request(&self, handle: VolumeId, size: Bytes, block: bool, origin: Origin) -> Request {
        let (mode, ownership, keep_deleted_for) =
            (self.mode(block), self.ownership, self.keep_deleted_for);
        let (size, bytes_per_inode) = (
            size.max(mode.smallest()),
            mode.bytes_per_inode(self.bytes_per_inode),
        );
        Request {
            handle,
            mode,
            size,
            bytes_per_inode,
            ownership,
            keep_deleted_for,
            origin,
        }
    }

    /// The largest volume that a pool with this much room admits.
    pub fn largest(&self, room: Bytes, block: bool) -> Bytes {
        let mode = self.mode(block);
        let largest = largest_volume(room, mode.bytes_per_inode(self.bytes_per_inode));
        if largest < mode.smallest() {
            Bytes(0)
        } else {
            largest
        }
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
        assert_eq!(
            (parsed.pools, parsed.ownership),
            (
                vec![2, 1],
                Ownership {
                    uid: 999,
                    gid: 70,
                    permissions: 0o2770
                }
            )
        );
    }

    #[rstest]
    #[case::directory(json!({}), false, 1000, 800)]
    #[case::block(json!({}), true, 1000, 992)]
    #[case::isolated(json!({"isolation": "image"}), false, 1000, 992)]
    #[case::below_the_smallest_xfs(json!({"isolation": "image"}), false, 300, 0)]
    fn says_what_fits(
        #[case] parameters: Value,
        #[case] block: bool,
        #[case] room: u64,
        #[case] expected: u64,
    ) {
        assert_eq!(
            parse(&parameters)
                .unwrap()
                .largest(Bytes(room << 20), block),
            Bytes(expected << 20)
        );
    }

    #[rstest]
    #[case(json!({"isolation": "Image"}), "use image or none")]
    #[case(json!({"isolation": "image", "bytesPerInode": "4Ki"}), "no limit on inodes")]
    #[case(json!({"pool": "ssd,nvme"}), "no pool \"nvme\"")]
    #[case(json!({"pool": ""}), "one of: default, ssd, hdd")]
    #[case(json!({"keepDeletedFor": "7d"}), "168h")]
    #[case(json!({"keepDeletedFor": ""}), "a duration")]
    #[case(json!({"keepDeletedFor": "-1h"}), "a duration")]
    #[case(json!({"mode": "0789"}), "octal")]
    #[case(json!({"mode": "10000"}), "octal")]
    #[case(json!({"uid": "postgres"}), "uid is \"postgres\"")]
    #[case(json!({"gid": "4294967295"}), "gid is")]
    fn says_what_is_wrong(#[case] parameters: Value, #[case] words: &str) {
        let message = parse(&parameters).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
