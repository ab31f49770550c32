//! Seeded data: written in the guest with ordinary utilities, and checked against a hash made on the host.

use anyhow::{Context, Result, ensure};
use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY};

use super::act::LONGEST_SCRIPT;
use super::stage::ScenarioContext;
use crate::api::{items, text};
use crate::digest::hex;
use crate::matcher::Mismatches;
use crate::process::{Output, Script};
use crate::scenario::step::{Command, Verify, Write};
use crate::scenario::value::Name;

/// A file repeats one random line. Its length is prime, so that no two blocks within 16 MiB are alike.
const LINE: usize = 4093;

/// Each takes the path, the line and the number of bytes.
struct Scripts {
    write: &'static str,
    hash: &'static str,
    compare: &'static str,
}

const FILE: Scripts = Scripts {
    write: r#"set -e
    file=$1 line=$2 bytes=$3 sync=$4
    yes "$line" 2>/dev/null | dd of="$file" bs=1M count="$bytes" iflag=fullblock,count_bytes ${sync:+conv=fsync} status=none
    [ -z "$sync" ] || sync "${file%/*}/""#,
    hash: r#"sha1sum <"$1""#,
    compare: r#"yes "$2" 2>/dev/null | head -c "$3" | cmp - "$1""#,
};

/// For a device, or the file behind one, which must keep its length. Reads are direct, since each
/// device on the same file has a cache of its own.
const DEVICE: Scripts = Scripts {
    write: r#"set -e
    file=$1 line=$2 bytes=$3 sync=$4
    [ -b "$file" ] || [ "$bytes" -le "$(stat -c %s "$file")" ] || { echo "the volume is smaller than that" >&2 && exit 1; }
    yes "$line" 2>/dev/null | dd of="$file" bs=1M count="$bytes" iflag=fullblock,count_bytes conv=notrunc${sync:+,fsync} status=none"#,
    hash: r#"dd if="$1" bs=1M count=$((($3 + 1048575) / 1048576)) iflag=direct status=none | head -c "$3" | sha1sum"#,
    compare: r#"yes "$2" 2>/dev/null | head -c "$3" | cmp -n "$3" - "$1""#,
};

/// Turns a volume's folder and a path in the volume into one path on the node. An isolated volume is
/// mounted until the script ends, through the loop device that it has, if it has one.
const ENTER: &str = r#"folder=$ROOT$1 path=$2 && shift 2
    if grep -qs '"mode": *"image"' "${folder%/volumes/*}/records/${folder##*/}.json"; then
        image=$folder/image
        loop=$(grep -ls "/volumes/${folder##*/}/image\$" /sys/block/loop*/loop/backing_file | cut -d/ -f4)
        folder=$(mktemp -d) || exit
        trap 'umount "$folder"; rmdir "$folder"' EXIT
        if [ -n "$loop" ]; then mount -t xfs -o nouuid "/dev/$loop" "$folder"; else mount -t xfs -o loop,nouuid "$image" "$folder"; fi || exit
    fi
    set -- "$folder$path" "$@""#;

/// Stands for the path within a block volume, which has none.
const WHOLE_DEVICE: &str = "the device";

#[derive(Debug, Clone)]
pub struct Data {
    line: String,
    bytes: usize,
}

impl Data {
    fn new(seed: u64, bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            line: (1..LINE).map(|_| random.alphanumeric()).collect(),
            bytes,
        }
    }

    fn sha1(&self) -> String {
        let line = format!("{}\n", self.line);
        let mut hasher = Hasher::new(&SHA1_FOR_LEGACY_USE_ONLY);
        (0..self.bytes / LINE).for_each(|_| hasher.update(line.as_bytes()));
        hasher.update(&line.as_bytes()[..self.bytes % LINE]);
        hex(hasher.finish())
    }
}

/// A file or a device, and the way to it.
struct Place<'a> {
    way: Way<'a>,
    path: String,
    /// Its volume and its path in that, so that one pod can verify what another wrote.
    key: (String, String),
    claim: Option<String>,
}

enum Way<'a> {
    Pod(&'a str),
    /// The path is within the volume's folder.
    Node {
        node: String,
        folder: String,
    },
}

impl Place<'_> {
    fn scripts(&self) -> Scripts {
        if self.key.1 == WHOLE_DEVICE {
            DEVICE
        } else {
            FILE
        }
    }
}

impl ScenarioContext<'_> {
    pub async fn write(&mut self, write: &Write, step: usize) -> Result<String> {
        let place = self
            .place(&write.pod, &write.claim, write.path.as_deref())
            .await?;
        let data = Data::new(
            self.bench.options.seed.wrapping_add(step as u64),
            write.size.value.try_into()?,
        );
        let (run, sync) = (
            place.scripts().write,
            if write.sync == Some(false) { "" } else { "yes" },
        );
        let ended = self
            .run_at(&place, run, &[&data.line, &data.bytes.to_string(), sync])
            .await?;
        let ending = Command {
            run,
            args: &[],
            status: None,
            fails: write.fails,
            output: &None,
            contains: &None,
        };
        Mismatches::default().ending(ending, &ended).verdict()?;
        // A write that fails is either refused at the door, or leaves some unknown part of itself.
        if write.fails.is_none() {
            self.written_to_claims.extend(
                place
                    .claim
                    .map(|claim| ((claim, place.key.1.clone()), data.clone())),
            );
            self.written.insert(place.key, data);
        }
        Ok(ended.text())
    }

    pub async fn verify(&self, verify: &Verify) -> Result<()> {
        let place = self
            .place(&verify.pod, &verify.claim, verify.path.as_deref())
            .await?;
        let by_name = || {
            self.written_to_claims
                .get(&(place.claim.clone()?, place.key.1.clone()))
        };
        let data = self
            .written
            .get(&place.key)
            .or_else(by_name)
            .with_context(|| {
                format!(
                    "data      expected a file that a step wrote, found none written to {} in {}",
                    place.key.1, place.key.0
                )
            })?;
        let bytes = data.bytes.to_string();
        let hashed = self
            .run_at(&place, place.scripts().hash, &["", &bytes])
            .await?;
        if hashed.status == 0 && hashed.stdout.starts_with(&data.sha1()) {
            return Ok(());
        }
        let difference = self
            .run_at(&place, place.scripts().compare, &[&data.line, &bytes])
            .await?
            .text();
        let found = if difference.is_empty() {
            hashed.text()
        } else {
            difference
        };
        Mismatches::default()
            .add("data", format!("the {bytes} bytes written"), found)
            .verdict()
    }

    /// Notes that a clone must hold what has been written to its source so far.
    pub async fn inherit(&mut self, source: &str, clone: &str) -> Result<()> {
        let (source, clone) = (self.volume(source).await?, self.volume(clone).await?);
        let held = self
            .written
            .iter()
            .filter(|((volume, _), _)| volume == source.handle());
        let copies: Vec<_> = held
            .map(|((_, path), data)| ((clone.handle().into(), path.clone()), data.clone()))
            .collect();
        self.written.extend(copies);
        Ok(())
    }

    async fn run_at(&self, place: &Place<'_>, source: &str, args: &[&str]) -> Result<Output> {
        match &place.way {
            Way::Pod(pod) => {
                self.run_in_pod(pod, &Script::new(source).args([&place.path]).args(args))
                    .await
            }
            Way::Node { node, folder } => {
                let script = Script::new(format!("{ENTER}\n{source}"))
                    .args([folder, &place.path])
                    .args(args);
                self.cluster.execute(node, &script, LONGEST_SCRIPT).await
            }
        }
    }

    async fn place<'n>(
        &self,
        pod: &'n Option<Name>,
        claim: &Option<Name>,
        path: Option<&str>,
    ) -> Result<Place<'n>> {
        match pod {
            Some(pod) => {
                self.place_in_pod(pod, path.context("no path is given")?)
                    .await
            }
            None => {
                self.place_on_node(claim.as_ref().context("no claim is named")?, path)
                    .await
            }
        }
    }

    async fn place_on_node(&self, claim: &str, path: Option<&str>) -> Result<Place<'static>> {
        let volume = self.volume(claim).await?;
        let spec = &volume.object["spec"];
        let (folder, device) = match spec["local"]["path"]
            .as_str()
            .or(spec["hostPath"]["path"].as_str())
        {
            None => (
                format!("{}/volumes/{}", self.pool_of(&volume)?, volume.handle()),
                "/image",
            ),
            Some(folder) => (folder.into(), ""),
        };
        let block = spec["volumeMode"] == "Block";
        ensure!(
            block == path.is_none(),
            "a block claim takes no `path`, and any other needs one"
        );
        Ok(Place {
            way: Way::Node {
                node: volume.node()?.into(),
                folder,
            },
            path: path.map_or(device.into(), tidy),
            key: (
                volume.handle().into(),
                path.map_or(WHOLE_DEVICE.into(), tidy),
            ),
            claim: Some(claim.into()),
        })
    }

    async fn place_in_pod<'n>(&self, pod: &'n str, path: &str) -> Result<Place<'n>> {
        let (object, whole) = (self.api.get(&self.id("Pod", pod)).await?, tidy(path));
        let mut devices = items(&object, "/spec/containers/0/volumeDevices").iter();
        let device = devices.find(|device| tidy(text(device, "/devicePath")) == whole);
        let mounts = items(&object, "/spec/containers/0/volumeMounts").iter();
        let mount = mounts
            .filter_map(|mount| {
                Some((
                    mount,
                    whole.strip_prefix(&format!("{}/", tidy(text(mount, "/mountPath"))))?,
                ))
            })
            .min_by_key(|(_, rest)| rest.len())
            .map(|(mount, rest)| (mount, tidy(&format!("{}/{rest}", text(mount, "/subPath")))));
        let (mut key, mut claim) = ((format!("pod {pod}"), whole.clone()), None);
        if let Some((used, within)) = device.map(|device| (device, WHOLE_DEVICE.into())).or(mount) {
            let volume = items(&object, "/spec/volumes")
                .iter()
                .find(|volume| volume["name"] == used["name"]);
            claim = volume.and_then(|volume| match volume.get("ephemeral") {
                Some(_) => Some(format!("{pod}-{}", text(used, "/name"))),
                None => volume["persistentVolumeClaim"]["claimName"]
                    .as_str()
                    .map(String::from),
            });
            if let Some(claim) = &claim {
                key = (self.volume(claim).await?.handle().into(), within);
            }
        }
        Ok(Place {
            way: Way::Pod(pod),
            path: path.into(),
            key,
            claim,
        })
    }
}

/// The path with one slash before each part.
fn tidy(path: &str) -> String {
    path.split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .map(|part| format!("/{part}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{command, run};

    #[rstest::rstest]
    #[tokio::test]
    async fn the_host_predicts_what_the_script_writes(
        #[values(0, 1, LINE, LINE + 1, (1 << 20) + 7)] bytes: usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (file, data) = (
            folder.path().join("a $file").display().to_string(),
            Data::new(7, bytes),
        );
        run(&mut command(
            "sh",
            [
                "-c",
                FILE.write,
                "sh",
                &file,
                &data.line,
                &bytes.to_string(),
                "yes",
            ],
        ))
        .await
        .unwrap();
        assert_eq!(
            run(&mut command("sh", ["-c", FILE.hash, "sh", &file]))
                .await
                .unwrap(),
            format!("{}  -\n", data.sha1())
        );
    }

    #[rstest::rstest]
    #[case(1, true)]
    #[case((1 << 20) + 7, true)]
    #[case(2 << 20, true)]
    #[case((2 << 20) + 1, false)]
    #[tokio::test]
    async fn a_block_volume_keeps_its_length(#[case] bytes: usize, #[case] fits: bool) {
        let folder = tempfile::tempdir().unwrap();
        let (image, data) = (folder.path().join("image"), Data::new(7, bytes));
        std::fs::write(&image, vec![0; 2 << 20]).unwrap();
        let on_node = async |source: &str| {
            let (script, folder) = (
                format!("{ENTER}\n{source}"),
                folder.path().display().to_string(),
            );
            run(&mut command(
                "sh",
                [
                    "-c",
                    &script,
                    "sh",
                    &folder,
                    "/image",
                    &data.line,
                    &bytes.to_string(),
                    "yes",
                ],
            ))
            .await
        };
        assert_eq!(on_node(DEVICE.write).await.is_ok(), fits);
        assert_eq!(
            on_node(DEVICE.hash)
                .await
                .unwrap()
                .starts_with(&data.sha1()),
            fits
        );
        assert_eq!(on_node(DEVICE.compare).await.is_ok(), fits);
        assert_eq!(image.metadata().unwrap().len(), 2 << 20);
    }
}
