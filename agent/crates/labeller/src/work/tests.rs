//! Tests what the labeller says while its watches are behind, which no real cluster does on demand.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
};

use croft_kube::testing::{claim, node, volume};
use croft_model::sync::lock;
use futures::stream;
use kube::client::Body;
use rstest::rstest;
use tokio::time::{sleep, timeout};

use super::*;

/// Runs a labeller on these events, and returns the paths of its requests. None is answered.
async fn requests_after(
    pvcs: Vec<Event<PersistentVolumeClaim>>,
    pvs: Vec<Event<PersistentVolume>>,
) -> Vec<String> {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let server = tower::service_fn({
        let requests = requests.clone();
        move |request: http::Request<Body>| {
            lock(&requests).push(request.uri().path().to_owned());
            pending::<Result<http::Response<Body>, Infallible>>()
        }
    });

    let are_pvs_labelled = AtomicBool::new(false);
    let work = Work::new(Client::new(server, "croft"), &node(), &are_pvs_labelled);
    let following = work.follow(watch_of(pvcs), watch_of(pvs));
    timeout(Duration::from_secs(3), following)
        .await
        .unwrap_err();
    lock(&requests).clone()
}

/// Returns a watch that lists nothing, and then has these events.
fn watch_of<K>(events: Vec<Event<K>>) -> impl Stream<Item = Update<K>> + Unpin {
    let all = [Event::Init, Event::InitDone].into_iter().chain(events);
    stream::iter(all.map(Update::Event)).chain(stream::pending())
}

/// Returns a PVC that has its label, and that is bound to this PV or to none.
fn pvc(pv_name: Option<&str>) -> PersistentVolumeClaim {
    let metadata = json!({"labels": {WATCHED_BY_LABEL: "node1"}});
    claim(&json!({"metadata": metadata, "spec": {"volumeName": pv_name}}))
}

#[rstest]
#[case::waiting(vec![Event::Apply(pvc(None))], false)]
#[case::bound(vec![Event::Apply(pvc(None)), Event::Apply(pvc(Some("pvc-c1")))], false)]
#[case::deleted(vec![Event::Apply(pvc(Some("pvc-c1"))), Event::Delete(pvc(Some("pvc-c1")))], true)]
#[case::gone_from_a_new_list(vec![Event::Apply(pvc(None)), Event::Init, Event::InitDone], true)]
#[tokio::test(start_paused = true)]
async fn a_release_is_checked_only_after_the_end_of_its_pvc_is_read(
    #[case] pvcs: Vec<Event<PersistentVolumeClaim>>,
    #[case] is_answered: bool,
) {
    let requests = requests_after(pvcs, vec![Event::Apply(released())]).await;
    let answer = is_answered.then_some("/api/v1/persistentvolumes/pvc-c1");
    assert_eq!(requests, Vec::from_iter(answer));
}

#[tokio::test]
async fn a_pvc_that_is_bound_to_another_pv_does_not_hold_up_the_check() {
    let server = tower::service_fn(|_: http::Request<Body>| {
        pending::<Result<http::Response<Body>, Infallible>>()
    });
    let are_pvs_labelled = AtomicBool::new(false);
    let mut work = Work::new(Client::new(server, "croft"), &node(), &are_pvs_labelled);

    work.observe_pvc(Update::Event(Event::Apply(pvc(None))));
    assert!(work.may_be_needed(&released()));
    work.observe_pvc(Update::Event(Event::Apply(pvc(Some("another")))));
    assert!(!work.may_be_needed(&released()));
}

const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// Returns an unlabelled PVC, whose name is its UID.
fn unlabelled(number: usize) -> PersistentVolumeClaim {
    let name = format!("refused-{number:04}");
    claim(&json!({"metadata": {"name": name, "uid": name}}))
}

/// Returns a client whose server has every [`unlabelled`] PVC, and refuses every write. Also returns
/// the names of the objects that it was asked to patch.
fn refusing_client() -> (Client, Arc<Mutex<Vec<String>>>) {
    let patched = Arc::new(Mutex::new(Vec::new()));
    let server = tower::service_fn({
        let patched = patched.clone();
        move |request: http::Request<Body>| {
            let (_, name) = request.uri().path().rsplit_once('/').unwrap();
            if request.method() == http::Method::PATCH {
                lock(&patched).push(name.to_owned());
            }
            let (status, body) = match name.strip_prefix("refused-") {
                Some(number) if request.method() == http::Method::GET => {
                    (200, json!(unlabelled(number.parse().unwrap())))
                }
                _ => (403, json!({"status": "Failure", "code": 403})),
            };
            let response = http::Response::builder().status(status);
            let is_patch = request.method() == http::Method::PATCH;
            async move {
                if is_patch {
                    sleep(REFUSAL_TIME).await;
                }
                response.body(Body::from(body.to_string().into_bytes()))
            }
        }
    });
    (Client::new(server, "croft"), patched)
}

#[tokio::test(start_paused = true)]
async fn any_number_of_refused_labels_lets_a_release_be_checked_and_is_retried_in_turn() {
    const REFUSED: usize = 1500;
    let (client, patched) = refusing_client();
    let are_pvs_labelled = AtomicBool::new(false);
    let work = Work::new(client, &node(), &are_pvs_labelled);

    let pvcs = (0..REFUSED).map(unlabelled).map(Event::Apply).collect();
    let following = work.follow(watch_of(pvcs), watch_of(vec![Event::Apply(released())]));
    let first_attempts = REFUSAL_TIME * u32::try_from(REFUSED + 1).unwrap();
    timeout(first_attempts + RETRY_PERIOD * 2, following)
        .await
        .unwrap_err();

    // Each round has time for two PVCs. It then reads the PV, which this server refuses.
    let retried = [
        "refused-0000",
        "refused-0001",
        "refused-0002",
        "refused-0003",
    ];
    assert_eq!(lock(&patched)[REFUSED], "pvc-c1");
    assert_eq!(lock(&patched)[REFUSED + 1..], retried);
}

/// Returns the PV of [`pvc`], with a request for its check.
fn released() -> PersistentVolume {
    let labels = json!({WATCHED_BY_LABEL: "node1", RELEASE_CHECKED_LABEL: "no-1"});
    volume("Released", &json!({"metadata": {"labels": labels}}))
}
