//! Accesses that are long enough for RDMA. Some providers allow it only for bytes, so most tests use those and words too.

use crate::suite::{is_on_strict_provider, next, previous, suite};
use amlink_am::{Error, ErrorKind, Offload, Pod, Rank, Result};
use std::sync::Barrier;

const BYTES: usize = 200 << 10;

fn through_phases<T: Pod + PartialEq>(rank: &Rank, make: fn(usize) -> T) -> Result<()> {
    let len = BYTES / size_of::<T>();
    let items = |round: usize, owner: usize| Vec::from_iter((0..len).map(|at| make(at + 7 * round + owner)));
    let (segment, counter) = (rank.segment::<T>(len + 1)?, rank.segment::<u64>(1)?);
    let (ahead, behind, me) = (segment.at(next(rank), 1), segment.at(previous(rank), 1), rank.id());
    for round in [0, 2] {
        rank.put_slice(ahead, &items(round, next(rank)))?;
        assert!(rank.with_part(&segment, |part| part[1..] == items(round, me))?);

        let mut got = vec![vec![T::zeroed(); len]; 3];
        rank.read_slice(behind, &mut got[0])?;
        rank.with_gets(|gets| gets.get_slice(behind, &mut got[1]))?;
        let given_up = rank.with_gets(|gets| {
            gets.get_slice(behind, &mut got[2])?;
            Err::<(), _>(Error::new(ErrorKind::Failed, "the body fails"))
        });
        assert_eq!(given_up.unwrap_err().to_string(), "the body fails");
        drop(rank.get_slice(behind, items(0, 0))?);
        got[2] = rank.with_part_read_only(&segment, |_| rank.get_slice(behind, items(0, 0))?.wait())??;
        assert!(got.iter().all(|got| *got == items(round, previous(rank))));

        rank.put_slice_counted(ahead, &items(round + 1, next(rank)), counter.at(next(rank), 0))?;
        rank.wait_for(counter.at(me, 0), |bytes| bytes as usize == (round / 2 + 1) * BYTES)?;
        rank.read_slice(segment.at(me, 1), &mut got[0])?;
        assert!(got[0] == items(round + 1, me));
        rank.barrier()?;
    }
    drop(rank.get_slice(behind, items(0, 0))?);
    rank.free(segment)
}

#[test]
fn long_accesses_end_before_a_phase_or_a_count_and_work_again_after_it() {
    suite(3).passes(|rank| {
        through_phases(rank, |at| (at % 251) as u8).and_then(|()| through_phases(rank, |at| at as u64))
    });
}

#[test]
fn memory_that_a_rank_allocates_alone_takes_long_accesses() {
    suite(2).passes(|rank| {
        let (mut pointers, data) = ([rank.chunk::<u8>(BYTES)?; 2], vec![rank.id() as u8 + 1; BYTES]);
        rank.world().allgather(&[pointers[0]], &mut pointers)?;
        rank.put_slice(pointers[next(rank)], &data)?;
        rank.complete()?;
        assert!(rank.get_slice(pointers[next(rank)], vec![0; BYTES])?.wait()? == data);
        rank.barrier()
    });
}

#[test]
fn a_long_put_that_races_with_reads_tears_no_word() {
    const LEN: usize = BYTES / 8;
    suite(2).modes(&[Offload::On]).passes(|rank| {
        let (segment, mut seen) = (rank.segment::<u64>(LEN)?, vec![0; LEN]);
        for round in (1..=20).filter(|_| rank.id() == 0) {
            rank.put_slice(segment.at(1, 0), &vec![u64::from_ne_bytes([round; 8]); LEN])?;
            rank.complete()?;
        }
        while rank.id() == 1 && seen[LEN - 1] != u64::from_ne_bytes([20; 8]) {
            rank.read_slice(segment.at(1, 0), &mut seen)?;
            assert!(seen.iter().all(|&word| word == word.rotate_left(8)));
        }
        rank.barrier()
    });
}

#[test]
fn a_failure_ends_the_long_gets_that_are_under_way() {
    suite(2).fails(&["gives up"], |rank| {
        let (segment, mut buffer) = (rank.segment::<u8>(BYTES)?, vec![0; BYTES]);
        rank.read_slice(segment.at(next(rank), 0), &mut buffer)?;
        rank.barrier()?;
        while rank.id() == 0 {
            rank.with_gets(|gets| gets.get_slice(segment.at(1, 0), &mut buffer))?;
        }
        Err(Error::new(ErrorKind::Failed, "it gives up"))
    });
}

/// Only the strict provider moves data as a card does, with no call at the target.
#[test]
fn rdma_needs_nothing_of_the_target_once_it_has_given_its_keys() {
    if !is_on_strict_provider() {
        return;
    }
    let outside = Barrier::new(2);
    suite(2).threads().modes(&[Offload::Off]).passes(|rank| {
        let (segment, mut got) = (rank.segment::<u64>(BYTES / 8)?, vec![0; BYTES / 8]);
        let mut put_and_read = |value| {
            rank.put_slice(segment.at(1, 0), &vec![value; BYTES / 8])?;
            rank.complete()?;
            rank.read_slice(segment.at(1, 0), &mut got)
                .map(|()| assert!(got.iter().all(|&word| word == value)))
        };
        (rank.id() == 0).then(|| put_and_read(1)).transpose()?;
        rank.barrier()?;
        (rank.id() == 0).then(|| put_and_read(2)).transpose()?;
        outside.wait();
        rank.barrier()
    });
}
