//! The mount options that a bind mount can honour.

// The flags of mount_setattr(2). They are spelt out so that this crate builds on any system, and a
// test in croft-sys compares them with the kernel's.
const MOUNT_ATTR_RDONLY: u32 = 0x1;
const MOUNT_ATTR_NOSUID: u32 = 0x2;
const MOUNT_ATTR_NODEV: u32 = 0x4;
const MOUNT_ATTR_NOEXEC: u32 = 0x8;
const MOUNT_ATTR__ATIME: u32 = 0x70;
const MOUNT_ATTR_RELATIME: u32 = 0x0;
const MOUNT_ATTR_NOATIME: u32 = 0x10;
const MOUNT_ATTR_STRICTATIME: u32 = 0x20;
const MOUNT_ATTR_NODIRATIME: u32 = 0x80;
const MOUNT_ATTR_NOSYMFOLLOW: u32 = 0x20_0000;

/// Each option with the bits that it decides, and their value.
const OPTIONS: [(&str, u32, u32); 10] = [
    ("ro", MOUNT_ATTR_RDONLY, MOUNT_ATTR_RDONLY),
    ("rw", 0, 0),
    ("nosuid", MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSUID),
    ("nodev", MOUNT_ATTR_NODEV, MOUNT_ATTR_NODEV),
    ("noexec", MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOEXEC),
    (
        "nosymfollow",
        MOUNT_ATTR_NOSYMFOLLOW,
        MOUNT_ATTR_NOSYMFOLLOW,
    ),
    ("nodiratime", MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NODIRATIME),
    ("noatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME),
    ("relatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME),
    ("strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME),
];

/// Changes to the flags that a bind mount inherits from the pool. No restriction is ever lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    mask: u32,
    bits: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "mount option {0:?} cannot apply to a single volume; the valid options are {valid}",
    valid = OPTIONS.map(|(name, ..)| name).join(", ")
)]
pub struct Unsupported(String);

impl Options {
    pub fn parse(options: &[String], read_only: bool) -> Result<Self, Unsupported> {
        let mut names = options
            .iter()
            .flat_map(|list| list.split(','))
            .chain(read_only.then_some("ro"));
        names.try_fold(Self::default(), |all, name| {
            all.with(name).ok_or_else(|| Unsupported(name.into()))
        })
    }

    fn with(self, name: &str) -> Option<Self> {
        let (_, mask, bits) = OPTIONS.iter().find(|(known, ..)| *known == name)?;
        Some(Self {
            mask: self.mask | mask,
            bits: self.bits & !mask | bits,
        })
    }

    /// Returns the `MOUNT_ATTR_*` flags to set.
    pub fn flags_to_set(self) -> u32 {
        self.bits
    }

    /// Returns the `MOUNT_ATTR_*` flags to clear first.
    pub fn flags_to_clear(self) -> u32 {
        self.mask
    }

    pub fn read_only(self) -> bool {
        self.bits & MOUNT_ATTR_RDONLY != 0
    }

    /// Whether a mount with these flags in the mount table is what was asked for.
    pub fn met_by(self, flags: &[String]) -> bool {
        // The table shows strictatime as the absence of the other two.
        let strict = Self {
            mask: 0,
            bits: MOUNT_ATTR_STRICTATIME,
        };
        let actual = flags
            .iter()
            .fold(strict, |all, flag| all.with(flag).unwrap_or(all));
        actual.bits & (self.mask | MOUNT_ATTR_RDONLY) == self.bits
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::inherited_flags_are_fine("rw", false, "rw,nosuid,relatime", true)]
    #[case::read_only_outranks_rw("rw", true, "rw,relatime", false)]
    #[case::unwanted_read_only("rw", false, "ro,relatime", false)]
    #[case::missing_flag("noexec", false, "rw,relatime", false)]
    #[case::last_atime_wins("strictatime,noatime", true, "ro,noatime", true)]
    #[case::strictatime_is_unspoken("strictatime", false, "rw", true)]
    #[case::other_atime("relatime", false, "rw", false)]
    fn compares_with_a_mount(
        #[case] asked: &str,
        #[case] read_only: bool,
        #[case] flags: &str,
        #[case] met: bool,
    ) {
        let flags: Vec<_> = flags.split(',').map(String::from).collect();
        assert_eq!(
            Options::parse(&[asked.into()], read_only)
                .unwrap()
                .met_by(&flags),
            met
        );
    }
}
