//! Chooses the cluster and the namespace, from the flags, the environment and the kubeconfig.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use croft_kube::request;
use croft_model::duration;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};

/// The longest name that Kubernetes allows an object.
const MAX_NAME_LENGTH: usize = 253;

/// The flags that every command accepts.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The kubeconfig file, in place of KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig's cluster, in place of the context's.
    #[arg(long, global = true)]
    pub cluster: Option<String>,
    /// The kubeconfig's user, in place of the context's.
    #[arg(long, global = true)]
    pub user: Option<String>,
    /// The user or ServiceAccount to impersonate.
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate. It can be repeated.
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// The UID to impersonate.
    #[arg(long, global = true, value_name = "UID", requires = "as_user")]
    pub as_uid: Option<String>,
    /// How long to wait for one answer of the API server or one report of an agent, such as 10s or
    /// 2m. With 0, there is no limit.
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_timeout)]
    pub request_timeout: Option<Duration>,
    /// The namespace of the PVCs, in place of the context's.
    #[arg(short, long, global = true, value_parser = parse_name)]
    pub namespace: Option<String>,
    /// Cover the PVCs of every namespace.
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The namespace that croft is installed in. Its pods are trusted, so it is never guessed.
    #[arg(
        long,
        global = true,
        env = "CROFT_NAMESPACE",
        default_value = "croft",
        value_parser = parse_name
    )]
    pub croft_namespace: String,
}

/// An API client for the chosen cluster, with the user's credentials.
#[derive(Clone)]
pub struct Session {
    pub client: Client,
    config: Config,
    /// The namespace of the user's PVCs: from `--namespace`, or else from the kubeconfig's context.
    pub namespace: String,
    pub options: ClusterOptions,
}

impl Session {
    /// Reads the kubeconfig and sets up the client. Sends no request.
    pub async fn open(options: ClusterOptions) -> Result<Self> {
        let mut config = load_config(&options).await?;
        if let Some(user) = &options.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(options.as_group.clone());
            config.auth_info.impersonate_uid = options.as_uid.clone();
        }
        if let Some(timeout) = options.request_timeout {
            request::set_timeout(timeout);
        }

        let namespace = match &options.namespace {
            Some(namespace) => namespace.clone(),
            None => config.default_namespace.clone(),
        };
        let client = Client::try_from(config.clone()).context("cannot set up the API client")?;

        Ok(Self {
            client,
            config,
            namespace,
            options,
        })
    }

    /// Returns the same session, for the PVCs of another namespace.
    pub fn in_namespace(&self, namespace: String) -> Self {
        Self {
            namespace,
            ..self.clone()
        }
    }

    /// Returns a client that reports a 429 at once. The ordinary one repeats the request until its
    /// time is up.
    pub fn client_without_retries(&self) -> Result<Client> {
        let mut config = self.config.clone();
        config.default_retry = false;
        Client::try_from(config).context("cannot set up the API client")
    }

    /// Returns the API of a cluster-scoped kind, or of a namespaced kind across all namespaces.
    pub fn cluster_api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Returns the API of a kind in one namespace.
    pub fn namespaced_api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Returns the namespace that croft is installed in.
    pub fn croft_namespace(&self) -> &str {
        &self.options.croft_namespace
    }
}

async fn load_config(options: &ClusterOptions) -> Result<Config> {
    let selection = KubeConfigOptions {
        context: options.context.clone(),
        cluster: options.cluster.clone(),
        user: options.user.clone(),
    };

    if let Some(path) = &options.kubeconfig {
        let kubeconfig = Kubeconfig::read_from(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        return Ok(Config::from_custom_kubeconfig(kubeconfig, &selection).await?);
    }

    // If the kubeconfig is broken, `Config::infer` falls back to the cluster that this process runs
    // in. That must not happen once the user has named a file or anything in one.
    let has_variable = env::var_os("KUBECONFIG").is_some_and(|value| !value.is_empty());
    let has_flag = [&options.context, &options.cluster, &options.user]
        .iter()
        .any(|flag| flag.is_some());
    if has_flag || has_variable {
        return Ok(Config::from_kubeconfig(&selection).await?);
    }
    Ok(Config::infer().await?)
}

/// Checks that `text` is a valid name for an API object, which makes it safe to put in a URL.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    let is_dns_label = |part: &str| !part.is_empty() && part.trim_matches('-') == part;

    let is_valid = text.bytes().all(is_allowed)
        && text.len() <= MAX_NAME_LENGTH
        && text.split('.').all(is_dns_label);
    if !is_valid {
        return Err("a name is made of a-z and 0-9, with - and . between them".into());
    }
    Ok(text.into())
}

/// Parses a timeout as kubectl does: a bare number is seconds, and zero means none.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => duration::parse(text).map_err(|error| error.to_string())?,
    };
    Ok(if timeout.is_zero() {
        Duration::MAX
    } else {
        timeout
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("5", Some(Duration::from_secs(5)))]
    #[case("1m30s", Some(Duration::from_secs(90)))]
    #[case("0", Some(Duration::MAX))]
    #[case("0s", Some(Duration::MAX))]
    #[case("", None)]
    #[case("-1s", None)]
    fn a_timeout_reads_as_in_kubectl(#[case] text: &str, #[case] expected: Option<Duration>) {
        assert_eq!(parse_timeout(text).ok(), expected);
    }
}
