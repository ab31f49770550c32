//! The names that clusters store. None of them can ever change.

use ring::digest::{SHA256, digest};
use uuid::Uuid;

/// The name of the CSI driver, and the `provisioner` of its StorageClasses.
pub const DRIVER: &str = "croft.local";
/// The node label that a PV's node affinity selects.
pub const TOPOLOGY_LABEL: &str = "topology.croft.local/node";
/// The label on the objects that the reconciler keeps as declared.
pub const BUILTIN_LABEL: &str = "croft.local/builtin";
/// The annotation that says which disk a static PV was made for.
pub const DISK_IDENTITY: &str = "croft.local/disk";
/// The label on the PVs that croft provisions, so that discovery's watch can leave them out.
pub const DYNAMIC_LABEL: &str = "croft.local/dynamic";
/// With `watchByLabel`, the label on a PVC or a PV that says which node's agent watches it.
pub const WATCHED_BY_LABEL: &str = "croft.local/watched-by";
/// The value of [`WATCHED_BY_LABEL`] for every node. No node has a name in capitals.
pub const ALL_NODES: &str = "ALL";
/// With `watchByLabel`, the label without which a Released PV's data is not deleted.
pub const RELEASE_CHECKED_LABEL: &str = "croft.local/release-checked";
/// A static PV's provisioner is this prefix, its node's name, and perhaps `-` and the Node's UID.
pub const STATIC_PROVISIONER_PREFIX: &str = "local-volume-provisioner-";
/// Kubernetes's annotation for the provisioner that created a PV.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The name of the pool that is used if none is configured or asked for.
pub const DEFAULT_POOL: &str = "default";
/// The key of the pool's name in a PV's `volumeAttributes`.
pub const POOL_ATTRIBUTE: &str = "pool";
/// The key of the pool's UUID in a PV's `volumeAttributes`.
pub const POOL_UUID_ATTRIBUTE: &str = "poolUUID";
/// The key of the sector size in a PV's `volumeAttributes`, which is there unless that is 4096. It
/// is also the StorageClass's parameter.
pub const SECTOR_SIZE_ATTRIBUTE: &str = "sectorSize";

/// The annotation in which a PVC sets `keepDeletedFor` for its volume.
pub const KEEP_DELETED_FOR: &str = "croft.local/keep-deleted-for";
/// The label of the filesystem of a device pool.
pub const POOL_LABEL: &str = "croft-pool";
/// The label of that filesystem until it is first mounted. It has never held data.
pub const UNFINISHED_POOL_LABEL: &str = "croft-new";

/// How many digits of its filesystem's UUID are in the name of a device pool.
const DISK_DIGITS: usize = 8;
/// The length of the longest label value that Kubernetes accepts.
pub const MAX_LABEL_VALUE: usize = 63;

/// The node that this agent serves.
#[derive(Clone, Debug)]
pub struct Node {
    /// The name of the Node object.
    pub name: String,
    /// The value of [`TOPOLOGY_LABEL`]: the name, shortened if it is too long for a label value.
    pub topology: String,
}

impl Node {
    /// Returns the node with this name.
    pub fn new(name: String) -> Self {
        let topology = if name.len() <= MAX_LABEL_VALUE {
            name.clone()
        } else {
            format!("{}-{}", stem(&name, 46), hash(&name))
        };
        Self { name, topology }
    }
}

/// Returns the name of the pool that an entry of `pools` has on the filesystem with this UUID. No
/// entry can have such a name, since it holds a dot.
pub fn device_pool(entry: &str, filesystem: Uuid) -> String {
    format!("{entry}.{}", &filesystem.to_string()[..DISK_DIGITS])
}

/// Returns the name of the entry of `pools` that a pool comes from.
pub fn entry_of(pool: &str) -> &str {
    let is_disk = |digits: &str| {
        digits.len() == DISK_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    match pool.split_once('.') {
        Some((entry, digits)) if is_disk(digits) => entry,
        _ => pool,
    }
}

/// Returns true if `name` stands for this pool: it is the pool's own name, or that of its entry.
pub fn names_pool(name: &str, pool: &str) -> bool {
    name == pool || name == entry_of(pool)
}

/// Returns at most the first `length` bytes of an object's name, without a trailing `-` or `.`, in
/// which a name may not end.
pub fn stem(name: &str, length: usize) -> &str {
    name[..name.floor_char_boundary(length)].trim_end_matches(['-', '.'])
}

/// Returns a hash of sixteen hexadecimal digits. It is stored, so every version must agree on it.
pub fn hash(text: &(impl AsRef<[u8]> + ?Sized)) -> String {
    digest(&SHA256, text.as_ref()).as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_too_long_for_a_label_is_shortened() {
        assert_eq!(Node::new("n".repeat(63)).topology, "n".repeat(63));

        let stem = "a".repeat(45);
        for (separator, tail_length) in [('.', 17), ('-', 17), ('.', 206)] {
            let common = format!("{stem}{separator}{}", "b".repeat(tail_length));
            let first = Node::new(format!("{common}1")).topology;
            let second = Node::new(format!("{common}2")).topology;
            assert_eq!(first.len(), 62, "{first}");
            assert!(first.starts_with(&format!("{stem}-")), "{first}");
            assert_ne!(first, second);
        }
    }

    #[test]
    fn the_hash_is_the_start_of_sha256() {
        assert_eq!(hash("abc"), "ba7816bf8f01cfea");
    }
}
