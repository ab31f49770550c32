//! The check of a release: an agent asks for it just before it deletes a volume, and the labeller
//! answers. Both write one label of the Released PV.
//!
//! The labeller answers once every PV that came before the request has its label. The agent's watch
//! delivers changes in order, so by the time of the answer its cache has those PVs too.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use croft_model::names::RELEASE_CHECKED_LABEL;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::plan::label;

/// The label's value is one of these, followed by a random token.
const REQUESTED: &str = "no-";
const ANSWERED: &str = "yes-";
/// An answer says nothing of later changes, so it normally counts only this long after its request.
const VALID_FOR: Duration = Duration::from_secs(30);
/// How long a request is remembered once its answer can no longer count.
const REMEMBER_FOR: Duration = Duration::from_secs(3600);

/// Returns the label's value that answers the PV's request, if it has one.
pub fn answer_for(pv: &PersistentVolume) -> Option<String> {
    let token = label(pv, RELEASE_CHECKED_LABEL)?.strip_prefix(REQUESTED)?;
    Some(format!("{ANSWERED}{token}"))
}

/// What an agent is to do about a Released PV.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// Write this value into the label.
    Request(String),
    Wait,
    Delete,
}

/// This agent's latest request for each PV, by the UID of the PV.
#[derive(Default)]
pub struct Requests(BTreeMap<String, Request>);

struct Request {
    token: String,
    made_at: Instant,
    valid_for: Duration,
    /// True once the answer has allowed an attempt at the deletion.
    was_used: bool,
}

impl Requests {
    pub fn next(&mut self, pv: &PersistentVolume, now: Instant) -> Next {
        let value = label(pv, RELEASE_CHECKED_LABEL).unwrap_or_default();
        if value.starts_with(REQUESTED) {
            return Next::Wait;
        }

        if let Some(request) = self.0.get_mut(&pv.uid().unwrap_or_default())
            && value.strip_prefix(ANSWERED) == Some(&request.token)
            && now < request.made_at + request.valid_for
        {
            request.was_used = true;
            return Next::Delete;
        }
        Next::Request(format!("{REQUESTED}{:016x}", fastrand::u64(..)))
    }

    /// Notes the request that has been written into this PV's label.
    pub fn note(&mut self, pv: &PersistentVolume, now: Instant) {
        self.0
            .retain(|_, it| now < it.made_at + it.valid_for + REMEMBER_FOR);

        let value = label(pv, RELEASE_CHECKED_LABEL).unwrap_or_default();
        let Some(token) = value.strip_prefix(REQUESTED) else {
            return;
        };
        let uid = pv.uid().unwrap_or_default();
        // With a long queue at the labeller, every answer would come too late, and be asked again.
        let too_late = self.0.get(&uid).filter(|earlier| !earlier.was_used);
        let request = Request {
            token: token.into(),
            made_at: now,
            valid_for: too_late.map_or(VALID_FOR, |earlier| earlier.valid_for * 2),
            was_used: false,
        };
        self.0.insert(uid, request);
    }

    pub fn forget(&mut self, pv: &PersistentVolume) {
        self.0.remove(&pv.uid().unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use croft_kube::testing::volume;
    use serde_json::json;

    use super::*;

    fn labelled(value: Option<&str>) -> PersistentVolume {
        let labels = json!({ RELEASE_CHECKED_LABEL: value });
        volume("Released", &json!({"metadata": {"labels": labels}}))
    }

    /// Requests a check, and returns the PV with the labeller's answer.
    fn request_and_answer(requests: &mut Requests, now: Instant) -> PersistentVolume {
        let Next::Request(value) = requests.next(&labelled(None), now) else {
            panic!("no check was requested");
        };
        let requested = labelled(Some(&value));
        requests.note(&requested, now);
        assert_eq!(requests.next(&requested, now), Next::Wait);
        labelled(answer_for(&requested).as_deref())
    }

    fn is_request(next: &Next) -> bool {
        matches!(next, Next::Request(_))
    }

    #[test]
    fn an_answer_counts_only_for_a_while() {
        let now = Instant::now();
        let mut requests = Requests::default();
        let answered = request_and_answer(&mut requests, now);

        assert_eq!(answer_for(&answered), None);
        assert_eq!(requests.next(&answered, now), Next::Delete);
        assert!(is_request(&requests.next(&answered, now + VALID_FOR)));
    }

    #[test]
    fn only_a_late_answer_gives_the_next_one_more_time() {
        let now = Instant::now();
        let late = now + VALID_FOR;
        let mut requests = Requests::default();

        let first = request_and_answer(&mut requests, now);
        assert!(is_request(&requests.next(&first, late)));
        let second = request_and_answer(&mut requests, now);
        assert_eq!(requests.next(&second, late), Next::Delete);
        let third = request_and_answer(&mut requests, now);
        assert!(is_request(&requests.next(&third, late)));
    }

    #[test]
    fn an_answer_counts_only_for_the_latest_request_of_this_process() {
        let now = Instant::now();
        let mut requests = Requests::default();
        let earlier = request_and_answer(&mut requests, now);
        let latest = request_and_answer(&mut requests, now);

        assert!(is_request(&requests.next(&earlier, now)));
        assert!(is_request(&Requests::default().next(&latest, now)));

        requests.forget(&latest);
        assert!(is_request(&requests.next(&latest, now)));
    }
}
