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

/// A mount option, in terms of `MOUNT_ATTR_*` flags.
struct KnownOption {
    name: &'static str,
    /// The flags that the option decides.
    mask: u32,
    /// The value that the option gives those flags.
    bits: u32,
}

const fn option(name: &'static str, mask: u32, bits: u32) -> KnownOption {
    KnownOption { name, mask, bits }
}

const OPTIONS: [KnownOption; 10] = [
    option("ro", MOUNT_ATTR_RDONLY, MOUNT_ATTR_RDONLY),
    option("rw", 0, 0),
    option("nosuid", MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSUID),
    option("nodev", MOUNT_ATTR_NODEV, MOUNT_ATTR_NODEV),
    option("noexec", MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOEXEC),
    option(
        "nosymfollow",
        MOUNT_ATTR_NOSYMFOLLOW,
        MOUNT_ATTR_NOSYMFOLLOW,
    ),
    option("nodiratime", MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NODIRATIME),
    option("noatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME),
    option("relatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME),
    option("strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME),
];

/// Changes to the flags that a bind mount inherits from the pool. No restriction is ever lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    /// The flags that the options decide.
    mask: u32,
    /// The value of those flags.
    bits: u32,
}

/// The error for a mount option that a bind mount cannot honour.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "mount option {0:?} cannot apply to a single volume; the valid options are {valid}",
    valid = OPTIONS.map(|option| option.name).join(", ")
)]
pub struct Unsupported(String);

impl Options {
    /// Parses a PV's `mountOptions`, each of which may be a comma-separated list. The last of
    /// several atime options wins, and `read_only` adds `ro`.
    pub fn parse(options: &[String], read_only: bool) -> Result<Self, Unsupported> {
        let mut names: Vec<&str> = options.iter().flat_map(|list| list.split(',')).collect();
        if read_only {
            names.push("ro");
        }

        let mut parsed = Self::default();
        for name in names {
            parsed = parsed.with(name).ok_or_else(|| Unsupported(name.into()))?;
        }
        Ok(parsed)
    }

    /// Returns these options with one more applied, or `None` if its name is unknown.
    fn with(self, name: &str) -> Option<Self> {
        let option = OPTIONS.iter().find(|option| option.name == name)?;
        Some(Self {
            mask: self.mask | option.mask,
            bits: (self.bits & !option.mask) | option.bits,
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

    /// Returns true if the mount is to be read-only.
    pub fn read_only(self) -> bool {
        self.bits & MOUNT_ATTR_RDONLY != 0
    }

    /// Returns true if a mount with these `flags` in the mount table satisfies the options. It may
    /// have inherited further flags, except `ro`.
    pub fn met_by(self, flags: &[String]) -> bool {
        // The mount table shows strictatime as the absence of noatime and relatime.
        let mut actual = Self {
            mask: 0,
            bits: MOUNT_ATTR_STRICTATIME,
        };
        for flag in flags {
            actual = actual.with(flag).unwrap_or(actual);
        }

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
    #[case::strictatime_is_not_listed("strictatime", false, "rw", true)]
    #[case::other_atime("relatime", false, "rw", false)]
    fn compares_with_a_mount(
        #[case] asked: &str,
        #[case] read_only: bool,
        #[case] flags: &str,
        #[case] met: bool,
    ) {
        let flags: Vec<_> = flags.split(',').map(String::from).collect();
        let options = Options::parse(&[asked.into()], read_only).unwrap();
        assert_eq!(options.met_by(&flags), met);
    }
}
