//! The cluster that the caller means, and talking to the caller.

use std::{
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file, in place of KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The namespace of the claims, in place of the context's.
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// Cover the claims of every namespace.
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The namespace that croft is installed in. Its pods are trusted, so it is never guessed.
    #[arg(long, global = true, env = "CROFT_NAMESPACE", default_value = "croft", value_parser = name)]
    pub croft_namespace: String,
}

pub struct Session {
    pub client: Client,
    pub namespace: String,
    pub options: Connection,
}

impl Session {
    pub async fn open(options: Connection) -> Result<Self> {
        let choice = KubeConfigOptions {
            context: options.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = match &options.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                Config::from_custom_kubeconfig(file, &choice).await?
            }
            // A kubeconfig that was named and is broken must not give way to some other cluster.
            None if choice.context.is_some()
                || std::env::var_os("KUBECONFIG").is_some_and(|it| !it.is_empty()) =>
            {
                Config::from_kubeconfig(&choice).await?
            }
            None => Config::infer().await?,
        };
        let namespace = options
            .namespace
            .clone()
            .unwrap_or(config.default_namespace.clone());
        Ok(Self {
            client: Client::try_from(config).context("cannot set up the API client")?,
            namespace,
            options,
        })
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The namespace that croft is installed in.
    pub fn home(&self) -> &str {
        &self.options.croft_namespace
    }
}

/// An object's name, which is then safe in a URL.
pub fn name(text: &str) -> Result<String, String> {
    let plain = text
        .bytes()
        .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let valid = plain
        && text.len() <= 253
        && text
            .split('.')
            .all(|part| !part.is_empty() && part.trim_matches('-') == part);
    if valid {
        Ok(text.into())
    } else {
        Err("a name is made of a-z and 0-9, with - and . between them".into())
    }
}

#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking.
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    /// Shows the plan. Returns false for a dry run, and fails if the caller declines.
    pub fn given(&self, plan: &[String]) -> Result<bool> {
        say("Plan:");
        plan.iter().for_each(|step| say(format!("  - {step}")));
        if self.dry_run {
            say("Dry run: nothing was changed.");
        } else if !self.yes {
            eprint!("Go ahead? [y/N] ");
            let mut answer = String::new();
            io::stdin()
                .read_line(&mut answer)
                .context("cannot read the answer")?;
            if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
                bail!("nothing was changed; answer y, or pass --yes");
            }
        }
        Ok(!self.dry_run)
    }
}

/// A closed pipe must not stop a change halfway, so failures to write are ignored.
pub fn say(text: impl Display) {
    writeln!(io::stdout(), "{}", printable(text)).ok();
}

pub fn warn(text: impl Display) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

/// Tenants choose the names of files, and so some of the text of errors.
fn printable(text: impl Display) -> String {
    text.to_string()
        .replace(|c: char| c.is_control() && c != '\n', "?")
}
