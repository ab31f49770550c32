//! The arithmetic of promising space once. No I/O.

use croft_model::capacity::{beyond, cost, largest, limit_for};
use std::ops::Range;

use super::error::Fault;
use croft_model::{quantity::Bytes, volume::Amount};
use croft_sys::kernel::Quota;

/// Far above both hand-assigned ids and kubelet's, which count up from 1048577.
pub const PROJECT_IDS: Range<u32> = 0x1000_0000..0x7000_0000;
/// Never promised, so that records and the filesystem's own trees have room beside full volumes.
pub const HEADROOM: u64 = 16 << 20;
const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Ledger {
    /// The filesystem's size and free space.
    pub total: Bytes,
    pub free: Bytes,
    /// What other projects store, and what the filesystem is known to keep for itself, where it has reflinks.
    pub others: Bytes,
    pub overhead: Bytes,
    /// As the pool is configured.
    pub reserve: Bytes,
    pub overcommit: f64,
    /// What sizes are multiples of.
    pub unit: u64,
    /// Every volume in the pool, in whatever state.
    pub volumes: Vec<Quota>,
}

impl Ledger {
    fn sum(&self, amount: impl Fn(&Quota) -> Amount) -> u64 {
        self.volumes
            .iter()
            .map(|volume| cost(amount(volume)))
            .fold(0, u64::saturating_add)
    }

    /// What the volumes and their inodes would take if all were full.
    pub fn promised(&self) -> Bytes {
        Bytes(self.sum(|volume| volume.limit))
    }

    /// Whether writes fail, or are about to, whatever the volumes' limits.
    pub fn is_full(&self) -> bool {
        self.free.0 < HEADROOM / 2
    }

    /// The space that no file accounts for. It can be read only while no blocks are shared, so a clone's record
    /// keeps it. The cap, which is more than XFS keeps, bounds the harm of a reading taken during a deletion.
    pub fn measure_overhead(&self) -> Bytes {
        let files = self.sum(|volume| volume.used).saturating_add(self.others.0);
        let unexplained = self
            .total
            .0
            .saturating_sub(self.free.0)
            .saturating_sub(files);
        self.overhead
            .max(Bytes(unexplained.min(self.total.0 / 25 + 64 * MIB)))
    }

    /// What can still be promised. It leaves out the reserve, and whatever others have stored.
    pub fn room(&self) -> u64 {
        let kept = self.reserve.0.saturating_add(HEADROOM);
        let within_limit = |volume: &Quota| beyond(volume.limit, beyond(volume.limit, volume.used));
        // Shared blocks are charged to each owner, so free and used space can add up to more than there is.
        let most = self
            .total
            .0
            .saturating_sub(self.others.0)
            .saturating_sub(self.overhead.0)
            .max(self.free.0);
        let for_volumes = self
            .free
            .0
            .saturating_add(self.sum(within_limit))
            .min(most)
            .saturating_sub(kept);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it rounds down, and saturates"
        )]
        let extra = (for_volumes as f64 * (self.overcommit - 1.0)) as u64;
        if self.free.0 <= kept {
            0
        } else {
            for_volumes
                .saturating_add(extra)
                .saturating_sub(self.promised().0)
        }
    }

    /// The limit for a volume of `size` that holds `current` now (zero for a new one), if it fits.
    pub fn admit(
        &self,
        current: Amount,
        size: Bytes,
        bytes_per_inode: Bytes,
    ) -> Result<Amount, Fault> {
        // A limit of zero would mean no limit.
        let (room, wanted) = (self.room(), size.max(Bytes(1)).round_up(self.unit));
        let limit = limit_for(current, wanted, bytes_per_inode);
        if cost(beyond(limit, current)) <= room {
            return Ok(limit);
        }
        Err(Fault::NoRoom {
            wanted,
            largest: largest(room, current, bytes_per_inode),
            total: Bytes(self.total.0 / MIB * MIB),
            promised: self.promised().round_up(MIB),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    const DENSITY: Bytes = Bytes(2048);

    fn amount(mebibytes: u64) -> Amount {
        Amount {
            bytes: Bytes(mebibytes * MIB),
            inodes: mebibytes * 512,
        }
    }

    /// Room for 800Mi of volumes with their inodes, when all is free.
    fn ledger(free: u64, volumes: &[(u64, u64)]) -> Ledger {
        let volumes = volumes.iter().map(|(limit, used)| Quota {
            limit: amount(*limit),
            used: amount(*used),
        });
        let (total, free) = (Bytes(1016 * MIB), Bytes(free * MIB));
        let (others, overhead, reserve) = Default::default();
        Ledger {
            total,
            free,
            others,
            overhead,
            reserve,
            overcommit: 1.0,
            unit: 4096,
            volumes: volumes.collect(),
        }
    }

    #[rstest]
    #[case::never_unlimited(0, 4096, 1024)]
    #[case::rounded_up(4097, 8192, 1024)]
    #[case::exact(64 * MIB, 64 * MIB, 32768)]
    fn sets_limits(#[case] size: u64, #[case] bytes: u64, #[case] inodes: u64) {
        let limit = ledger(1016, &[])
            .admit(Amount::default(), Bytes(size), DENSITY)
            .unwrap();
        assert_eq!(
            limit,
            Amount {
                bytes: Bytes(bytes),
                inodes
            }
        );
    }

    #[rstest]
    #[case::empty(ledger(1016, &[]), 0, 800)]
    #[case::others_use_some(ledger(516, &[]), 0, 400)]
    #[case::promised(ledger(1016, &[(400, 0)]), 0, 400)]
    #[case::used_is_not_counted_twice(ledger(516, &[(400, 400)]), 0, 400)]
    #[case::reflinked(ledger(1000, &[(400, 400)]), 0, 400)]
    #[case::clones_hide_no_other_data(Ledger { others: Bytes(250 * MIB), ..ledger(516, &[(200, 200); 2]) }, 0, 200)]
    #[case::reserved(Ledger { reserve: Bytes(500 * MIB), ..ledger(1016, &[]) }, 0, 400)]
    #[case::overcommitted(Ledger { overcommit: 1.5, ..ledger(1016, &[(1000, 0)]) }, 0, 200)]
    #[case::overcommit_leaves_out_others(Ledger { overcommit: 2.0, ..ledger(516, &[]) }, 0, 800)]
    #[case::overcommit_ends_at_a_full_disk(Ledger { overcommit: 2.0, ..ledger(16, &[(800, 800)]) }, 0, 0)]
    #[case::growing(ledger(1016, &[(400, 0), (100, 0)]), 400, 700)]
    #[case::growing_on_a_full_disk(ledger(0, &[(400, 0)]), 400, 400)]
    fn names_the_largest_size_that_fits(
        #[case] ledger: Ledger,
        #[case] current: u64,
        #[case] expected: u64,
    ) {
        for size in [Bytes((expected + 1) * MIB), Bytes::MAX] {
            let Err(Fault::NoRoom { largest, .. }) = ledger.admit(amount(current), size, DENSITY)
            else {
                panic!()
            };
            assert_eq!(largest, Bytes(expected * MIB));
            assert!(
                expected == 0
                    || ledger.admit(amount(current), largest, DENSITY).unwrap() == amount(expected)
            );
        }
    }

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        #[test]
        fn sharing_blocks_adds_no_room(others in 0..300_u64, overhead in 0..100_u64, used in 0..=100_u64) {
            let free = 1016 * MIB - (others + overhead) * MIB - cost(amount(used));
            let mut ledger = Ledger { free: Bytes(free), others: Bytes(others * MIB), ..ledger(0, &[(100, used)]) };
            for _ in 0..3 {
                let before = ledger.room();
                ledger.overhead = ledger.measure_overhead();
                ledger.volumes.push(ledger.volumes[0]);
                prop_assert_eq!(ledger.room(), before - cost(amount(100)));
            }
        }

        #[test]
        fn every_volume_can_fill_up(
            free in 0..1016_u64,
            requests in prop::collection::vec((1..300 * MIB, 512..65536_u64, 0..=100_u64), 0..20),
        ) {
            let (mut ledger, mut owed) = (ledger(free, &[]), 0);
            for (size, density, percent) in requests {
                let Ok(limit) = ledger.admit(Amount::default(), Bytes(size), Bytes(density)) else { continue };
                prop_assert!((size..size + 4096).contains(&limit.bytes.0));
                owed += limit.bytes.0 + limit.inodes * 512;
                prop_assert!(owed <= free * MIB);
                let used = Amount { bytes: Bytes(limit.bytes.0 * percent / 100), inodes: limit.inodes * percent / 100 };
                ledger.free.0 -= used.bytes.0 + used.inodes * 512;
                ledger.volumes.push(Quota { limit, used });
            }
        }
    }
}
