//! Installs the agent from its Helm chart, as users do.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::STOPPED_LABEL;
use crate::api;
use crate::digest::Key;
use crate::image::Image;
use crate::process::{COMMAND_TIMEOUT, command, output, run};

/// Manages the Helm release in a lab. Methods take `overrides`: chart values that are merged over
/// the lab's own.
#[derive(Clone)]
pub struct Installer {
    /// The `helm` program.
    pub helm: PathBuf,
    /// The `kubectl` program of the cluster's version.
    pub kubectl: PathBuf,
    /// The name of the Helm release.
    pub release: String,
    /// The directory of the chart.
    pub chart: PathBuf,
    /// The kubeconfig of the cluster to install into.
    pub kubeconfig: PathBuf,
    /// The agent's image, which must be loaded on the nodes before it is installed.
    pub image: Image,
    /// Whether the default pool enforces quotas.
    pub enforce_quotas: bool,
    /// Whether the lab's own values turn crash points on, as they do for a run in which every
    /// scenario needs them.
    pub crash_points: bool,
    /// The file that holds the fingerprint of what was last installed.
    pub fingerprint_file: PathBuf,
}

/// Returns the chart values that turn the agent's crash points on.
pub fn crash_point_values() -> Value {
    json!({ "testing": { "crashPoints": true } })
}

impl Installer {
    /// Returns whether the last installation had the current chart and image, and these overrides.
    pub fn is_installed(&self, overrides: &Value) -> Result<bool> {
        let installed = fs::read_to_string(&self.fingerprint_file).ok();
        Ok(installed == Some(self.fingerprint(overrides)?))
    }

    /// Clears the fingerprint, so that [`Self::is_installed`] is false until the next installation.
    pub fn clear_fingerprint(&self) -> Result<()> {
        fs::write(&self.fingerprint_file, "")?;
        Ok(())
    }

    /// Installs or upgrades the release, without waiting for the rollout.
    pub async fn install(&self, overrides: &Value) -> Result<()> {
        // An upgrade that fails or is interrupted leaves the release in an unknown state.
        self.clear_fingerprint()?;

        let mut helm = self.helm_command(&[
            "upgrade",
            "--install",
            "--create-namespace",
            "--force-conflicts",
            "-f",
            "-",
        ]);
        helm.arg(&self.chart);
        let values = self.values(overrides).to_string();
        let finished = output(&mut helm, values.as_bytes(), COMMAND_TIMEOUT).await?;
        finished.success().context("helm upgrade failed")?;

        fs::write(&self.fingerprint_file, self.fingerprint(overrides)?)?;
        Ok(())
    }

    /// Uninstalls the release.
    pub async fn uninstall(&self) -> Result<()> {
        self.clear_fingerprint()?;
        run(&mut self.helm_command(&["uninstall"])).await?;
        Ok(())
    }

    /// Returns the lab's chart values with `overrides` merged over them.
    fn values(&self, overrides: &Value) -> Value {
        let mut values = self.base_values();
        if self.crash_points {
            api::merge(&mut values, &crash_point_values());
        }
        api::merge(&mut values, overrides);

        // A top-level null in the overrides removes the lab's value, so the chart's default holds.
        if let Some(fields) = values.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        values
    }

    /// Returns the chart values that every installation in a lab starts from.
    fn base_values(&self) -> Value {
        let not_stopped = json!({ "key": STOPPED_LABEL, "operator": "DoesNotExist" });
        json!({
            "image": self.image.reference,
            "imagePullPolicy": "Never",
            "pools": [{
                "name": "default",
                "type": "filesystem",
                "path": "/var/lib/croft",
                "enforce": self.enforce_quotas,
            }],
            "discovery": {
                "classes": {
                    "local-disks": { "hostDir": "/mnt/disks", "fsType": "ext4" },
                    "local-blocks": { "hostDir": "/mnt/blocks", "volumeMode": "Block" },
                },
            },
            "updateStrategy": {
                "type": "RollingUpdate",
                "rollingUpdate": { "maxUnavailable": "100%" },
            },
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {
                        "nodeSelectorTerms": [{ "matchExpressions": [not_stopped] }],
                    },
                },
            },
        })
    }

    /// Hashes the values and the chart's files.
    fn fingerprint(&self, overrides: &Value) -> Result<String> {
        let values = self.values(overrides).to_string();
        let key = Key::of(values).with_contents(&self.chart)?;
        Ok(key.short_hex())
    }

    /// Builds a `helm` command that acts on the release in the lab's cluster.
    fn helm_command(&self, args: &[&str]) -> tokio::process::Command {
        let mut helm = command(&self.helm, args);
        helm.args(["--namespace", super::namespace()]);
        helm.arg("--kubeconfig").arg(&self.kubeconfig);
        helm.arg(&self.release);
        // A context that the user chose for another cluster does not exist in the lab's kubeconfig.
        helm.env_remove("HELM_KUBECONTEXT");
        helm
    }
}
