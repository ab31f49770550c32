//! The data that several benchmarks put into their volumes, and the space that it needs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The size of an XFS block, and of a small file.
pub const BLOCK_BYTES: u64 = 4096;
/// The capacity to request for each empty file: twice what croft's default inode density needs.
pub const BYTES_PER_FILE: u64 = 4096;
/// The number of files that the data of a large source is divided among.
pub const FILES: u64 = 4;
/// Half of the files are in directories of this many, and the other half are all in one.
const FILES_PER_DIRECTORY: u32 = 100;

/// Returns the size of a source volume that holds `data_bytes`. The volume needs free space: croft
/// shares blocks with a clone only if an eighth of the source, or 256Mi, is free.
pub fn volume_size(data_bytes: u64) -> u64 {
    let free_bytes = (data_bytes / 4).min(512 * MIB) + 16 * MIB;
    (data_bytes + free_bytes).next_multiple_of(MIB)
}

/// Returns the path of one of the files of a volume.
pub fn path_of(root: &Path, index: u32) -> PathBuf {
    let directory = match index % 2 {
        0 => "flat".to_owned(),
        _ => (index / 2 / FILES_PER_DIRECTORY).to_string(),
    };
    root.join(directory).join(format!("file-{index}"))
}

/// Fills a volume with empty files.
pub fn create_files(root: &Path, files: u32) -> Result<()> {
    for index in 0..files {
        let path = path_of(root, index);
        let is_first_in_directory = (index / 2).is_multiple_of(FILES_PER_DIRECTORY);
        if is_first_in_directory {
            fs::create_dir_all(path.with_file_name(""))?;
        }
        File::create(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_has_enough_free_space_to_share_its_blocks() {
        for data_bytes in [MIB, 100 * MIB, 2 * GIB, 10 * GIB, 1024 * GIB] {
            let size = volume_size(data_bytes);
            let needed = (size / 8).min(256 * MIB) + 8 * MIB;
            assert!(size - data_bytes > needed, "{data_bytes}");
        }
    }
}
