//! Pins the API of the Kubernetes client and the release of lost volumes.

use std::fmt::Debug;

use croft_agent::{
    cluster,
    release::{self, objects},
};
use futures::Stream;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, Client, Resource, api::DeleteParams, runtime::watcher};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{AutoTraits, any, assert_send};

fn cluster_connect() -> impl Future<Output = anyhow::Result<Client>> + Send {
    cluster::connect()
}

async fn cluster_call<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> anyhow::Result<T> {
    cluster::call::<T>(action, request).await
}

const _: fn(&anyhow::Error) -> bool = cluster::is_conflict;
const _: fn(&anyhow::Error) -> bool = cluster::is_refusal;
const _: fn(&anyhow::Error) -> bool = cluster::is_gone;

fn cluster_exactly<K: Resource>(object: &K, unchanged: bool) -> DeleteParams {
    cluster::exactly::<K>(object, unchanged)
}

fn objects_exactly<K: Resource>(object: &K, unchanged: bool) -> DeleteParams {
    objects::exactly::<K>(object, unchanged)
}

fn cluster_watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = anyhow::Result<watcher::Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    cluster::watch::<K>(api, config)
}

implements! { objects::Patience: Default + AutoTraits }

fn patience_wait(
    patience: &objects::Patience,
    problem: &str,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    objects::Patience::wait(patience, problem)
}

async fn objects_read<K: objects::Object>(api: &Api<K>, name: &str) -> anyhow::Result<Option<K>> {
    objects::read::<K>(api, name).await
}

async fn objects_refresh<K: objects::Object>(
    api: &Api<K>,
    object: &K,
) -> anyhow::Result<Option<K>> {
    objects::refresh::<K>(api, object).await
}

async fn objects_list<K: objects::Object>(api: &Api<K>, labels: &str) -> anyhow::Result<Vec<K>> {
    objects::list::<K>(api, labels).await
}

async fn objects_patch<K: objects::Object>(
    api: &Api<K>,
    object: &K,
    change: Value,
) -> anyhow::Result<Option<K>> {
    objects::patch::<K>(api, object, change).await
}

async fn objects_delete<K: objects::Object>(
    api: &Api<K>,
    object: &K,
    params: DeleteParams,
) -> anyhow::Result<()> {
    objects::delete::<K>(api, object, params).await
}

async fn objects_await_gone<K: objects::Object>(api: &Api<K>, object: &K) -> anyhow::Result<()> {
    objects::await_gone::<K>(api, object).await
}

const _: fn(&PersistentVolume) -> &str = objects::policy;
const _: fn(&PersistentVolume) -> &str = objects::phase;

fn objects_retain(
    client: &Client,
    volume: &PersistentVolume,
) -> impl Future<Output = anyhow::Result<Option<PersistentVolume>>> + Send {
    objects::retain(client, volume)
}

fn objects_remove_volume(
    client: &Client,
    volume: &PersistentVolume,
    bound: bool,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    objects::remove_volume(client, volume, bound)
}

async fn objects_save(
    client: &Client,
    namespace: &str,
    name: &str,
    purpose: &str,
    content: impl IntoIterator<Item = (&str, Value)>,
) -> anyhow::Result<bool> {
    objects::save(client, namespace, name, purpose, content).await
}

const _: fn(&Node) -> &str = release::plan::readiness;
const _: fn(&PersistentVolume, &Node) -> bool = release::plan::admits;
const _: fn(&PersistentVolume) -> Option<String> = release::plan::home;
const _: fn(&str) -> String = release::plan::topology;

fn plan_stranded<'a>(volume: &PersistentVolume, nodes: impl Iterator<Item = &'a Node>) -> bool {
    release::plan::stranded(volume, nodes)
}

const _: fn(&PersistentVolumeClaim) -> Option<&str> = release::plan::selection;
const _: fn(&PersistentVolume, &PersistentVolumeClaim) -> bool = release::plan::belong_together;
const _: fn(&Pod, &str) -> bool = release::plan::uses;
const _: fn(&Pod) -> bool = release::plan::is_scheduled;
const _: fn(&Pod, &str, bool, bool) -> bool = release::plan::must_go;

implements! {
    release::unattended::Rules: Clone + Debug + clap::FromArgMatches + clap::Args + AutoTraits
}

fn unattended_run(
    rules: release::unattended::Rules,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    release::unattended::run(rules)
}

structure! {
    release::Releaser<'a> {
        client: &'a Client,
        namespace: &'a str,
        force_pods: bool,
        say: &'a (dyn Fn(String) + Sync),
    }
}
implements! { release::Releaser<'a>: Send + Sync + Unpin }

fn releaser_release(
    releaser: &release::Releaser<'_>,
    volume: &PersistentVolume,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    release::Releaser::release(releaser, volume)
}

fn releaser_unselect(
    releaser: &release::Releaser<'_>,
    claim: &PersistentVolumeClaim,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    release::Releaser::unselect(releaser, claim)
}

/// `Object` is implemented for every type that meets its bounds.
fn object_is_implemented<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug>(
    value: K,
) -> impl objects::Object {
    value
}

fn object_implies_its_bounds<K: objects::Object>(
    value: K,
) -> impl Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {
    value
}

/// The futures of the generic functions are `Send` when their arguments are.
fn generic_futures_are_send(client: &Client, api: &Api<Pod>, pod: &Pod) {
    assert_send(cluster::call("", api.get("")));
    assert_send(objects::read(api, ""));
    assert_send(objects::refresh(api, pod));
    assert_send(objects::list(api, ""));
    assert_send(objects::patch(api, pod, any()));
    assert_send(objects::delete(api, pod, any()));
    assert_send(objects::await_gone(api, pod));
    assert_send(objects::save(client, "", "", "", [("", Value::Null)]));
}
