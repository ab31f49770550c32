//! The API server, with every object as plain JSON.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    AttachParams, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::discovery::{ApiGroup, Discovery, Scope};
use kube::{Client, Config, Resource};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::process::{Output, Script};

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const VOLUME: &str = "PersistentVolume";
const LONGEST_REQUEST: Duration = Duration::from_secs(30);

/// Names one object. The namespace is ignored for a kind that has none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Id {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(
            text(object, "/kind"),
            text(object, "/metadata/namespace"),
            name(object),
        )
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

/// The string at a JSON pointer, or nothing.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// The list at a JSON pointer, or nothing.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

pub fn is_ready(object: &Value) -> bool {
    items(object, "/status/conditions")
        .iter()
        .any(|is| is["type"] == "Ready" && is["status"] == "True")
}

/// Lays `top` over `base` as a JSON merge patch does.
pub fn merge(base: &mut Value, top: &Value) {
    match (base.as_object_mut(), top.as_object()) {
        (Some(base), Some(top)) => top
            .iter()
            .for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value)),
        _ => *base = top.clone(),
    }
}

/// The merge patch that takes `changes` back off `before`.
pub fn unmerge(before: &Value, changes: &Value) -> Value {
    match changes.as_object().filter(|_| before.is_object()) {
        Some(changes) => changes
            .iter()
            .map(|(key, value)| (key.clone(), unmerge(&before[key], value)))
            .collect(),
        None => before.clone(),
    }
}

/// The API server's answer to a request that it turned down.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

pub struct Api {
    config: Config,
    client: Client,
    kinds: OnceCell<Discovery>,
    /// Writes go through authorisation and admission, and are then dropped.
    dry_run: bool,
}

impl Api {
    /// Connects to the one context of this file, so that no context is ever used for being current.
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let mut file = Kubeconfig::read_from(kubeconfig)
            .with_context(|| format!("reading {}", kubeconfig.display()))?;
        let (path, contexts) = (kubeconfig.display(), file.contexts.len());
        let remedy = "kubectl config view --minify --flatten --context NAME";
        anyhow::ensure!(
            contexts == 1,
            "{path} has {contexts} contexts: give a file with one, as `{remedy}` prints"
        );
        file.current_context = Some(file.contexts[0].name.clone());
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        Self::new(config, false)
    }

    /// The same server as the holder of `token` sees it, with every write a dry run.
    pub fn rehearse_as(&self, token: &str) -> Result<Self> {
        let mut config = self.config.clone();
        config.auth_info = AuthInfo::default();
        config.auth_info.token = Some(token.trim().to_owned().into());
        Self::new(config, true)
    }

    fn new(config: Config, dry_run: bool) -> Result<Self> {
        Ok(Self {
            client: Client::try_from(config.clone())?,
            config,
            kinds: OnceCell::new(),
            dry_run,
        })
    }

    /// Requests for a kind, and whether it has namespaces. An empty namespace means all of them.
    async fn resource(&self, kind: &str, namespace: &str) -> Result<(Request, bool)> {
        let discover = || {
            timeout(
                LONGEST_REQUEST,
                Discovery::new(self.client.clone()).run_aggregated(),
            )
        };
        let kinds = self
            .kinds
            .get_or_try_init(|| async { anyhow::Ok(discover().await??) })
            .await?;
        // The core group sorts first, so `Event` is its.
        let found = kinds
            .groups_alphabetical()
            .into_iter()
            .find_map(|group| group.recommended_kind(kind));
        let Some((resource, capabilities)) = found else {
            let all: Vec<_> = kinds
                .groups()
                .flat_map(ApiGroup::recommended_resources)
                .collect();
            bail!(crate::yaml::unknown(
                "kind",
                kind,
                all.iter().map(|(resource, _)| resource.kind.as_str())
            ));
        };
        let namespaced = capabilities.scope == Scope::Namespaced;
        let namespace = Some(namespace).filter(|namespace| namespaced && !namespace.is_empty());
        Ok((
            Request::new(DynamicObject::url_path(&resource, namespace)),
            namespaced,
        ))
    }

    pub async fn is_namespaced(&self, kind: &str) -> Result<bool> {
        Ok(self.resource(kind, "").await?.1)
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String> {
        match timeout(LONGEST_REQUEST, self.client.request_text(request))
            .await
            .context("the API server is silent")?
        {
            Err(kube::Error::Api(status)) => Err(Refusal {
                code: status.code,
                message: status.message,
            }
            .into()),
            answer => answer.context("reaching the API server"),
        }
    }

    /// Sends a request about one object, for which being absent is an answer.
    async fn send_if_present(&self, request: http::Request<Vec<u8>>) -> Result<Option<Value>> {
        match self.send(request).await {
            Err(error)
                if error
                    .downcast_ref::<Refusal>()
                    .is_some_and(|refusal| refusal.code == 404) =>
            {
                Ok(None)
            }
            answer => Ok(Some(serde_json::from_str(&answer?)?)),
        }
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        self.send(http::Request::get(path).body(Vec::new())?).await
    }

    pub async fn find(&self, id: &Id) -> Result<Option<Value>> {
        self.send_if_present(
            self.resource(&id.kind, &id.namespace)
                .await?
                .0
                .get(&id.name, &Default::default())?,
        )
        .await
    }

    pub async fn get(&self, id: &Id) -> Result<Value> {
        self.find(id)
            .await?
            .with_context(|| format!("{id} does not exist"))
    }

    pub async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, ListParams::default()).await
    }

    pub async fn select(
        &self,
        kind: &str,
        namespace: &str,
        selection: ListParams,
    ) -> Result<Vec<Value>> {
        let list = self
            .send(self.resource(kind, namespace).await?.0.list(&selection)?)
            .await?;
        let mut objects = items(&serde_json::from_str(&list)?, "/items").to_vec();
        objects
            .iter_mut()
            .for_each(|object| object["kind"] = kind.into());
        Ok(objects)
    }

    /// Creates an object. A field that the server does not know is an error, not something to drop.
    pub async fn create(&self, namespace: &str, object: &Value) -> Result<Value> {
        let (resource, _) = self.resource(text(object, "/kind"), namespace).await?;
        let params = PostParams {
            dry_run: self.dry_run,
            ..Default::default()
        };
        let mut request = resource.create(&params, object.to_string().into_bytes())?;
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
        Ok(serde_json::from_str(&self.send(request).await?)?)
    }

    pub async fn patch(&self, id: &Id, changes: &Value) -> Result<()> {
        let params = PatchParams {
            dry_run: self.dry_run,
            ..PatchParams::default().validation_strict()
        };
        let (resource, _) = self.resource(&id.kind, &id.namespace).await?;
        self.send(resource.patch(&id.name, &params, &Patch::Merge(changes))?)
            .await
            .map(drop)
    }

    /// Asks for an object's deletion, and says whether it was there.
    pub async fn delete(&self, id: &Id) -> Result<bool> {
        let params = DeleteParams {
            dry_run: self.dry_run,
            ..DeleteParams::background()
        };
        let (resource, _) = self.resource(&id.kind, &id.namespace).await?;
        Ok(self
            .send_if_present(resource.delete(&id.name, &params)?)
            .await?
            .is_some())
    }

    /// Runs a script in a pod. The outer error means that it never started, so trying again repeats nothing.
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        script: &Script,
        within: Duration,
    ) -> Result<Result<Output>> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), namespace);
        let params = AttachParams::default();
        let mut process =
            timeout(LONGEST_REQUEST, pods.exec(pod, script.argv(), &params)).await??;
        let status = process.take_status().context("no status channel")?;
        let ending =
            futures::future::join3(drain(process.stdout()), drain(process.stderr()), status);
        let Ok((stdout, stderr, status)) = timeout(within, ending).await else {
            return Ok(Err(anyhow::anyhow!(
                "the command did not finish in {within:?}"
            )));
        };
        let Some(status) = status else {
            return Ok(Err(anyhow::anyhow!("the connection to pod {pod} broke")));
        };
        let status = serde_json::to_value(status)?;
        let exit = items(&status, "/details/causes")
            .iter()
            .find(|cause| cause["reason"] == "ExitCode");
        let status = match exit {
            Some(cause) => text(cause, "/message").parse()?,
            None if status["status"] == "Success" => 0,
            None => bail!("{}", text(&status, "/message")),
        };
        Ok(Ok(Output {
            status,
            stdout,
            stderr,
        }))
    }
}

async fn drain(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        // A broken connection also withholds the exit status, and is reported for that.
        stream.read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
