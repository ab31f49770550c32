//! The command that a failure's report gives for running the scenario again.

use super::Suite;
use crate::cluster::Backend;
use crate::driver::Driver;

impl Suite {
    /// Returns the command that reruns a scenario with this run's cluster and seed, up to its path.
    pub(super) fn rerun_command(&self) -> String {
        let mut command = match self.kubeconfig {
            Some(_) => "croft-lab run".to_owned(),
            None => "just e2e".to_owned(),
        };
        let mut add_flag = |flag: &str, value: &str| {
            if let Ok(quoted) = shlex::try_quote(value) {
                command += &format!(" {flag} {quoted}");
            }
        };

        if let Some(path) = &self.kubeconfig {
            add_flag("--kubeconfig", &path.to_string_lossy());
        }
        if self.shape.backend == Some(Backend::Kind) {
            add_flag("--backend", "kind");
        }
        if let Some(image) = &self.shape.kind_image {
            add_flag("--kind-image", image);
        }
        if let Some(version) = &self.shape.kubernetes {
            add_flag("--kubernetes", version);
        }
        if let Some(kernel) = &self.shape.kernel {
            add_flag("--kernel", &kernel.to_string());
        }
        if let Some(nodes) = self.shape.nodes {
            add_flag("--nodes", &nodes.to_string());
        }
        if self.options.tools_image != crate::image::TOOLS_IMAGE {
            add_flag("--tools-image", &self.options.tools_image);
        }
        if let Some(path) = &self.options.csi_sanity {
            add_flag("--csi-sanity", &path.to_string_lossy());
        }
        if let Some(path) = &self.options.e2e_test {
            add_flag("--e2e-test", &path.to_string_lossy());
        }
        if let Some(dir) = &self.options.snapshot_controller {
            add_flag("--snapshot-controller", &dir.to_string_lossy());
        }
        if let Some(dir) = &self.options.upgrade_from {
            add_flag("--upgrade-from", &dir.to_string_lossy());
        }
        if let Some(path) = &Driver::current().path {
            add_flag("--driver", &path.to_string_lossy());
        }
        if self.options.seed != 0 {
            add_flag("--seed", &self.options.seed.to_string());
        }
        command
    }
}
