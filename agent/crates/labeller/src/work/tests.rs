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
use tokio::time::timeout;

use super::*;

/// What the labeller did in its first seconds.
struct Outcome {
    has_caught_up: bool,
    /// The paths of its requests.
    requests: Vec<String>,
}

/// Runs a labeller on these events, against an API server that never answers.
async fn run(
    pvcs: Vec<Event<PersistentVolumeClaim>>,
    pvs: Vec<Event<PersistentVolume>>,
) -> Outcome {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let server = tower::service_fn({
        let requests = requests.clone();
        move |request: http::Request<Body>| {
            lock(&requests).push(request.uri().path().to_owned());
            pending::<Result<http::Response<Body>, Infallible>>()
        }
    });

    let caught_up = Notify::new();
    let work = Work::new(Client::new(server, "croft"), &node(), &caught_up);
    let has_caught_up = tokio::select! {
        failed = work.follow(watch_of(pvcs), watch_of(pvs)) => panic!("{failed:?}"),
        waited = timeout(Duration::from_secs(3), caught_up.notified()) => waited.is_ok(),
    };
    let requests = lock(&requests).clone();
    Outcome {
        has_caught_up,
        requests,
    }
}

/// Returns a watch that lists nothing, and then has these events.
fn watch_of<K>(events: Vec<Event<K>>) -> impl Stream<Item = Update<K>> + Unpin {
    let all = [Event::Init, Event::InitDone].into_iter().chain(events);
    stream::iter(all.map(Update::Event)).chain(stream::pending())
}

fn pvc_labelled(value: &str) -> PersistentVolumeClaim {
    claim(&json!({"metadata": {"labels": {WATCHED_BY_LABEL: value}}}))
}

#[rstest]
#[case::idle("node1", true)]
#[case::in_a_write("elsewhere", false)]
#[tokio::test(start_paused = true)]
async fn a_labeller_that_is_not_reading_does_not_vouch_for_the_pvs(
    #[case] label: &str,
    #[case] expected: bool,
) {
    let outcome = run(vec![Event::Apply(pvc_labelled(label))], Vec::new()).await;
    assert_eq!(outcome.has_caught_up, expected);
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_release_is_checked_only_after_the_deletion_of_its_pvc_is_read(
    #[values(true, false)] is_deletion_read: bool,
) {
    let mut pvcs = vec![Event::Apply(pvc_labelled("node1"))];
    if is_deletion_read {
        pvcs.push(Event::Delete(pvc_labelled("node1")));
    }
    let labels = json!({WATCHED_BY_LABEL: "node1", RELEASE_CHECKED_LABEL: "no-1"});
    let released = volume("Released", &json!({"metadata": {"labels": labels}}));

    let outcome = run(pvcs, vec![Event::Apply(released)]).await;
    let answer = is_deletion_read.then_some("/api/v1/persistentvolumes/pvc-c1");
    assert_eq!(outcome.requests, Vec::from_iter(answer));
}
