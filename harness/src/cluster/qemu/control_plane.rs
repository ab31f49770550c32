//! Runs etcd and the Kubernetes control plane as daemons in the lab's network namespace.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Qemu;
use super::network::API_ADDRESS;
use crate::api::Api;
use crate::cluster::Cluster;
use crate::process::COMMAND_TIMEOUT;

/// The ledger's name for etcd.
pub const ETCD: &str = "etcd";
/// The ledger's name for kube-apiserver.
pub const API_SERVER: &str = "api";
/// The ledger's name for kube-controller-manager.
pub const CONTROLLER_MANAGER: &str = "controllers";
/// The ledger's name for kube-scheduler.
pub const SCHEDULER: &str = "scheduler";

/// Starts the whole control plane. Waits only for the API server to be ready.
pub async fn start(cluster: &Qemu) -> Result<()> {
    start_etcd(cluster).await?;
    start_api_server(cluster).await?;
    start_controller_manager(cluster).await?;
    start_scheduler(cluster).await
}

/// Stops the control plane, deletes etcd's data, and starts the control plane again.
pub async fn restart_with_empty_etcd(cluster: &Qemu) -> Result<()> {
    for daemon in [SCHEDULER, CONTROLLER_MANAGER, API_SERVER, ETCD] {
        cluster.ledger().undo(daemon).await?;
    }
    fs::remove_dir_all(etcd_data_dir(cluster))?;
    start(cluster).await
}

/// Starts the API server unless it is running, and waits until it is ready.
pub async fn start_api_server(cluster: &Qemu) -> Result<()> {
    let ledger = cluster.ledger();
    if !ledger.is_running(API_SERVER) {
        spawn_api_server(cluster).await?;
    }

    let api = Api::connect(&cluster.kubeconfig()).await?;
    let check_ready = || async {
        api.text("/readyz").await?;
        Ok(())
    };
    ledger
        .await_daemon(API_SERVER, COMMAND_TIMEOUT, check_ready)
        .await
}

async fn start_etcd(cluster: &Qemu) -> Result<()> {
    let flags = [
        // The cluster does not survive a reboot of the host, so etcd need not wait for the disk.
        "--unsafe-no-fsync",
        "--log-level=warn",
        &format!("--data-dir={}", etcd_data_dir(cluster).display()),
    ];
    spawn_daemon(cluster, ETCD, &cluster.etcd, &flags).await
}

async fn spawn_api_server(cluster: &Qemu) -> Result<()> {
    let flags = [
        "--etcd-servers=http://127.0.0.1:2379",
        &format!("--advertise-address={API_ADDRESS}"),
        "--secure-port=443",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--kubelet-preferred-address-types=InternalIP",
        &pki_flag(cluster, "--client-ca-file", "ca.crt"),
        &pki_flag(cluster, "--tls-cert-file", "api.crt"),
        &pki_flag(cluster, "--tls-private-key-file", "api.key"),
        &pki_flag(cluster, "--kubelet-certificate-authority", "ca.crt"),
        &pki_flag(cluster, "--kubelet-client-certificate", "api.crt"),
        &pki_flag(cluster, "--kubelet-client-key", "api.key"),
        &pki_flag(cluster, "--service-account-key-file", "tokens.pub"),
        &pki_flag(cluster, "--service-account-signing-key-file", "tokens.key"),
    ];
    let program = cluster.kubernetes_dir.join("kube-apiserver");
    spawn_daemon(cluster, API_SERVER, &program, &flags).await
}

async fn start_controller_manager(cluster: &Qemu) -> Result<()> {
    let plugin_dir = cluster.dir.join("flex");
    let flags = [
        "--leader-elect=false",
        "--secure-port=0",
        "--use-service-account-credentials",
        // At the default of 20 requests a second, a burst of PVCs would measure only this limit.
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
        // By default the controller manager would create this directory under the host's /usr.
        &format!("--flex-volume-plugin-dir={}", plugin_dir.display()),
        &pki_flag(cluster, "--kubeconfig", "controllers.kubeconfig"),
        &pki_flag(cluster, "--root-ca-file", "ca.crt"),
        &pki_flag(cluster, "--service-account-private-key-file", "tokens.key"),
    ];
    let program = cluster.kubernetes_dir.join("kube-controller-manager");
    spawn_daemon(cluster, CONTROLLER_MANAGER, &program, &flags).await
}

async fn start_scheduler(cluster: &Qemu) -> Result<()> {
    let flags = [
        "--leader-elect=false",
        "--secure-port=0",
        &pki_flag(cluster, "--kubeconfig", "scheduler.kubeconfig"),
    ];
    let program = cluster.kubernetes_dir.join("kube-scheduler");
    spawn_daemon(cluster, SCHEDULER, &program, &flags).await
}

/// Starts a program inside the cluster's network namespace, and records it in the ledger as `name`.
async fn spawn_daemon(cluster: &Qemu, name: &str, program: &Path, flags: &[&str]) -> Result<()> {
    let argv = cluster.network.nsenter_argv(program, flags);
    cluster.ledger().start(name, argv).await
}

/// Returns `FLAG=PATH` for a file among the cluster's certificates and keys.
fn pki_flag(cluster: &Qemu, flag: &str, file: &str) -> String {
    format!("{flag}={}", cluster.pki_dir().join(file).display())
}

fn etcd_data_dir(cluster: &Qemu) -> PathBuf {
    cluster.dir.join("etcd")
}
