use crate::on;
use crate::suite::{next, previous, refused, suite};
use splitc_rt::{ErrorKind, GlobalPtr, Layout, Pod, SplitC, Sum, Tiling, Zeroable, bytemuck};

#[test]
fn spread_pointers_move_across_ranks_and_global_ones_stay() {
    on(3, |sc| {
        let array = sc.spread::<u8>(20, Layout::Cyclic)?;
        let fifth = sc.spread_ptr(array.at(5));
        assert!(
            (0..15).all(|k| (fifth + k).global() == array.at(5 + k)) && (fifth - 4).global() == array.at(1)
        );
        assert_eq!(array.at(5) + 1, array.at(8));
        refused(sc.read((sc.spread_ptr(array.part(5)) + 0).global()), ErrorKind::OutOfRange, "no rank 5");
        refused(sc.read((fifth - 6).global()), ErrorKind::OutOfRange, "element -1");
        refused(sc.read((fifth + usize::MAX).global()), ErrorKind::OutOfRange, "outside");
        Ok(())
    });
}

#[test]
fn every_tiling_gives_each_element_one_owner_and_one_place() {
    on(3, |sc| {
        let rows = [Layout::Cyclic, Layout::Blocked, Layout::BlockCyclic(2)];
        let tilings = [Tiling::Cyclic, Tiling::Tiles(3, 2), Tiling::Tiles(9, 9)];
        for tiling in tilings.into_iter().chain(rows.map(Tiling::Rows)).chain(rows.map(Tiling::Columns)) {
            let matrix = sc.matrix::<[usize; 2]>(7, 5, tiling)?;
            sc.with_local(matrix, |part| {
                matrix.mine().for_each(|(i, j)| part[matrix.at(i, j).index()] = [i, j])
            })?;
            assert_eq!(sc.reduce_to_all(matrix.mine().count(), Sum)?, 35);
            assert!(
                (0..35).all(|k| sc.read(matrix.at(k / 5, k % 5)).unwrap() == [k / 5, k % 5]),
                "{tiling:?}"
            );
            refused(sc.read(matrix.at(0, 5)), ErrorKind::OutOfRange, "outside");
            sc.free(matrix)?;
        }
        assert_eq!(sc.matrix::<u8>(0, 5, Tiling::Rows(Layout::Blocked))?.mine().count(), 0);
        refused(sc.matrix::<u8>(2, 2, Tiling::Tiles(0, 1)), ErrorKind::OutOfRange, "tiles of 0 by 1");
        refused(sc.matrix::<u8>(usize::MAX, 3, Tiling::Cyclic), ErrorKind::Limit, "do not fit");
        Ok(())
    });
}

#[test]
fn a_slice_shuts_every_rank_out_of_its_array_and_of_no_other() {
    on(2, |sc| {
        let (lent, other, to) =
            (sc.spread::<u64>(2, Layout::Cyclic)?, sc.spread::<u64>(2, Layout::Cyclic)?, next(sc.job_rank()));
        let (view, bump) = (sc.local(lent), sc.owner_fn(|x: &mut u64, (): ()| *x += 1)?);
        sc.put(lent.at(to), 5)?;
        std::mem::forget(sc.get(lent.at(to))?);
        sc.with_local(lent, |part| {
            part[0] *= 2;
            let forged = bytemuck::cast::<_, GlobalPtr<u64>>(bytemuck::cast::<_, [u64; 2]>(lent.at(to)));
            for result in [
                sc.put(forged, 0),
                view.set(0, 0),
                sc.at_owner(bump, forged, ()),
                sc.with_local(lent, |_| ()),
                sc.free(lent),
            ] {
                refused(result, ErrorKind::Stale, "lent by `with_local`");
            }
            sc.write(other.at(to), part[0])?;
            sc.with_local(other, |other| part[0] += other[0])
        })??;
        assert_eq!((sc.read(lent.at(to))?, view.get(0)?, view.to_vec()?), (20, 20, vec![20]));
        refused(view.get(1), ErrorKind::OutOfRange, "which has 1");
        sc.free(lent)?;
        refused(view.get(0), ErrorKind::Stale, "freed");
        Ok(())
    });
}

#[test]
fn ranks_that_ask_for_slices_of_different_arrays_get_none() {
    suite(2).fails(&["`with_local`", concat!("elements in blocks of 1 from ", file!())], |rank| {
        let sc = SplitC::attach(rank)?;
        let arrays = [sc.spread::<u8>(2, Layout::Cyclic)?, sc.spread(2, Layout::Cyclic)?];
        sc.with_local(arrays[sc.id()], |_| unreachable!())
    });
}

#[test]
fn a_linked_list_spans_the_ranks_heaps_as_they_grow() {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[bytemuck(crate = "splitc_rt::bytemuck")]
    #[repr(C)]
    struct Node {
        value: [u64; 30],
        next: GlobalPtr<Node>,
    }
    on(3, |sc| {
        let mut head = GlobalPtr::NULL;
        for owner in 0..3 {
            for value in (0..1000).filter(|_| sc.id() == owner) {
                let node = sc.alloc(1)?;
                sc.write(node, Node { value: [value; 30], next: head })?;
                head = node;
            }
            head = sc.broadcast(owner, head)?;
        }
        let nodes = std::iter::successors(Some(sc.read(head)?), |node| {
            (!node.next.is_null()).then(|| sc.read(node.next).unwrap())
        });
        assert_eq!(nodes.map(|node| node.value[29]).sum::<u64>(), 3 * 499_500);
        refused(sc.read(head.on(0)), ErrorKind::OutOfRange, "allocated by another rank");
        Ok(())
    });
}

#[test]
fn freed_blocks_come_back_zeroed_and_bad_frees_are_refused() {
    on(2, |sc| {
        let (block, mut theirs) = (sc.alloc::<u32>(100_000)?, [GlobalPtr::NULL; 2]);
        sc.world().allgather(&[block], &mut theirs)?;
        sc.bulk_write(theirs[next(sc.job_rank())], &vec![7; 100_000])?;
        sc.barrier()?;
        assert_eq!(sc.read(block + 99_999)?, 7);
        refused(sc.dealloc(theirs[previous(sc.job_rank())]), ErrorKind::Stale, "not a block");
        sc.dealloc(block)?;
        refused(sc.dealloc(block), ErrorKind::Stale, "not a block");
        assert_eq!((sc.alloc(99_999)?, sc.read(block + 99_998)?), (block, 0));
        refused(sc.alloc::<u64>(1 << 50), ErrorKind::Limit, "left of this host's memory");
        refused(sc.alloc::<u64>(usize::MAX), ErrorKind::Limit, "left of this host's memory");
        Ok(())
    });
}

#[test]
fn strided_and_indexed_transfers_touch_their_places_or_none() {
    on(2, |sc| {
        let array = sc.spread::<u32>(6000, Layout::Blocked)?;
        let (theirs, mut seen) = (array.part(next(sc.job_rank())), [0; 3]);
        refused(sc.put_strided(theirs, 1500, &[1, 2, 3]), ErrorKind::OutOfRange, "element 3000");
        refused(sc.put_strided(theirs, 1 << 63, &[1, 2, 3]), ErrorKind::OutOfRange, "outside");
        refused(sc.put_indexed(array, &[0, 6000], &[1, 2]), ErrorKind::OutOfRange, "element 6000");
        sc.put_strided(theirs + 1, 2, &[1, 2, 3])?;
        sc.put_indexed(array, &[10 + sc.id(), 5990 + sc.id()], &[8, 9])?;
        sc.sync()?;
        sc.barrier()?;
        sc.read_strided(theirs + 1, 2, &mut seen)?;
        let all = sc.read_indexed(array, &Vec::from_iter((0..6000).rev()))?;
        assert_eq!((seen, all[9], all[5989], all.iter().sum::<u32>()), ([1, 2, 3], 9, 8, 46));
        Ok(())
    });
}

#[test]
fn scattered_transfers_of_many_batches_keep_each_element_in_its_place_and_the_last_write() {
    const LEN: usize = 30_000;
    on(3, |sc| {
        let array = sc.spread::<[u64; 3]>(LEN, Layout::BlockCyclic(7))?;
        // Each rank writes a third of the elements, in no order, and every one twice.
        let mine = Vec::from_iter((sc.id()..LEN).step_by(3).map(|turn| turn * 7919 % LEN));
        let indices = [&mine[..], &mine].concat();
        let item = |(order, &index): (usize, &usize)| [index as u64, (order / mine.len()) as u64, 5];
        sc.put_indexed(array, &indices, &Vec::from_iter(indices.iter().enumerate().map(item)))?;
        sc.sync()?;
        sc.barrier()?;
        let all = Vec::from_iter((0..LEN).rev());
        assert!(sc.read_indexed(array, &all)?.into_iter().eq(all.iter().map(|&index| [index as u64, 1, 5])));
        let (theirs, len) = (array.part(next(sc.job_rank())), array.part_len(next(sc.job_rank())));
        let (mut whole, mut even) = (vec![[0; 3]; len], vec![[0; 3]; len.div_ceil(2)]);
        sc.bulk_read(theirs, &mut whole)?;
        sc.read_strided(theirs, 2, &mut even)?;
        assert!(whole.into_iter().step_by(2).eq(even));
        Ok(())
    });
}
