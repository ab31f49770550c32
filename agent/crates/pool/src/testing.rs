//! What the unit tests of several modules share.

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Origin, Ownership, ProjectId, Record, Request, VolumeId, VolumeKind},
};

/// Returns the first record of a directory volume of 1Mi.
pub fn new_record() -> Record {
    let request = Request {
        handle: VolumeId::new("pvc-1").unwrap(),
        mode: VolumeKind::Directory,
        size: Bytes(1 << 20),
        bytes_per_inode: Bytes(2048),
        ownership: Ownership::default(),
        keep_deleted_for: None,
        origin: Origin::default(),
    };
    let limit = Amount::for_size(request.size, request.bytes_per_inode);
    Record::new(&request, ProjectId(1), limit)
}
