//! The step that runs csi-sanity on a node.

use anyhow::{Context, Result, ensure};

use super::SCRIPT_TIMEOUT;
use crate::driver::Driver;
use crate::process::{Script, tail};
use crate::runner::context::ScenarioContext;
use crate::scenario::step::CsiSanity;

/// The reason for skipping a scenario that needs csi-sanity.
pub const CSI_SANITY_MISSING: &str =
    "csi-sanity is an outside program: give its path as --csi-sanity";

const INSTALL_CSI_SANITY: &str = "cat >/run/csi-sanity && chmod +x /run/csi-sanity";

/// Takes kubelet's directory, the socket's path below it, a seed and the access type. The mounts
/// are made under kubelet's directory, since the agent sees no other.
const RUN_CSI_SANITY: &str = r#"mkdir -p "$1/csi-sanity" || exit
    /run/csi-sanity --ginkgo.no-color --ginkgo.seed "$3" \
        --csi.endpoint "unix://$1/$2" \
        --csi.mountdir "$1/csi-sanity/mount" --csi.stagingdir "$1/csi-sanity/staging" \
        --csi.testvolumesize 16777216 --csi.testvolumeexpandsize 33554432 \
        --csi.testvolumeaccesstype "$4""#;

/// Takes kubelet's directory.
const REMOVE_CSI_SANITY: &str =
    r#"rm -f /run/csi-sanity; find "$1/csi-sanity" -xdev -type d -empty -delete || true"#;

impl ScenarioContext<'_> {
    /// Copies csi-sanity to a node and runs it against the agent's socket. Returns its summary.
    pub async fn run_csi_sanity(&mut self, step: &CsiSanity) -> Result<String> {
        let node = self.node(&step.node);
        let options = &self.run.options;
        let kubelet_dir = self.settings.kubelet_dir.clone();

        self.add_undo_script(&node, Script::new(REMOVE_CSI_SANITY).args([&kubelet_dir]));
        let program = options.csi_sanity.as_ref().context(CSI_SANITY_MISSING)?;
        self.cluster
            .run_with_input(&node, Script::new(INSTALL_CSI_SANITY), program)
            .await?;

        let seed = (options.seed % (1 << 31)).to_string();
        let access_type = if step.block { "block" } else { "mount" };
        let socket = &Driver::current().node_plugin.socket;
        let script = Script::new(RUN_CSI_SANITY).args([&kubelet_dir, socket, &seed, access_type]);
        let output = self.cluster.execute(&node, &script, SCRIPT_TIMEOUT).await?;

        // csi-sanity also reports success when it ran no test at all.
        let printed = output.text();
        let passed = printed.contains("SUCCESS! -- ") && !printed.contains("SUCCESS! -- 0 Passed");
        ensure!(
            output.status == 0 && passed,
            "csi-sanity ended with exit status {}:\n{}",
            output.status,
            tail(&printed, 300)
        );
        Ok(tail(&printed, 2))
    }
}
