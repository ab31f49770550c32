//! The data that `write` steps produce, and the shell scripts that write, hash and compare it.

use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY};

use crate::digest::hex;

/// The length of a pattern's line, with its newline. The length is prime, so that no two blocks
/// within 16 MiB are alike.
const LINE_LENGTH: usize = 4093;

/// One random line, repeated up to a number of bytes. `yes` can produce it anywhere.
#[derive(Debug, Clone)]
pub struct Pattern {
    /// The line, without its newline.
    pub line: String,
    pub bytes: usize,
}

impl Pattern {
    /// Returns the pattern that `seed` decides.
    pub fn new(seed: u64, bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let line = (1..LINE_LENGTH).map(|_| random.alphanumeric()).collect();
        Self { line, bytes }
    }

    /// Returns the hash that `sha1sum` prints for this data.
    pub fn sha1(&self) -> String {
        let line = format!("{}\n", self.line);
        let mut hasher = Hasher::new(&SHA1_FOR_LEGACY_USE_ONLY);
        for _ in 0..self.bytes / LINE_LENGTH {
            hasher.update(line.as_bytes());
        }
        hasher.update(&line.as_bytes()[..self.bytes % LINE_LENGTH]);
        hex(hasher.finish())
    }
}

/// Shell scripts that each take a path, a pattern's line and its number of bytes.
pub struct Scripts {
    /// Writes the pattern, and syncs it unless a fourth argument is empty.
    pub write: &'static str,
    /// Prints the SHA-1 hash of the data.
    pub hash: &'static str,
    /// Prints where the data first differs from the pattern.
    pub compare: &'static str,
}

/// The scripts for a regular file.
pub const FILE_SCRIPTS: Scripts = Scripts {
    write: r#"set -e
    file=$1 line=$2 bytes=$3 sync=$4
    yes "$line" 2>/dev/null | dd of="$file" bs=1M count="$bytes" iflag=fullblock,count_bytes \
        ${sync:+conv=fsync} status=none
    [ -z "$sync" ] || sync "${file%/*}/""#,
    hash: r#"sha1sum <"$1""#,
    compare: r#"yes "$2" 2>/dev/null | head -c "$3" | cmp - "$1""#,
};

/// The scripts for a block device, or for its backing file, which must keep its length. The hash
/// reads with direct I/O, since each loop device on the same file has a page cache of its own.
pub const DEVICE_SCRIPTS: Scripts = Scripts {
    write: r#"set -e
    file=$1 line=$2 bytes=$3 sync=$4
    [ -b "$file" ] || [ "$bytes" -le "$(stat -c %s "$file")" ] ||
        { echo "the volume is smaller than that" >&2 && exit 1; }
    yes "$line" 2>/dev/null | dd of="$file" bs=1M count="$bytes" iflag=fullblock,count_bytes \
        conv=notrunc${sync:+,fsync} status=none"#,
    hash: r#"dd if="$1" bs=1M count=$((($3 + 1048575) / 1048576)) iflag=direct status=none |
    head -c "$3" | sha1sum"#,
    compare: r#"yes "$2" 2>/dev/null | head -c "$3" | cmp -n "$3" - "$1""#,
};

/// Joins the first two arguments, a volume's directory and a path in the volume, into one path on
/// the node. An isolated volume is mounted until the script ends, through its existing loop device
/// if it has one.
const ENTER_VOLUME: &str = r#"folder=$ROOT$1 path=$2 && shift 2
    if grep -qs '"mode": *"image"' "${folder%/volumes/*}/records/${folder##*/}.json"; then
        image=$folder/image
        loop=$(grep -ls "/volumes/${folder##*/}/image\$" /sys/block/loop*/loop/backing_file |
            cut -d/ -f4)
        folder=$(mktemp -d) || exit
        trap 'umount "$folder"; rmdir "$folder"' EXIT
        if [ -n "$loop" ]; then
            mount -t xfs -o nouuid "/dev/$loop" "$folder"
        else
            mount -t xfs -o loop,nouuid "$image" "$folder"
        fi || exit
    fi
    set -- "$folder$path" "$@""#;

/// Adapts one of the [`Scripts`] to run on a node. In place of its path, the result takes two
/// arguments: the volume's directory, and a path in the volume.
pub fn node_script(script: &str) -> String {
    format!("{ENTER_VOLUME}\n{script}")
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use rstest::rstest;

    use super::*;
    use crate::process::{command, run};

    const MIB: usize = 1 << 20;

    async fn run_script(script: &str, args: &[&str]) -> Result<String> {
        run(command("sh", ["-c", script, "sh"]).args(args)).await
    }

    #[rstest]
    #[tokio::test]
    async fn the_host_predicts_what_the_script_writes(
        #[values(0, 1, LINE_LENGTH, LINE_LENGTH + 1, MIB + 7)] bytes: usize,
    ) {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("a $file").display().to_string();
        let pattern = Pattern::new(7, bytes);

        let args = [&file, &pattern.line, &bytes.to_string(), "yes"];
        run_script(FILE_SCRIPTS.write, &args).await.unwrap();

        let hash = run_script(FILE_SCRIPTS.hash, &[&file]).await.unwrap();
        assert_eq!(hash, format!("{}  -\n", pattern.sha1()));
    }

    #[rstest]
    #[case(1, true)]
    #[case(MIB + 7, true)]
    #[case(2 * MIB, true)]
    #[case(2 * MIB + 1, false)]
    #[tokio::test]
    async fn a_block_volume_keeps_its_length(#[case] bytes: usize, #[case] fits: bool) {
        let dir = tempfile::tempdir().unwrap();
        let image = dir.path().join("image");
        std::fs::write(&image, vec![0; 2 * MIB]).unwrap();

        let pattern = Pattern::new(7, bytes);
        let volume_dir = dir.path().display().to_string();
        let bytes = bytes.to_string();
        let args = [&volume_dir, "/image", &pattern.line, &bytes, "yes"];
        let run_on_node = async |script: &str| run_script(&node_script(script), &args).await;

        assert_eq!(run_on_node(DEVICE_SCRIPTS.write).await.is_ok(), fits);
        let hash = run_on_node(DEVICE_SCRIPTS.hash).await.unwrap();
        assert_eq!(hash.starts_with(&pattern.sha1()), fits);
        assert_eq!(run_on_node(DEVICE_SCRIPTS.compare).await.is_ok(), fits);
        assert_eq!(image.metadata().unwrap().len(), 2 << 20);
    }
}
