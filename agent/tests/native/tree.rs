//! A tree with every kind of file and of metadata, and the comparison of its copies.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, chown, lchown, symlink},
    },
    path::Path,
    process::Command,
};

use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lsetxattr, makedev, mknodat};

use crate::host::MIB;

/// An access control list that lets user 7 read.
const ACL: &[u8] =
    b"\x02\0\0\0\x01\0\x07\0\xff\xff\xff\xff\x02\0\x04\0\x07\0\0\0\x04\0\x05\0\xff\xff\xff\xff\
    \x10\0\x05\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";

/// The file capability to bind low ports.
const CAPABILITY: &[u8] = b"\x01\0\0\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// The path, name and value of each extended attribute that a copy must keep.
const XATTRS: [(&str, &str, &[u8]); 5] = [
    ("dir/file", "user.note", b"\0kept"),
    ("dir/file", "security.capability", CAPABILITY),
    ("link", "trusted.note", b""),
    ("dir", "system.posix_acl_default", ACL),
    ("sparse", "system.posix_acl_access", ACL),
];

/// Adds links, special files, a name that is not UTF-8 and a sparse file to a directory that has
/// `dir/file`.
pub fn add_unusual_files(source: &Path) {
    fs::hard_link(source.join("dir/file"), source.join("again")).unwrap();
    symlink("/etc/passwd", source.join("link")).unwrap();
    fs::hard_link(source.join("link"), source.join("link too")).unwrap();
    fs::write(source.join(OsStr::from_bytes(b"\xff\n")), "odd").unwrap();

    for (name, file_type) in [
        ("pipe", FileType::Fifo),
        ("socket", FileType::Socket),
        ("device", FileType::CharacterDevice),
    ] {
        mknodat(CWD, source.join(name), file_type, Mode::RWXU, makedev(1, 3)).unwrap();
    }

    let sparse = File::create(source.join("sparse")).unwrap();
    sparse.write_all_at(&vec![7; 9 << 20], 20 * MIB).unwrap();
    sparse.set_len(64 * MIB).unwrap();
}

/// Sets owners, special mode bits and extended attributes on the files of [`add_unusual_files`].
pub fn set_unusual_metadata(source: &Path) {
    lchown(source.join("link"), Some(5), Some(6)).unwrap();
    chown(source.join("again"), Some(999), Some(70)).unwrap();
    for (path, mode) in [("again", 0o6755), ("dir", 0o2500), (".", 0o1710)] {
        fs::set_permissions(source.join(path), Permissions::from_mode(mode)).unwrap();
    }
    for (path, name, value) in XATTRS {
        lsetxattr(source.join(path), name, value, XattrFlags::empty()).unwrap();
    }
}

/// Asserts that `copy` equals a tree that both of the functions above have worked on.
#[track_caller]
pub fn assert_same_unusual_tree(copy: &Path, source: &Path) {
    assert_eq!(describe_tree(copy), describe_tree(source));
    let sparse = fs::metadata(copy.join("sparse")).unwrap();
    assert_eq!(sparse.blocks() * 512, 9 * MIB);
    for (path, name, value) in XATTRS {
        let mut buffer = [0; 99];
        let length = lgetxattr(copy.join(path), name, &mut buffer).unwrap();
        assert_eq!(&buffer[..length], value, "{name}");
    }
}

/// Lists a tree's metadata and checksums with standard tools, which share no code with croft.
fn describe_tree(root: &Path) -> String {
    let script = r"
        find . -printf '%p %y %m %U %G %n %T@ %l\n' | sort
        find . -type f -exec sha1sum {} + | sort
        stat -c '%t %T' device";
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(root)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
