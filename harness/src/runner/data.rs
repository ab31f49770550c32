//! Seeded data: written in the guest with ordinary utilities, and checked against a hash made on the host.

use anyhow::{Context, Result};
use ring::digest::{Context as Hasher, SHA1_FOR_LEGACY_USE_ONLY};

use super::act::LONGEST_SCRIPT;
use super::stage::Stage;
use crate::api::{items, text};
use crate::digest::hex;
use crate::matcher::Mismatches;
use crate::process::{Output, Script};
use crate::scenario::step::{Command, Verify, Write};
use crate::scenario::value::Name;

/// A file repeats one random line. Its length is prime, so that no two blocks within 16 MiB are alike.
const LINE: usize = 4093;

const WRITE: &str = r#"set -e
    file=$1 line=$2 bytes=$3 sync=$4
    yes "$line" 2>/dev/null | dd of="$file" bs=1M count="$bytes" iflag=fullblock,count_bytes ${sync:+conv=fsync} status=none
    [ -z "$sync" ] || sync "${file%/*}/""#;
const HASH: &str = r#"sha1sum <"$1""#;
const COMPARE: &str = r#"yes "$2" 2>/dev/null | head -c "$3" | cmp - "$1""#;

#[derive(Debug, Clone)]
pub struct Data {
    line: String,
    bytes: usize,
}

impl Data {
    fn new(seed: u64, bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { line: (1..LINE).map(|_| random.alphanumeric()).collect(), bytes }
    }

    fn sha1(&self) -> String {
        let line = format!("{}\n", self.line);
        let mut hasher = Hasher::new(&SHA1_FOR_LEGACY_USE_ONLY);
        (0..self.bytes / LINE).for_each(|_| hasher.update(line.as_bytes()));
        hasher.update(&line.as_bytes()[..self.bytes % LINE]);
        hex(hasher.finish())
    }
}

/// A file, and the way to it.
struct Place<'a> {
    pod: Option<&'a str>,
    node: String,
    path: String,
    /// Its volume and its path in that, so that one pod can verify what another wrote.
    key: (String, String),
    claim: Option<String>,
}

impl Stage<'_> {
    pub async fn write(&mut self, write: &Write, step: usize) -> Result<String> {
        let place = self.place(&write.pod, &write.claim, &write.path).await?;
        let data = Data::new(self.bench.options.seed.wrapping_add(step as u64), write.size.value.try_into()?);
        let sync = if write.sync == Some(false) { "" } else { "yes" };
        let ended = self.run_at(&place, WRITE, &[&data.line, &data.bytes.to_string(), sync]).await?;
        let ending =
            Command { run: WRITE, args: &[], status: None, fails: write.fails, output: &None, contains: &None };
        Mismatches::default().ending(ending, &ended).verdict()?;
        // A write that fails is either refused at the door, or leaves some unknown part of itself.
        if write.fails.is_none() {
            self.written_to_claims.extend(place.claim.map(|claim| ((claim, place.key.1.clone()), data.clone())));
            self.written.insert(place.key, data);
        }
        Ok(ended.text())
    }

    pub async fn verify(&self, verify: &Verify) -> Result<()> {
        let place = self.place(&verify.pod, &verify.claim, &verify.path).await?;
        let by_name = || self.written_to_claims.get(&(place.claim.clone()?, place.key.1.clone()));
        let data = self.written.get(&place.key).or_else(by_name).with_context(|| {
            format!(
                "data      expected a file that a step wrote, found none written to {} in {}",
                place.key.1, place.key.0
            )
        })?;
        let hashed = self.run_at(&place, HASH, &[]).await?;
        if hashed.status == 0 && hashed.stdout.starts_with(&data.sha1()) {
            return Ok(());
        }
        let difference = self.run_at(&place, COMPARE, &[&data.line, &data.bytes.to_string()]).await?;
        Mismatches::default().add("data", format!("the {} bytes written", data.bytes), difference.text()).verdict()
    }

    async fn run_at(&self, place: &Place<'_>, source: &str, args: &[&str]) -> Result<Output> {
        let script = |source: &str| Script::new(source).args([&place.path]).args(args);
        match place.pod {
            Some(pod) => self.run_in_pod(pod, &script(source)).await,
            None => {
                let rooted = format!(r#"file=$ROOT$1 && shift && set -- "$file" "$@"; {source}"#);
                self.cluster.execute(&place.node, &script(&rooted), LONGEST_SCRIPT).await
            }
        }
    }

    async fn place<'n>(&self, pod: &'n Option<Name>, claim: &Option<Name>, path: &str) -> Result<Place<'n>> {
        let Some(pod) = pod else {
            let claim = claim.as_ref().context("no claim is named")?;
            let volume = self.volume(claim).await?;
            let key = (volume.handle().to_owned(), tidy(path));
            let spec = &volume.object["spec"];
            let path = match spec["local"]["path"].as_str().or(spec["hostPath"]["path"].as_str()) {
                None => format!("{}/volumes/{}{}", self.pool_of(&volume)?, key.0, key.1),
                Some(folder) => format!("{folder}{}", key.1),
            };
            return Ok(Place { pod: None, node: volume.node()?.into(), path, key, claim: Some(claim.value.clone()) });
        };
        let (object, whole) = (self.api.get(&self.id("Pod", pod)).await?, tidy(path));
        let mounts = items(&object, "/spec/containers/0/volumeMounts").iter();
        let within = mounts
            .filter_map(|mount| Some((mount, whole.strip_prefix(&format!("{}/", tidy(text(mount, "/mountPath"))))?)));
        let (mut key, mut claim) = ((format!("pod {}", pod.value), whole.clone()), None);
        if let Some((mount, rest)) = within.min_by_key(|(_, rest)| rest.len()) {
            let volume = items(&object, "/spec/volumes").iter().find(|volume| volume["name"] == mount["name"]);
            claim = volume.and_then(|volume| match volume.get("ephemeral") {
                Some(_) => Some(format!("{}-{}", pod.value, text(mount, "/name"))),
                None => volume["persistentVolumeClaim"]["claimName"].as_str().map(String::from),
            });
            if let Some(claim) = &claim {
                key = (self.volume(claim).await?.handle().into(), tidy(&format!("{}/{rest}", text(mount, "/subPath"))));
            }
        }
        Ok(Place { pod: Some(pod), node: String::new(), path: path.into(), key, claim })
    }
}

/// The path with one slash before each part.
fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).map(|part| format!("/{part}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{command, run};

    #[rstest::rstest]
    #[tokio::test]
    async fn the_host_predicts_what_the_script_writes(#[values(0, 1, LINE, LINE + 1, (1 << 20) + 7)] bytes: usize) {
        let folder = tempfile::tempdir().unwrap();
        let (file, data) = (folder.path().join("a $file").display().to_string(), Data::new(7, bytes));
        run(&mut command("sh", ["-c", WRITE, "sh", &file, &data.line, &bytes.to_string(), "yes"])).await.unwrap();
        assert_eq!(run(&mut command("sh", ["-c", HASH, "sh", &file])).await.unwrap(), format!("{}  -\n", data.sha1()));
    }
}
