//! The names that clusters store. None of them can ever change.

use ring::digest::{SHA256, digest};

pub const DRIVER: &str = "croft.local";
pub const TOPOLOGY_LABEL: &str = "topology.croft.local/node";
pub const BUILTIN_LABEL: &str = "croft.local/builtin";
/// The annotation that says which disk a static PV was made for.
pub const DISK_IDENTITY: &str = "croft.local/disk";
/// Marks the PVs that croft provisions, so that discovery need not be sent every change to them.
pub const DYNAMIC_LABEL: &str = "croft.local/dynamic";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const DEFAULT_POOL: &str = "default";
/// The keys of a PV's `volumeAttributes`.
pub const POOL_ATTRIBUTE: &str = "pool";
pub const POOL_UUID_ATTRIBUTE: &str = "poolUUID";

/// The node that this agent serves.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// The value of [`TOPOLOGY_LABEL`]: node names may be longer than label values.
    pub topology: String,
}

impl Node {
    pub fn new(name: String) -> Self {
        let topology = if name.len() <= 63 {
            name.clone()
        } else {
            format!("{}-{}", stem(&name, 46), hash(&name))
        };
        Self { name, topology }
    }
}

/// At most `length` characters of an object's name, ending in one that a name may end in.
pub fn stem(name: &str, length: usize) -> &str {
    name[..name.floor_char_boundary(length)].trim_end_matches(['-', '.'])
}

/// Sixteen hexadecimal digits that are the same in every version.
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
        for (cut, rest) in [('.', 17), ('-', 17), ('.', 206)] {
            let name = |end| format!("{}{cut}{}{end}", "a".repeat(45), "b".repeat(rest));
            let [one, two] = ["1", "2"].map(|end| Node::new(name(end)).topology);
            assert!(
                one.len() == 62 && one.starts_with(&format!("{}-", "a".repeat(45))),
                "{one}"
            );
            assert_ne!(one, two);
        }
    }

    #[test]
    fn the_hash_is_the_start_of_sha256() {
        assert_eq!(hash("abc"), "ba7816bf8f01cfea");
    }
}
