//! Calculates how much of a pool is allocated and how much is available. No I/O.

use std::ops::Range;

use croft_model::{
    capacity::{beyond, cost, largest, limit_for},
    quantity::Bytes,
    volume::{Amount, ProjectId},
};
use croft_sys::kernel::Quota;

use crate::Fault;

/// The project IDs of volumes. They are far above both hand-assigned IDs and kubelet's, which count
/// up from 1048577.
pub const PROJECT_IDS: Range<u32> = 0x1000_0000..0x7000_0000;
/// The project IDs of snapshots. An agent that knows no snapshots counts the projects below
/// [`PROJECT_IDS`] as other people's data, and so keeps their space reserved too.
pub const SNAPSHOT_PROJECT_IDS: Range<u32> = 0x0800_0000..PROJECT_IDS.start;

/// The project of the scratch files of moves. A loan pays for those, so they must not count as other
/// people's data too.
pub const SCRATCH_PROJECT: ProjectId = ProjectId(PROJECT_IDS.end);

/// Space that is never allocated, so that records and the filesystem's own metadata fit beside full
/// volumes.
pub const HEADROOM: u64 = 16 * MIB;
const MIB: u64 = 1 << 20;

/// The figures that decide whether a volume fits in a pool.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// The filesystem's size.
    pub total: Bytes,
    /// The filesystem's free space.
    pub free: Bytes,
    /// What projects other than croft's store. Known only on a filesystem with reflinks.
    pub used_by_others: Bytes,
    /// What the filesystem is known to keep for itself, from the records of clones.
    pub overhead: Bytes,
    /// The pool's configured `reserve`, and the space that is lent.
    pub reserve: Bytes,
    /// The pool's configured `overcommit` ratio.
    pub overcommit: f64,
    /// The number of bytes that every volume's size is a multiple of.
    pub size_unit: u64,
    /// The limit and usage of every volume and snapshot in the pool, in whatever state.
    pub volumes: Vec<Quota>,
}

impl Ledger {
    /// Returns the space that the volumes and their inodes would take if all were full.
    pub fn allocated(&self) -> Bytes {
        Bytes(self.total_cost(|volume| volume.limit))
    }

    /// Returns true if writes fail, or are about to, whatever the volumes' limits are.
    pub fn is_full(&self) -> bool {
        self.free.0 < HEADROOM / 2
    }

    /// Returns the used space that no file accounts for. That can be measured only while no blocks
    /// are shared, so a clone's record keeps the result.
    pub fn measure_overhead(&self) -> Bytes {
        let used = self.total.0.saturating_sub(self.free.0);
        let used_by_volumes = self.total_cost(|volume| volume.used);
        let used_by_files = used_by_volumes.saturating_add(self.used_by_others.0);
        let unexplained = used.saturating_sub(used_by_files);

        // The cap is more than XFS keeps. It bounds the harm of a reading taken during a deletion.
        let cap = self.total.0 / 25 + 64 * MIB;
        self.overhead.max(Bytes(unexplained.min(cap)))
    }

    /// Returns the bytes that can still be allocated. That leaves out the reserve, and whatever
    /// others have stored on the filesystem.
    pub fn available(&self) -> u64 {
        let reserved = self.reserve.0.saturating_add(HEADROOM);
        if self.free.0 <= reserved {
            return 0;
        }

        let capacity = self.space_for_volumes().saturating_sub(reserved);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "the cast rounds down, and saturates"
        )]
        let overcommitted = (capacity as f64 * (self.overcommit - 1.0)) as u64;
        capacity
            .saturating_add(overcommitted)
            .saturating_sub(self.allocated().0)
    }

    /// Returns the free space plus what the volumes already use of their limits.
    fn space_for_volumes(&self) -> u64 {
        let used_within_limits = self.total_cost(used_within_limit);

        // Shared blocks are charged to each owner, so free and used space can add up to more than
        // the filesystem has.
        let not_for_volumes = self.used_by_others.0.saturating_add(self.overhead.0);
        let upper_bound = self.total.0.saturating_sub(not_for_volumes);
        let upper_bound = upper_bound.max(self.free.0);

        let space = self.free.0.saturating_add(used_within_limits);
        space.min(upper_bound)
    }

    /// Returns the limit for a volume of `size` whose limit is `current` now, or zero if it is new.
    /// Fails if the difference does not fit.
    pub fn admit(
        &self,
        current: Amount,
        size: Bytes,
        bytes_per_inode: Bytes,
    ) -> Result<Amount, Fault> {
        // A limit of zero would mean no limit.
        let wanted = size.max(Bytes(1)).round_up(self.size_unit);
        let limit = limit_for(current, wanted, bytes_per_inode);

        let available = self.available();
        if cost(beyond(limit, current)) <= available {
            return Ok(limit);
        }
        Err(Fault::NoRoom {
            wanted,
            largest: largest(available, current, bytes_per_inode),
            total: Bytes(self.total.0 / MIB * MIB),
            promised: self.allocated().round_up(MIB),
        })
    }

    /// Returns the space to reserve while a snapshot is taken of a volume that holds `used`, and
    /// can meanwhile grow to `limit`. If that does not fit, returns the bytes that it would need.
    pub fn admit_snapshot(&self, used: Amount, limit: Amount) -> Result<Amount, Bytes> {
        let least = with_copy_margin(used);
        let Some(spare) = self.available().checked_sub(cost(least)) else {
            return Err(Bytes(cost(least)).round_up(MIB));
        };

        // Half of what is left stays available, so that other work need not fail meanwhile.
        let mut growth = beyond(limit, used);
        while cost(growth) > spare / 2 {
            growth.bytes.0 /= 2;
            growth.inodes /= 2;
        }
        Ok(Amount {
            bytes: Bytes((least.bytes.0 + growth.bytes.0) / self.size_unit * self.size_unit),
            inodes: least.inodes + growth.inodes,
        })
    }

    /// Adds up, over all volumes, the space that `amount` of each takes with its inodes.
    fn total_cost(&self, amount: impl Fn(&Quota) -> Amount) -> u64 {
        self.volumes
            .iter()
            .map(|volume| cost(amount(volume)))
            .fold(0, u64::saturating_add)
    }
}

/// Returns a volume's usage, without any that is over its limit.
pub fn used_within_limit(volume: &Quota) -> Amount {
    let unused = beyond(volume.limit, volume.used);
    beyond(volume.limit, unused)
}

/// Returns true if a copy that takes up `used` counts as within `limit`. A full volume's files can
/// take a few more blocks in their copy.
pub fn holds_copy(limit: Amount, used: Amount) -> bool {
    let largest = limit.bytes.0.midpoint(with_copy_margin(limit).bytes.0);
    used.bytes.0 <= largest && used.inodes <= limit.inodes
}

/// Returns the quota that a copy of `amount` needs while it is made. The same files can take a few
/// more blocks, a write reserves more than it ends up using, and hard links need a directory.
pub fn with_copy_margin(amount: Amount) -> Amount {
    Amount {
        bytes: Bytes(amount.bytes.0 + amount.bytes.0 / 16 + 4 * MIB).round_up(MIB),
        inodes: amount.inodes + amount.inodes / 16 + 1,
    }
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    const BYTES_PER_INODE: Bytes = Bytes(2048);

    fn amount(mebibytes: u64) -> Amount {
        Amount {
            bytes: Bytes(mebibytes * MIB),
            inodes: mebibytes * 512,
        }
    }

    /// Returns a pool that holds 800Mi of volumes with their inodes when all 1016Mi are free. Each
    /// of `volumes` is a limit and a usage, in MiB.
    fn ledger(free_mib: u64, volumes: &[(u64, u64)]) -> Ledger {
        let volumes = volumes.iter().map(|(limit, used)| Quota {
            limit: amount(*limit),
            used: amount(*used),
        });
        Ledger {
            total: Bytes(1016 * MIB),
            free: Bytes(free_mib * MIB),
            used_by_others: Bytes(0),
            overhead: Bytes(0),
            reserve: Bytes(0),
            overcommit: 1.0,
            size_unit: 4096,
            volumes: volumes.collect(),
        }
    }

    #[rstest]
    #[case::never_unlimited(0, 4096, 1024)]
    #[case::rounded_up(4097, 8192, 1024)]
    #[case::exact(64 * MIB, 64 * MIB, 32768)]
    fn sets_limits(#[case] size: u64, #[case] bytes: u64, #[case] inodes: u64) {
        let limit = ledger(1016, &[])
            .admit(Amount::default(), Bytes(size), BYTES_PER_INODE)
            .unwrap();

        let bytes = Bytes(bytes);
        assert_eq!(limit, Amount { bytes, inodes });
    }

    #[rstest]
    #[case::empty(ledger(1016, &[]), 0, 800)]
    #[case::others_use_some(ledger(516, &[]), 0, 400)]
    #[case::allocated(ledger(1016, &[(400, 0)]), 0, 400)]
    #[case::used_is_not_counted_twice(ledger(516, &[(400, 400)]), 0, 400)]
    #[case::reflinked(ledger(1000, &[(400, 400)]), 0, 400)]
    #[case::clones_hide_no_other_data(
        Ledger { used_by_others: Bytes(250 * MIB), ..ledger(516, &[(200, 200); 2]) },
        0,
        200
    )]
    #[case::reserved(Ledger { reserve: Bytes(500 * MIB), ..ledger(1016, &[]) }, 0, 400)]
    #[case::overcommitted(Ledger { overcommit: 1.5, ..ledger(1016, &[(1000, 0)]) }, 0, 200)]
    #[case::overcommit_leaves_out_others(Ledger { overcommit: 2.0, ..ledger(516, &[]) }, 0, 800)]
    #[case::overcommit_ends_at_a_full_disk(
        Ledger { overcommit: 2.0, ..ledger(16, &[(800, 800)]) },
        0,
        0
    )]
    #[case::growing(ledger(1016, &[(400, 0), (100, 0)]), 400, 700)]
    #[case::growing_on_a_full_disk(ledger(0, &[(400, 0)]), 400, 400)]
    fn names_the_largest_size_that_fits(
        #[case] ledger: Ledger,
        #[case] current_mib: u64,
        #[case] expected_mib: u64,
    ) {
        let admit = |size| ledger.admit(amount(current_mib), size, BYTES_PER_INODE);

        for too_large in [Bytes((expected_mib + 1) * MIB), Bytes::MAX] {
            let Err(Fault::NoRoom { largest, .. }) = admit(too_large) else {
                panic!("{too_large} was not refused for lack of space");
            };
            assert_eq!(largest, Bytes(expected_mib * MIB));
            if expected_mib > 0 {
                assert_eq!(admit(largest).unwrap(), amount(expected_mib));
            }
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_snapshot_reserves_its_data_and_never_more_than_is_available(
            allocated in 0..800_u64,
            used in 0..800_u64,
            unused in 0..2000_u64,
        ) {
            let ledger = ledger(1016, &[(allocated, 0)]);

            match ledger.admit_snapshot(amount(used), amount(used + unused)) {
                Ok(reserved) => {
                    prop_assert!(cost(reserved) <= ledger.available());
                    prop_assert_eq!(beyond(amount(used), reserved), Amount::default());
                    prop_assert_eq!(reserved.bytes.0 % ledger.size_unit, 0);
                }
                Err(needed) => {
                    prop_assert!(needed.0 > ledger.available());
                    prop_assert!(needed.0 <= cost(amount(used + used / 16 + 8)));
                }
            }
        }

        #[test]
        fn sharing_blocks_makes_no_space_available(
            others_mib in 0..300_u64,
            overhead_mib in 0..100_u64,
            used_mib in 0..=100_u64,
        ) {
            let free = 1016 * MIB - (others_mib + overhead_mib) * MIB - cost(amount(used_mib));
            let mut ledger = Ledger {
                free: Bytes(free),
                used_by_others: Bytes(others_mib * MIB),
                ..ledger(0, &[(100, used_mib)])
            };

            for _ in 0..3 {
                let before = ledger.available();
                ledger.overhead = ledger.measure_overhead();
                ledger.volumes.push(ledger.volumes[0]);
                prop_assert_eq!(ledger.available(), before - cost(amount(100)));
            }
        }

        #[test]
        fn every_volume_can_fill_up(
            free_mib in 0..1016_u64,
            requests in prop::collection::vec((1..300 * MIB, 512..65536_u64, 0..=100_u64), 0..20),
        ) {
            let mut ledger = ledger(free_mib, &[]);
            let mut allocated = 0;

            for (size, bytes_per_inode, percent_used) in requests {
                let admitted = ledger.admit(Amount::default(), Bytes(size), Bytes(bytes_per_inode));
                let Ok(limit) = admitted else {
                    continue;
                };
                prop_assert!((size..size + 4096).contains(&limit.bytes.0));
                allocated += limit.bytes.0 + limit.inodes * 512;
                prop_assert!(allocated <= free_mib * MIB);

                let used = Amount {
                    bytes: Bytes(limit.bytes.0 * percent_used / 100),
                    inodes: limit.inodes * percent_used / 100,
                };
                ledger.free.0 -= used.bytes.0 + used.inodes * 512;
                ledger.volumes.push(Quota { limit, used });
            }
        }
    }
}
