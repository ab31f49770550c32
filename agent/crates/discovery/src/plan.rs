//! Pure: how a disk's record follows its PV, and what to do next.

use super::{
    disk::Content,
    record::{Record, State},
    signature,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Any claim could bind it.
    Free,
    /// It names a claim, and is neither bound nor released.
    Reserved,
    Bound,
    /// Released, with the policy Delete.
    Discarded,
    /// Released, with any other policy.
    Retained,
}

/// The state that a record takes on seeing its PV. `gone` marks the PV's last appearance.
pub fn follow(state: State, phase: Phase, same_claim: bool, gone: bool) -> State {
    match (state, phase) {
        (_, Phase::Bound) => State::Used,
        (State::Unproven, _) => State::Unproven,
        (State::Clean, Phase::Discarded | Phase::Retained) if same_claim => State::Clean,
        (_, Phase::Discarded) => State::Released,
        (_, Phase::Retained) | (State::Released, Phase::Reserved) => State::Used,
        (State::Offered | State::Clean, Phase::Free) if gone => State::Clean,
        (State::Clean, _) => State::Offered,
        (state, _) => state,
    }
}

/// The state with which a record starts to follow a PV that it did not know.
pub fn adopt(earlier: Option<&Record>, phase: Phase) -> State {
    match (
        earlier.map(|record| (record.state, record.uid.is_some())),
        phase,
    ) {
        (Some((State::Offered, false)), _) | (None | Some((State::Clean, _)), Phase::Free) => {
            State::Offered
        }
        _ => State::Unproven,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Rest,
    /// Publish it, if [`admit`] agrees.
    Offer,
    /// It is on offer: withdraw it if the host takes it.
    Guard,
    Clean,
    DeleteVolume,
    /// Say that the PV is released, but that this is no licence to clean.
    Doubt,
    /// Say that something else has the same storage.
    Contested,
}

/// For a disk that is present. `phase` is that of its own PV.
pub fn step(state: Option<State>, phase: Option<Phase>, contested: bool) -> Step {
    match (state, phase) {
        (Some(State::Clean), Some(Phase::Discarded))
        | (Some(State::Released), Some(Phase::Free)) => Step::DeleteVolume,
        (_, Some(Phase::Free)) if contested => Step::DeleteVolume,
        _ if contested => Step::Contested,
        (Some(State::Released), None | Some(Phase::Discarded)) => Step::Clean,
        (_, Some(Phase::Discarded)) => Step::Doubt,
        (Some(State::Offered), Some(Phase::Free)) => Step::Guard,
        (_, Some(_)) => Step::Rest,
        (_, None) => Step::Offer,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Publish,
    Holds(&'static str),
    /// A tenant can write anywhere on a device, so only reading all of it shows that it is blank.
    ReadThrough,
}

/// Whether a disk that has no PV may get one.
pub fn admit(record: Option<&Record>, content: &Content) -> Admission {
    let clean = record.filter(|record| record.state == State::Clean);
    match content.holds {
        // The sample does not cover the end of the device, where the host may have written since.
        Some(what) if signature::is_kept_at_end(what) => Admission::Holds(what),
        // A command may leave a fresh filesystem behind.
        _ if content.sample.is_some()
            && clean.is_some_and(|clean| clean.sample == content.sample) =>
        {
            Admission::Publish
        }
        Some(what) => Admission::Holds(what),
        None if content.sample.is_some() && record.is_some() => Admission::ReadThrough,
        None => Admission::Publish,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::{Phase::*, State::*, *};

    fn record(state: State, uid: Option<&str>) -> Record {
        let (identity, volume) = Default::default();
        Record {
            format: 1,
            identity,
            state,
            volume,
            uid: uid.map(Into::into),
            claim: None,
            sample: Some("a".into()),
        }
    }

    #[rstest]
    #[case::released_while_down(Offered, Discarded, false, false, Released)]
    #[case::deleted_by_hand_then_released(Used, Discarded, true, true, Released)]
    #[case::forced_away_while_bound(Used, Bound, true, true, Used)]
    #[case::retained(Used, Retained, true, true, Used)]
    #[case::rescued(Released, Retained, true, false, Used)]
    #[case::freed_half_cleaned(Released, Free, false, true, Released)]
    #[case::freed_by_hand(Used, Free, false, true, Used)]
    #[case::cleaned_once(Clean, Discarded, true, false, Clean)]
    #[case::used_again_unseen(Clean, Discarded, false, false, Released)]
    #[case::withdrawn(Offered, Free, true, true, Clean)]
    #[case::restored_from_a_backup(Unproven, Discarded, true, false, Unproven)]
    #[case::taken_over(Unproven, Bound, true, false, Used)]
    fn following(
        #[case] from: State,
        #[case] phase: Phase,
        #[case] same: bool,
        #[case] gone: bool,
        #[case] to: State,
    ) {
        assert_eq!(follow(from, phase, same, gone), to);
    }

    #[rstest]
    #[case(None, Free, Offered)]
    #[case(None, Discarded, Unproven)]
    #[case(Some(record(Offered, None)), Discarded, Offered)]
    #[case(Some(record(Released, Some("old"))), Discarded, Unproven)]
    #[case(Some(record(Used, Some("old"))), Free, Unproven)]
    fn adopting(#[case] earlier: Option<Record>, #[case] phase: Phase, #[case] expected: State) {
        assert_eq!(adopt(earlier.as_ref(), phase), expected);
    }

    #[rstest]
    #[case(None, None, false, Step::Offer)]
    #[case(None, None, true, Step::Contested)]
    #[case(Some(Used), None, false, Step::Offer)]
    #[case(Some(Used), Some(Retained), false, Step::Rest)]
    #[case(Some(Offered), Some(Free), false, Step::Guard)]
    #[case(Some(Used), Some(Free), false, Step::Rest)]
    #[case(Some(Released), None, false, Step::Clean)]
    #[case(Some(Released), Some(Discarded), false, Step::Clean)]
    #[case(Some(Released), Some(Discarded), true, Step::Contested)]
    #[case(Some(Released), Some(Free), false, Step::DeleteVolume)]
    #[case(Some(Offered), Some(Free), true, Step::DeleteVolume)]
    #[case(Some(Clean), Some(Discarded), false, Step::DeleteVolume)]
    #[case(Some(Unproven), Some(Discarded), false, Step::Doubt)]
    fn steps(
        #[case] state: Option<State>,
        #[case] phase: Option<Phase>,
        #[case] contested: bool,
        #[case] next: Step,
    ) {
        assert_eq!(step(state, phase, contested), next);
    }

    #[rstest]
    #[case(None, None, Some("b"), Admission::Publish)]
    #[case(None, Some("XFS"), Some("b"), Admission::Holds("XFS"))]
    #[case(Some(Clean), Some("XFS"), Some("a"), Admission::Publish)]
    #[case(Some(Clean), Some("XFS"), Some("b"), Admission::Holds("XFS"))]
    #[case(Some(Clean), Some("RAID"), Some("a"), Admission::Holds("RAID"))]
    #[case(Some(Clean), Some("ZFS"), Some("a"), Admission::Holds("ZFS"))]
    #[case(Some(Clean), Some("files"), None, Admission::Holds("files"))]
    #[case(Some(Used), None, None, Admission::Publish)]
    #[case(Some(Used), None, Some("a"), Admission::ReadThrough)]
    #[case(Some(Offered), None, Some("a"), Admission::ReadThrough)]
    fn admitting(
        #[case] state: Option<State>,
        #[case] holds: Option<&'static str>,
        #[case] sample: Option<&str>,
        #[case] expected: Admission,
    ) {
        let content = Content {
            holds,
            sample: sample.map(Into::into),
        };
        assert_eq!(
            admit(
                state.map(|state| record(state, Some("uid"))).as_ref(),
                &content
            ),
            expected
        );
    }
}
