//! A client for the API server that handles objects of every kind as plain JSON.

mod exec;
mod object;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::discovery::{ApiGroup, Discovery, Scope};
use kube::{Client, Config, Resource};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

pub use self::object::{Id, is_ready, items, merge, name, reverse_patch, text};
use crate::{suggest, wait};

/// The kind of a PVC.
pub const PVC: &str = "PersistentVolumeClaim";
/// The kind of a PV.
pub const PV: &str = "PersistentVolume";
/// The API group and version of snapshots, and its kinds.
pub const SNAPSHOT_API: &str = "snapshot.storage.k8s.io/v1";
pub const SNAPSHOT: &str = "VolumeSnapshot";
pub const SNAPSHOT_CONTENT: &str = "VolumeSnapshotContent";
pub const SNAPSHOT_CLASS: &str = "VolumeSnapshotClass";

/// Those kinds with their plurals. They come and go during a run, so discovery is not asked.
pub const SNAPSHOT_KINDS: [(&str, &str); 3] = [
    (SNAPSHOT_CLASS, "volumesnapshotclasses"),
    (SNAPSHOT_CONTENT, "volumesnapshotcontents"),
    (SNAPSHOT, "volumesnapshots"),
];

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// An error status from the API server, as opposed to a failure to reach it.
#[derive(Debug)]
pub struct StatusError {
    /// The HTTP status code.
    pub code: u16,
    pub message: String,
}

impl std::error::Error for StatusError {}

impl fmt::Display for StatusError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// A connection to the API server. Every request has a timeout, and none is retried.
pub struct Api {
    config: Config,
    client: Client,
    /// The kinds that the server has, fetched on first use.
    discovery: OnceCell<Discovery>,
    /// Whether writes pass through authorisation and admission without being stored.
    dry_run: bool,
    /// The name under which writes are listed in an object's `managedFields`.
    field_manager: Option<String>,
}

/// Where the API server serves one kind.
struct Endpoint {
    /// Builds the HTTP requests for the kind.
    requests: Request,
    is_namespaced: bool,
}

impl Api {
    /// Connects to the only context of a kubeconfig. A file with several is rejected, so that the
    /// harness never acts on a cluster merely because its context is the current one.
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let mut file = Kubeconfig::read_from(kubeconfig)
            .with_context(|| format!("reading {}", kubeconfig.display()))?;
        ensure!(
            file.contexts.len() == 1,
            "{} has {} contexts: give a file with one, as \
             `kubectl config view --minify --flatten --context NAME` prints",
            kubeconfig.display(),
            file.contexts.len()
        );
        file.current_context = Some(file.contexts[0].name.clone());

        let options = KubeConfigOptions::default();
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
        config.default_retry = false;
        Self::new(config)
    }

    /// Returns a client for the same server that authenticates with `token`, and that makes every
    /// write a dry run.
    pub fn dry_run_as(&self, token: &str) -> Result<Self> {
        let mut config = self.config.clone();
        config.auth_info = AuthInfo::default();
        config.auth_info.token = Some(token.trim().to_owned().into());
        Ok(Self {
            dry_run: true,
            field_manager: None,
            ..Self::new(config)?
        })
    }

    fn new(config: Config) -> Result<Self> {
        Ok(Self {
            client: Client::try_from(config.clone())?,
            config,
            discovery: OnceCell::new(),
            dry_run: false,
            field_manager: Some("croft-lab".into()),
        })
    }

    /// Returns a plain client for the same server, with connections of its own.
    pub fn new_client(&self) -> Result<Client> {
        Ok(Client::try_from(self.config.clone())?)
    }

    /// Returns a client whose writes name another field manager, or none.
    pub fn as_field_manager(&self, field_manager: Option<String>) -> Self {
        Self {
            client: self.client.clone(),
            config: self.config.clone(),
            discovery: OnceCell::new(),
            dry_run: self.dry_run,
            field_manager,
        }
    }

    /// Returns whether objects of a kind belong to namespaces.
    pub async fn is_namespaced(&self, kind: &str) -> Result<bool> {
        Ok(self.endpoint(kind, "").await?.is_namespaced)
    }

    /// Sends a GET for a raw path, such as `/readyz`, and returns the body of the response.
    pub async fn text(&self, path: &str) -> Result<String> {
        let request = http::Request::get(path).body(Vec::new())?;
        self.send(request).await
    }

    /// Returns an object, or `None` if it does not exist.
    pub async fn find(&self, id: &Id) -> Result<Option<Value>> {
        let endpoint = self.endpoint(&id.kind, &id.namespace).await?;
        let request = endpoint.requests.get(&id.name, &Default::default())?;
        self.send_allowing_not_found(request).await
    }

    /// Returns an object, and fails if it does not exist.
    pub async fn get(&self, id: &Id) -> Result<Value> {
        self.find(id)
            .await?
            .with_context(|| format!("{id} does not exist"))
    }

    /// Lists the objects of a kind. An empty namespace means all namespaces.
    pub async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, ListParams::default()).await
    }

    /// Like [`list`](Self::list), and gives no objects for a kind whose CRD is not installed.
    pub async fn list_if_served(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        match self.list(kind, namespace).await {
            Err(error) if is_not_found(&error) => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Lists the objects of a kind that match the label and field selectors in `params`.
    pub async fn select(
        &self,
        kind: &str,
        namespace: &str,
        params: ListParams,
    ) -> Result<Vec<Value>> {
        let endpoint = self.endpoint(kind, namespace).await?;
        let body = self.send(endpoint.requests.list(&params)?).await?;
        let list: Value = serde_json::from_str(&body)?;

        // The server leaves `kind` out of a list's items, and `Id::of` needs it.
        let mut objects = items(&list, "/items").to_vec();
        for object in &mut objects {
            object["kind"] = kind.into();
        }
        Ok(objects)
    }

    /// Creates an object, and returns it as stored. A field that the server does not know is an
    /// error, so that a misspelt one is not silently dropped.
    pub async fn create(&self, namespace: &str, object: &Value) -> Result<Value> {
        let endpoint = self.endpoint(text(object, "/kind"), namespace).await?;
        let params = PostParams {
            dry_run: self.dry_run,
            field_manager: self.field_manager.clone(),
        };
        let manifest = object.to_string().into_bytes();
        let mut request = endpoint.requests.create(&params, manifest)?;
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;

        let body = self.send(request).await?;
        Ok(serde_json::from_str(&body)?)
    }

    /// Applies a JSON merge patch to an object. A field that the server does not know is an error.
    pub async fn patch(&self, id: &Id, changes: &Value) -> Result<()> {
        self.patch_part(id, None, changes).await
    }

    /// Like [`patch`](Self::patch), for a subresource such as `status` if one is given.
    pub async fn patch_part(
        &self,
        id: &Id,
        subresource: Option<&str>,
        changes: &Value,
    ) -> Result<()> {
        let params = PatchParams {
            dry_run: self.dry_run,
            field_manager: self.field_manager.clone(),
            ..PatchParams::default().validation_strict()
        };
        let endpoint = self.endpoint(&id.kind, &id.namespace).await?;
        let patch = Patch::Merge(changes);
        let request = match subresource {
            Some(part) => endpoint
                .requests
                .patch_subresource(part, &id.name, &params, &patch)?,
            None => endpoint.requests.patch(&id.name, &params, &patch)?,
        };
        self.send(request).await?;
        Ok(())
    }

    /// Requests an object's deletion, without waiting for it. Returns whether the object existed.
    pub async fn delete(&self, id: &Id) -> Result<bool> {
        let params = DeleteParams {
            dry_run: self.dry_run,
            ..DeleteParams::background()
        };
        let endpoint = self.endpoint(&id.kind, &id.namespace).await?;
        let request = endpoint.requests.delete(&id.name, &params)?;
        let response = self.send_allowing_not_found(request).await?;
        Ok(response.is_some())
    }

    /// Deletes every object of a kind that matches `params`, and waits until none is left.
    pub async fn delete_all(
        &self,
        kind: &str,
        namespace: &str,
        params: ListParams,
        timeout: Duration,
    ) -> Result<()> {
        let delete_remaining = || async {
            let remaining = self.select(kind, namespace, params.clone()).await?;
            for object in &remaining {
                if object["metadata"]["deletionTimestamp"].is_null() {
                    self.delete(&Id::of(object)).await?;
                }
            }

            if let Some(object) = remaining.first() {
                bail!("{} cannot be deleted", Id::of(object));
            }
            Ok(())
        };
        wait::until(timeout, delete_remaining).await
    }

    /// Returns the kinds that the server has. Only the first successful call asks the server.
    async fn discovery(&self) -> Result<&Discovery> {
        let discover = || async {
            let request = Discovery::new(self.client.clone()).run_aggregated();
            anyhow::Ok(timeout(wait::scaled(REQUEST_TIMEOUT), request).await??)
        };
        self.discovery.get_or_try_init(discover).await
    }

    /// Finds where a kind is served. An empty namespace means all namespaces.
    async fn endpoint(&self, kind: &str, namespace: &str) -> Result<Endpoint> {
        if let Some(endpoint) = snapshot_endpoint(kind, namespace) {
            return Ok(endpoint);
        }
        let discovery = self.discovery().await?;

        // The core group sorts first, so `Event` means the core kind, not that of events.k8s.io.
        let found = discovery
            .groups_alphabetical()
            .into_iter()
            .find_map(|group| group.recommended_kind(kind));
        let Some((resource, capabilities)) = found else {
            let resources: Vec<_> = discovery
                .groups()
                .flat_map(ApiGroup::recommended_resources)
                .collect();
            let known_kinds = resources.iter().map(|(resource, _)| resource.kind.as_str());
            bail!(suggest::unknown("kind", kind, known_kinds));
        };

        let is_namespaced = capabilities.scope == Scope::Namespaced;
        let url_path = if is_namespaced && !namespace.is_empty() {
            DynamicObject::url_path(&resource, Some(namespace))
        } else {
            DynamicObject::url_path(&resource, None)
        };
        Ok(Endpoint {
            requests: Request::new(url_path),
            is_namespaced,
        })
    }

    /// Sends a request, and returns the body of the response. An error status becomes a
    /// [`StatusError`].
    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String> {
        let response = timeout(
            wait::scaled(REQUEST_TIMEOUT),
            self.client.request_text(request),
        )
        .await
        .context("the API server is silent")?;
        match response {
            Ok(body) => Ok(body),
            Err(kube::Error::Api(status)) => {
                let refusal = StatusError {
                    code: status.code,
                    message: status.message,
                };
                Err(refusal.into())
            }
            Err(error) => Err(error).context("reaching the API server"),
        }
    }

    /// Sends a request about one object. Returns `None` if the object does not exist.
    async fn send_allowing_not_found(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<Option<Value>> {
        match self.send(request).await {
            Ok(body) => Ok(Some(serde_json::from_str(&body)?)),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn snapshot_endpoint(kind: &str, namespace: &str) -> Option<Endpoint> {
    let (_, plural) = SNAPSHOT_KINDS.iter().find(|(known, _)| *known == kind)?;
    let is_namespaced = kind == SNAPSHOT;
    let url_path = if is_namespaced && !namespace.is_empty() {
        format!("/apis/{SNAPSHOT_API}/namespaces/{namespace}/{plural}")
    } else {
        format!("/apis/{SNAPSHOT_API}/{plural}")
    };
    Some(Endpoint {
        requests: Request::new(url_path),
        is_namespaced,
    })
}

fn is_not_found(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<StatusError>();
    refusal.is_some_and(|refusal| refusal.code == 404)
}
