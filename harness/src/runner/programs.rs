//! Steps that run programs which are no part of the harness: the plugin, and csi-sanity.

use anyhow::{Context, Result, ensure};

use super::act::LONGEST_SCRIPT;
use super::stage::ScenarioContext;
use crate::agent::DRIVER;
use crate::matcher::Mismatches;
use crate::plugin;
use crate::process::{Script, output, tail};
use crate::scenario::step::Call;

pub const NO_SANITY: &str = "csi-sanity is an outside program: give its path as --csi-sanity";

const COPY_SANITY: &str = "cat >/run/csi-sanity && chmod +x /run/csi-sanity";
/// The mounts are made under kubelet's directory, since the agent sees no other.
const RUN_SANITY: &str = r#"mkdir -p "$1/csi-sanity" || exit
    /run/csi-sanity --ginkgo.no-color --ginkgo.seed "$3" --csi.endpoint "unix://$1/plugins/$2/csi.sock" \
        --csi.mountdir "$1/csi-sanity/mount" --csi.stagingdir "$1/csi-sanity/staging" \
        --csi.testvolumesize 16777216 --csi.testvolumeexpandsize 33554432 --csi.testvolumeaccesstype "$4""#;
const REMOVE_SANITY: &str =
    r#"rm -f /run/csi-sanity; find "$1/csi-sanity" -xdev -type d -empty -delete || true"#;

impl ScenarioContext<'_> {
    pub async fn run_plugin(&self, call: Call<'_>, interrupt_at: Option<&str>) -> Result<String> {
        let user = self.user.as_ref().context(plugin::MISSING)?;
        let (mut plugin, input) = (
            user.command(call.args.iter().map(|arg| self.expand(arg))),
            self.expand(call.input),
        );
        let ended = match interrupt_at.map(|cue| self.expand(cue)) {
            None => output(&mut plugin, input.as_bytes(), LONGEST_SCRIPT).await?,
            Some(cue) => tokio::time::timeout(
                LONGEST_SCRIPT,
                plugin::interrupt(&mut plugin, input.as_bytes(), &cue),
            )
            .await
            .with_context(|| format!("waiting for the plugin to print {cue:?}"))??,
        };
        let (said, mut mismatches) = (ended.text(), Mismatches::default());
        let status = call.status.unwrap_or(0);
        if interrupt_at.is_none() && ended.status != status {
            mismatches.add(
                "result",
                format!("exit status {status}"),
                format!("exit status {}", ended.status),
            );
        }
        for wanted in call
            .contains
            .0
            .iter()
            .map(|text| self.expand(text))
            .filter(|text| !said.contains(text))
        {
            mismatches.add("output", format!("to hold {wanted:?}"), "no such text");
        }
        for unwanted in call
            .lacks
            .0
            .iter()
            .map(|text| self.expand(text))
            .filter(|text| said.contains(text))
        {
            mismatches.add("output", format!("to lack {unwanted:?}"), "it");
        }
        match mismatches.verdict() {
            Ok(()) => Ok(said),
            Err(error) => anyhow::bail!(
                "{error}\nprinted   {}",
                tail(&said, 40).replace('\n', "\n          ")
            ),
        }
    }

    pub async fn csi_sanity(&mut self, node: &str, block: bool) -> Result<String> {
        let (options, kubelet) = (&self.bench.options, self.settings.kubelet_dir.clone());
        self.undo
            .push((node.into(), Script::new(REMOVE_SANITY).args([&kubelet])));
        self.cluster
            .feed(
                node,
                Script::new(COPY_SANITY),
                options.csi_sanity.as_ref().context(NO_SANITY)?,
            )
            .await?;
        let access = if block { "block" } else { "mount" };
        let run = Script::new(RUN_SANITY).args([
            &kubelet,
            DRIVER,
            &(options.seed % (1 << 31)).to_string(),
            access,
        ]);
        let ended = self.cluster.execute(node, &run, LONGEST_SCRIPT).await?;
        let said = ended.text();
        let passed = said.contains("SUCCESS! -- ") && !said.contains("SUCCESS! -- 0 Passed");
        ensure!(
            ended.status == 0 && passed,
            "csi-sanity ended with exit status {}:\n{}",
            ended.status,
            tail(&said, 300)
        );
        Ok(tail(&said, 2))
    }
}
