//! etcd and the Kubernetes control plane, as processes in the lab's network namespace.

use std::path::PathBuf;

use anyhow::Result;

use super::Qemu;
use super::network::API_ADDRESS;
use crate::api::Api;
use crate::cluster::Cluster;
use crate::process::PATIENCE;

pub const API: &str = "api";

pub async fn start(lab: &Qemu) -> Result<()> {
    // The lab's cluster lasts no longer than its host's uptime, so etcd need not wait for the disk.
    let data = format!("--data-dir={}", lab.dir.join("etcd").display());
    daemon(
        lab,
        "etcd",
        lab.etcd.clone(),
        &["--unsafe-no-fsync", "--log-level=warn", &data],
        &[],
    )
    .await?;
    start_api(lab).await?;

    let flags = [
        "--leader-elect=false",
        "--secure-port=0",
        "--use-service-account-credentials",
        // The default of 20 a second would be what every burst of claims measured.
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
    ];
    let files = [
        ("kubeconfig", "controllers.kubeconfig"),
        ("root-ca-file", "ca.crt"),
        ("service-account-private-key-file", "tokens.key"),
    ];
    // Left at its default, the controller manager would create this folder under /usr.
    let plugins = format!(
        "--flex-volume-plugin-dir={}",
        lab.dir.join("flex").display()
    );
    let program = lab.kubernetes.join("kube-controller-manager");
    daemon(
        lab,
        "controllers",
        program,
        &[&flags[..], &[&plugins]].concat(),
        &files,
    )
    .await?;
    let files = [("kubeconfig", "scheduler.kubeconfig")];
    daemon(
        lab,
        "scheduler",
        lab.kubernetes.join("kube-scheduler"),
        &flags[..2],
        &files,
    )
    .await
}

pub async fn wipe(lab: &Qemu) -> Result<()> {
    for name in ["scheduler", "controllers", API, "etcd"] {
        lab.ledger().undo(name).await?;
    }
    std::fs::remove_dir_all(lab.dir.join("etcd"))?;
    start(lab).await
}

/// Starts the API server unless it is running, and waits until it is ready.
pub async fn start_api(lab: &Qemu) -> Result<()> {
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
    ];
    let files = [
        ("client-ca-file", "ca.crt"),
        ("tls-cert-file", "api.crt"),
        ("tls-private-key-file", "api.key"),
        ("kubelet-certificate-authority", "ca.crt"),
        ("kubelet-client-certificate", "api.crt"),
        ("kubelet-client-key", "api.key"),
        ("service-account-key-file", "tokens.pub"),
        ("service-account-signing-key-file", "tokens.key"),
    ];
    if !lab.ledger().is_running(API) {
        daemon(
            lab,
            API,
            lab.kubernetes.join("kube-apiserver"),
            &flags,
            &files,
        )
        .await?;
    }
    let api = Api::connect(&lab.kubeconfig()).await?;
    lab.ledger()
        .await_daemon(API, PATIENCE, || async {
            api.text("/readyz").await.map(drop)
        })
        .await
}

/// `files` are flags whose values are files of the lab's authority.
async fn daemon(
    lab: &Qemu,
    name: &str,
    program: PathBuf,
    flags: &[&str],
    files: &[(&str, &str)],
) -> Result<()> {
    let files = files
        .iter()
        .map(|(flag, file)| format!("--{flag}={}", lab.pki().join(file).display()));
    lab.ledger()
        .start(
            name,
            lab.network
                .enter(program, flags.iter().map(ToString::to_string).chain(files)),
        )
        .await
}
