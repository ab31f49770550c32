//! Exports and restores, against GNU tar and bsdtar.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use croft_archive::{Archive, Layout, Observer};
use croft_model::volume::SectorSize;
use croft_pool::Pool;
use croft_stream::Channel;
use rstest::rstest;

use crate::{
    failure::{assert_contains, error_of},
    host::{EMPTY, Host, id, request},
    tree::{add_unusual_files, assert_same_unusual_tree, set_unusual_metadata},
};

struct NoWarnings;

impl Observer for NoWarnings {
    fn advance(&mut self, _: u64) {}

    fn warn(&mut self, message: String) {
        panic!("{message}");
    }
}

/// Creates the volume `a` with all that an archive can hold, and returns its directory.
fn create_volume(host: &Host, pool: &Pool) -> PathBuf {
    pool.create(&request("a", 32)).unwrap();
    let root = host.path("pool/volumes/a");
    let long = root.join("dir").join("long".repeat(60));
    fs::create_dir_all(&long).unwrap();
    fs::write(long.join("name".repeat(60)), "far").unwrap();
    fs::write(root.join("dir/file"), "content").unwrap();
    add_unusual_files(&root);
    fs::remove_file(root.join("socket")).unwrap();
    set_unusual_metadata(&root);
    root
}

/// Exports the volume `a` to the host's file `archive`.
fn export(host: &Host, pool: &Pool) {
    let mut frames = Vec::new();
    let mut exported = None;
    let mut announce = |what| {
        exported = Some(what);
        Ok(())
    };
    pool.export(
        &id("a"),
        Duration::ZERO,
        &mut announce,
        &mut Channel::writing(&mut frames),
    )
    .unwrap();

    let mut archive = File::create(host.path("archive")).unwrap();
    let mut channel = Channel::reading(&frames[..]);
    croft_archive::pack(
        &exported.unwrap(),
        &mut channel,
        &mut archive,
        &mut NoWarnings,
    )
    .unwrap();
}

/// Restores the host's file `archive` as the volume `b`.
fn restore(host: &Host, pool: &Pool, mebibytes: u64) -> anyhow::Result<()> {
    let mut frames = Vec::new();
    let archive = Archive::open(File::open(host.path("archive"))?)?;
    archive.unpack(
        Layout::Filesystem,
        &mut Channel::writing(&mut frames),
        &mut NoWarnings,
    )?;

    let mut channel = Channel::reading(&frames[..]);
    pool.unpack(
        &request("b", mebibytes),
        SectorSize::default(),
        &mut channel,
    )?;
    pool.complete_unpacked(&id("b"))?;
    Ok(())
}

fn run(host: &Host, script: &str) {
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-ec", script])
        .current_dir(&host.root)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn an_export_restores_to_an_equal_volume() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_volume(&host, &pool);

    export(&host, &pool);
    restore(&host, &pool, 32).unwrap();
    assert_same_unusual_tree(&host.path("pool/volumes/b"), &source);

    // The default ACL of its directory is younger than this file, and so must not reach it.
    let file = host.path("pool/volumes/b/dir/file");
    let acl = rustix::fs::getxattr(file, "system.posix_acl_access", &mut [0; 99]);
    assert_eq!(acl, Err(rustix::io::Errno::NODATA));
}

#[test]
fn gnu_tar_unpacks_an_export_with_all_its_metadata() {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_volume(&host, &pool);

    export(&host, &pool);
    run(
        &host,
        "mkdir pool/out; tar --acls --xattrs --xattrs-include='*' -xf archive -C pool/out",
    );
    // XFS allocates past the end of a file that tar appends to, and tar then extends the file.
    run(
        &host,
        "cd pool; test $(stat -c %b out/sparse) -lt 40000
        fallocate --punch-hole --offset 29M --length 35M out/sparse
        touch --reference volumes/a/sparse out/sparse",
    );
    assert_same_unusual_tree(&host.path("pool/out"), &source);
}

#[test]
fn bsdtar_unpacks_the_data_of_an_export() {
    let host = Host::new();
    let pool = host.pool(&[]);
    create_volume(&host, &pool);

    export(&host, &pool);
    run(
        &host,
        "mkdir pool/out; bsdtar -xf archive -C pool/out
        diff -r --no-dereference -x pipe -x device pool/out pool/volumes/a",
    );
}

#[rstest]
#[case("--format=posix --sparse --sparse-version=0.0")]
#[case("--format=posix --sparse --sparse-version=0.1")]
#[case("--format=posix --sparse --gzip")]
fn a_pax_archive_of_gnu_tar_restores_with_all_its_metadata(#[case] options: &str) {
    let host = Host::new();
    let pool = host.pool(&[]);
    let source = create_volume(&host, &pool);

    run(
        &host,
        &format!("tar {options} --acls --xattrs -cf archive -C pool/volumes/a ."),
    );
    restore(&host, &pool, 32).unwrap();
    assert_same_unusual_tree(&host.path("pool/volumes/b"), &source);
}

/// These formats keep no fractions of a second.
#[rstest]
#[case("tar")]
#[case("tar --sparse --gzip")]
#[case("bsdtar")]
#[case("bsdtar --format=pax --gzip")]
fn an_ordinary_archive_restores_with_its_data_and_owners(#[case] program: &str) {
    let host = Host::new();
    let pool = host.pool(&[]);
    create_volume(&host, &pool);

    run(&host, &format!("{program} -cf archive -C pool/volumes/a ."));
    restore(&host, &pool, 96).unwrap();
    run(
        &host,
        r"cd pool/volumes
        diff -r --no-dereference -x pipe -x device a b
        list() (cd $1; find . -printf '%p %y %m %U %G %n %Ts %l\n' | sort | sha1sum)
        test $(list a | cut -c -40) = $(list b | cut -c -40)",
    );
}

#[test]
fn an_archive_past_the_limit_leaves_nothing() {
    let host = Host::new();
    let pool = host.pool(&[]);

    run(&host, "yes | head -c 9000000 >large; tar -cf archive large");
    assert_contains(&error_of(restore(&host, &pool, 8)), "into a volume of 8Mi");
    assert_eq!(host.list("pool/volumes"), EMPTY);
    assert_eq!(host.list("pool/records"), EMPTY);
}
