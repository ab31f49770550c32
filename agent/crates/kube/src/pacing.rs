//! Spaces out the attempts at a PVC or a snapshot that are too costly to repeat whenever it is requeued. No I/O,
//! and the time is an input.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use croft_model::volume::VolumeId;

use crate::retry::Policy;

/// One that does not fail again within this time of the end of its pause is forgotten.
const FORGET_AFTER: Duration = Duration::from_mins(5);

/// The PVCs or snapshots that have failed lately, by handle. The pause after each failure is longer.
pub struct Pacer {
    policy: Policy,
    pauses: BTreeMap<VolumeId, Pause>,
}

struct Pause {
    failures: u32,
    until: Instant,
    cause: String,
}

impl Pacer {
    /// Returns a pacer whose pauses grow as `policy` says.
    pub fn new(policy: Policy) -> Self {
        let pauses = BTreeMap::new();
        Self { policy, pauses }
    }

    /// Records a failure, and starts a pause.
    pub fn record(&mut self, id: &VolumeId, cause: String, now: Instant) {
        self.pauses
            .retain(|other, pause| other == id || now < pause.until + FORGET_AFTER);
        let failures = self.pauses.get(id).map_or(0, |pause| pause.failures) + 1;
        let pause = Pause {
            failures,
            until: now + self.policy.delay(failures),
            cause,
        };
        self.pauses.insert(id.clone(), pause);
    }

    /// Returns the cause of the last failure, for as long as its pause lasts.
    pub fn paused_by(&self, id: &VolumeId, now: Instant) -> Option<String> {
        let pause = self.pauses.get(id).filter(|pause| now < pause.until)?;
        Some(pause.cause.clone())
    }
}

#[cfg(test)]
mod tests {
    use crate::{retry::COPYING, testing::id};

    use super::*;

    #[test]
    fn pauses_grow_and_old_ones_are_forgotten() {
        let mut pacer = Pacer::new(COPYING);
        let mut now = Instant::now();
        assert_eq!(pacer.paused_by(&id(), now), None);

        for longest_minutes in [1, 4, 16] {
            let longest = Duration::from_mins(longest_minutes);
            pacer.record(&id(), "too deep".into(), now);
            assert_eq!(
                pacer.paused_by(&id(), now + longest / 3).unwrap(),
                "too deep"
            );
            now += longest;
            assert_eq!(pacer.paused_by(&id(), now), None);
        }

        let other = VolumeId::new("other").unwrap();
        pacer.record(&other, String::new(), now + FORGET_AFTER);
        assert_eq!(Vec::from_iter(pacer.pauses.keys()), [&other]);
    }
}
