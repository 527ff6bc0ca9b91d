use crate::on;
use crate::suite::refused;
use splitc_rt::{AtomicOp, ErrorKind, Layout, Pod, Result, Sum, Zeroable};

#[test]
fn split_phase_atomics_give_their_old_values_and_a_phase_completes_those_that_are_dropped() {
    on(3, |sc| {
        let (words, floats) = (sc.spread::<u64>(9, Layout::Blocked)?, sc.spread::<f32>(1, Layout::Cyclic)?);
        let (first, double) =
            (words.part((sc.id() + 1) % 3), sc.owner_fn(|word: &mut u64, (): ()| *word *= 2)?);
        let started = (
            sc.start_exchange(first, 5)?,
            sc.start_compare_swap(first + 1, 0, 3)?,
            sc.start_test_and_set(first + 2)?,
        );
        assert_eq!((started.0.wait()?, started.1.wait()?, started.2.wait()?), (0, 0, false));
        assert!(sc.start_fetch_add(floats.at(0), 1.5)?.wait()? <= 3.0);
        drop(sc.start_fetch_update(first + 1, AtomicOp::BitOr, 4)?);
        (0..10).try_for_each(|_| sc.start_at_owner(double, first, ()).map(drop))?;
        sc.with_local(words, |part| assert_eq!(part, [5 << 10, 7, 1]))?;
        assert_eq!(sc.read(floats.at(0))?, 4.5);
        Ok(())
    });
}

#[test]
fn batched_atomics_hand_out_each_ticket_once_and_keep_their_order_at_one_index() {
    on(3, |sc| {
        let (counters, indices) =
            (sc.spread::<u32>(7, Layout::Cyclic)?, Vec::from_iter((0..7000).map(|i| i % 7)));
        let tickets = sc.fetch_update_indexed(counters, &indices, AtomicOp::Add, &[1; 7000])?;
        assert!(tickets.iter().zip(&tickets[7..]).all(|(earlier, later)| earlier < later));
        assert_eq!(sc.reduce_to_all(tickets.iter().sum::<u32>(), Sum)?, 7 * (0..3000).sum::<u32>());
        sc.update_indexed(counters, &indices, AtomicOp::Add, &[2; 7000])?;
        sc.with_local(counters, |part| assert!(part.iter().all(|&count| count == 9000)))?;

        let (table, all) = (sc.spread::<i64>(5000, Layout::BlockCyclic(3))?, Vec::from_iter(0..5000));
        let before = sc.compare_swap_indexed(table, &all, &[0; 5000], &[-1 - sc.id() as i64; 5000])?;
        assert_eq!(sc.reduce_to_all(before.iter().filter(|&&old| old == 0).count(), Sum)?, 5000);
        let is_mine = sc.owner_fn(|owner: &mut i64, rank: i64| u8::from(*owner == -1 - rank))?;
        let mine = sc.at_owner_indexed(is_mine, table, &all, &[sc.id() as i64; 5000])?;
        assert!(mine.iter().zip(&before).all(|(&mine, &old)| (mine == 1) == (old == 0)));

        refused(
            sc.fetch_update_indexed(counters, &[0, 99], AtomicOp::Add, &[1, 1]),
            ErrorKind::OutOfRange,
            "99",
        );
        refused(sc.compare_swap_indexed(counters, &[0], &[], &[1]), ErrorKind::OutOfRange, "1 indices for 0");
        assert_eq!(sc.read(counters.at(0))?, 9000);
        sc.barrier()
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "splitc_rt::bytemuck")]
#[repr(C)]
struct Node {
    visits: u64,
    halves: [u32; 2],
    marks: [f64; 3],
}

#[test]
fn ranks_update_different_fields_of_one_element() {
    on(3, |sc| {
        let (nodes, narrow) =
            (sc.spread::<Node>(2, Layout::Cyclic)?, sc.spread::<[u32; 3]>(1, Layout::Cyclic)?);
        let (node, me) = (nodes.at(1), sc.id());
        let (visits, mark) = (node.field(|node| &node.visits)?, node.field(|node| &node.marks[me])?);
        for step in 1..=100 {
            sc.put_field(mark, f64::from(step))?;
            sc.fetch_update_field(visits, AtomicOp::Add, 1)?;
        }
        sc.write_field(node.field(|node| &node.halves)?, [1, 2])?;
        assert_eq!(sc.compare_swap_field(narrow.at(0).field(|three| &three[me])?, 0, 7)?, 0);
        sc.barrier()?;
        assert_eq!(sc.read(node)?, Node { visits: 300, halves: [1, 2], marks: [100.0; 3] });
        assert_eq!(
            (sc.read_field(visits)?, sc.get_field(node.field(|node| &node.marks)?)?.wait()?),
            (300, [100.0; 3])
        );
        assert_eq!(sc.read(narrow.at(0))?, [7; 3]);

        refused(
            node.field(|node| &node.halves[1]),
            ErrorKind::OutOfRange,
            "units of 8 bytes, and this `u32` has 4 at offset 12",
        );
        refused(node.field(|_| &0u64), ErrorKind::OutOfRange, "is no part of it");
        refused(
            sc.read_field((node + 1).field(|node| &node.visits)?),
            ErrorKind::OutOfRange,
            "element 1 is outside",
        );
        sc.barrier()
    });
}

#[test]
fn a_read_only_phase_allows_every_read_and_no_write() {
    on(3, |sc| {
        let array = sc.spread::<u64>(30, Layout::Blocked)?;
        let (other, change) =
            (array.part((sc.id() + 1) % 3), sc.owner_fn(|word: &mut u64, (): ()| *word += 1)?);
        sc.put(other + 1, 5)?;
        sc.with_local_read_only(array, |part| -> Result<()> {
            let (mut some, mut more) = ([9; 2], [9; 10]);
            sc.with_gets(|gets| gets.get_slice(other, &mut some).and(gets.get_slice(other, &mut more)))?;
            assert_eq!((&some[..], &more[..], sc.read(other + 1)?), (&part[..2], part, 5));
            let own = array.part(sc.id());
            for attempt in [
                sc.put(other, 1),
                sc.store(own, 1),
                sc.fetch_add(other, 1).map(drop),
                sc.at_owner(change, own, ()),
            ] {
                refused(attempt, ErrorKind::Stale, "is in a read-only phase");
            }
            refused(sc.with_local(array, |_| ()), ErrorKind::Stale, "is in a read-only phase");
            Ok(())
        })??;
        assert_eq!(sc.fetch_add(other + 1, 1)?, 5);
        Ok(())
    });
}
