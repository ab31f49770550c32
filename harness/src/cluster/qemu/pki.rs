//! A certificate authority for one lab, and an identity for each of its parts.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::network::{API_ADDRESS, SERVICE_ADDRESS, node_address};

/// Writes `NAME.crt`, `NAME.key` and `NAME.kubeconfig` into `dir`, and the host's own kubeconfig.
pub fn create(dir: &Path, nodes: u8, host_port: u16, host_kubeconfig: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    let mut params = subject("croft lab", None, &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    fs::write(dir.join("ca.crt"), authority.pem())?;

    let tokens = KeyPair::generate()?;
    fs::write(dir.join("tokens.key"), tokens.serialize_pem())?;
    fs::write(dir.join("tokens.pub"), tokens.public_key_pem())?;

    let issue = |file: &str, mut params: CertificateParams, server: &str| -> Result<()> {
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let (certificate, key) = (
            params.signed_by(&key, &authority)?.pem(),
            key.serialize_pem(),
        );
        let inline = |pem: &str| BASE64_STANDARD.encode(pem);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "lab", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": inline(&authority.pem()),
            }}],
            "users": [{ "name": file, "user": {
                "client-certificate-data": inline(&certificate),
                "client-key-data": inline(&key),
            }}],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": file } }],
            "current-context": "lab",
        });
        fs::write(dir.join(format!("{file}.crt")), certificate)?;
        fs::write(dir.join(format!("{file}.key")), key)?;
        Ok(fs::write(
            dir.join(format!("{file}.kubeconfig")),
            crate::yaml::to_text(&kubeconfig),
        )?)
    };

    // The API server also presents this one to kubelets, which ask it what the name may do.
    let addresses = [
        API_ADDRESS,
        SERVICE_ADDRESS,
        "127.0.0.1",
        "kubernetes.default.svc",
    ];
    issue(
        "api",
        subject("kube-apiserver", Some("system:masters"), &addresses)?,
        API_ADDRESS,
    )?;
    issue(
        "controllers",
        subject("system:kube-controller-manager", None, &[])?,
        API_ADDRESS,
    )?;
    issue(
        "scheduler",
        subject("system:kube-scheduler", None, &[])?,
        API_ADDRESS,
    )?;
    issue(
        "admin",
        subject("admin", Some("system:masters"), &[])?,
        &format!("127.0.0.1:{host_port}"),
    )?;
    for number in 1..=nodes {
        let node = subject(
            &format!("system:node:node{number}"),
            Some("system:nodes"),
            &[&node_address(number)],
        )?;
        issue(&format!("node{number}"), node, API_ADDRESS)?;
    }
    fs::copy(dir.join("admin.kubeconfig"), host_kubeconfig)?;
    Ok(())
}

fn subject(user: &str, group: Option<&str>, addresses: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(
        addresses
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
    )?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, user);
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    Ok(params)
}
