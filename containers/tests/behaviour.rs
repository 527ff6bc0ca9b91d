//! The containers against the standard collections, in every offload mode, as threads and as processes.
//!
//! Every rank draws the same seeded operations, applies all of them to its model, and makes its share on the container.

#[path = "../../am/tests/suite/mod.rs"]
mod suite;

use amlink_containers::am::{ErrorKind, Max, Min, Rank, Result, Sum};
use amlink_containers::{Bag, CountingSet, DisjointSet, Key, Map, Set};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::Arc;
use suite::{refused, suite};

fn everywhere<T: Serialize + serde::de::DeserializeOwned + Ord>(rank: &Rank, own: Vec<T>) -> Result<Vec<T>> {
    let mut all = Vec::from_iter(rank.world().gather_values(0, &own)?.into_iter().flatten());
    all.sort();
    rank.world().broadcast_value(0, &mut all).map(|()| all)
}

/// In each round one rank has all the operations on a key, so their order is fixed.
fn check_map<K: Key + Clone + Ord + Debug>(rank: &Rank, key_of: impl Fn(usize) -> K) -> Result<()> {
    let (map, mut model, mut random) = (Map::<K, Vec<u32>>::new(rank)?, BTreeMap::new(), Rng::with_seed(1));
    let push = map.visitor(|entry, item, _| {
        let items = entry.or_default();
        items.push(item);
        items.len()
    })?;
    for round in 0..3 {
        let mut checks = rank.tasks();
        for _ in 0..1000 {
            let (number, item, choice) = (random.usize(..150), random.u32(..), random.u8(..7));
            let (key, is_mine) = (key_of(number), (number + round) % rank.ranks() == rank.id());
            let (old, value) = (model.get(&key).cloned(), vec![item; item as usize % 50]);
            match choice {
                0 => _ = model.insert(key.clone(), value.clone()),
                1 | 2 => _ = model.remove(&key),
                3 | 4 => model.entry(key.clone()).or_default().push(item),
                _ => {}
            }
            match choice {
                _ if !is_mine => {}
                0 => map.insert(&key, &value)?,
                1 => map.erase(&key)?,
                2 => _ = checks.spawn(map.remove(&key)?.map(move |found| found == old)),
                3 => map.visit(push, &key, &item)?,
                4 => {
                    _ = checks.spawn(
                        map.call(push, &key, &item)?
                            .map(move |len| len == 1 + old.map_or(0, |old| old.len())),
                    )
                }
                5 => _ = checks.spawn(map.get(&key)?.map(move |found| found == old)),
                _ => _ = checks.spawn(map.contains(&key)?.map(move |found| found == old.is_some())),
            }
        }
        assert!(checks.wait_all()?.into_iter().all(|is_right| is_right));
        assert_eq!(map.len()?, model.len());
        assert!(map.to_local_vec()?.iter().all(|(key, _)| map.owner(key) == rank.id()));
        assert_eq!(everywhere(rank, map.to_local_vec()?)?, Vec::from_iter(model.clone()));
    }
    map.clear()?;
    assert!(map.is_empty()?);
    map.free()
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Point(i8, bool),
    Path(Vec<String>, Option<u128>),
}

#[test]
fn a_map_agrees_with_the_standard_one_for_every_kind_of_key() {
    suite(3).passes(|rank| {
        check_map(rank, |number| (number as u64).pow(8))?;
        check_map(rank, |number| "é".repeat(number))?;
        check_map(rank, |number| match number % 2 {
            0 => Shape::Point((number / 2) as i8 - 30, number % 4 == 0),
            _ => Shape::Path(vec!["step".into(); number / 2], Some(u128::MAX)),
        })
    });
}

#[test]
fn borrowed_keys_find_what_owned_ones_stored() {
    suite(3).tiny_rings().passes(|rank| {
        let (texts, lists) = (Map::<String, u8>::new(rank)?, Set::<Vec<u16>>::new(rank)?);
        for len in 0..40 {
            texts.insert(&"x".repeat(len), &(len as u8))?;
            lists.insert(&vec![300; len])?;
            assert_eq!(texts.get("x".repeat(len).as_str())?.wait()?, Some(len as u8));
            assert!(lists.contains(&[300; 40][..len])?.wait()?);
        }
        Ok(())
    });
}

#[test]
fn a_set_agrees_with_the_standard_one_and_tells_one_rank_that_a_key_is_new() {
    suite(3).passes(|rank| {
        let (set, mut model, mut random) = (Set::<(u8, u32)>::new(rank)?, BTreeSet::new(), Rng::with_seed(2));
        for _ in 0..600 {
            let (key, choice) = ((random.u8(..3), random.u32(..30)), random.u8(..5));
            let was_there = if choice < 2 {
                !model.insert(key)
            } else if choice < 4 {
                model.remove(&key)
            } else {
                model.contains(&key)
            };
            match choice {
                _ if usize::from(key.0) != rank.id() => {}
                0 => set.insert(&key)?,
                1 => assert_eq!(set.insert_new(&key)?.wait()?, !was_there),
                2 => set.erase(&key)?,
                3 => assert_eq!(set.remove(&key)?.wait()?, was_there),
                _ => assert_eq!(set.contains(&key)?.wait()?, was_there),
            }
        }
        assert_eq!(
            (set.len()?, everywhere(rank, set.to_local_vec()?)?),
            (model.len(), Vec::from_iter(model))
        );
        let claims = (0..200).map(|number| set.insert_new(&(9, number))).collect::<Result<Vec<_>>>()?;
        let won = claims.into_iter().map(|claim| claim.wait().map(u32::from)).sum::<Result<u32>>()?;
        assert_eq!(rank.world().allreduce_one(won, Sum)?, 200);
        Ok(())
    });
}

#[test]
fn a_counting_set_agrees_with_a_map_of_counts_and_finds_the_top_keys() {
    suite(3).passes(|rank| {
        let (counts, mut model, mut random) =
            (CountingSet::<String>::new(rank)?, BTreeMap::new(), Rng::with_seed(3));
        assert_eq!(counts.top_k(3)?, []);
        for turn in 0..5000 {
            let (word, amount) = (format!("{:03}", random.usize(..30).pow(2) / 9), random.u64(1..3));
            *model.entry(word.clone()).or_insert(0) += amount;
            (turn % rank.ranks() == rank.id()).then(|| counts.add(word.as_str(), amount)).transpose()?;
        }
        counts.add("never", 0)?;
        let mut sorted = Vec::from_iter(model.clone());
        sorted.sort_by_key(|(word, count)| (std::cmp::Reverse(*count), word.clone()));
        for k in [0, 1, 20, sorted.len(), usize::MAX] {
            assert_eq!(counts.top_k(k)?, sorted[..k.min(sorted.len())]);
        }
        assert_eq!((counts.len()?, counts.total()?), (model.len(), model.values().sum()));
        assert_eq!((counts.count("000")?.wait()?, counts.count("never")?.wait()?), (model["000"], 0));
        rank.barrier()?;
        assert_eq!(rank.world().allreduce_one(counts.remove("000")?.wait()?, Sum)?, model["000"]);
        Ok(())
    });
}

#[test]
fn a_bag_keeps_its_items_and_is_rebalanced_with_the_fewest_moves() {
    suite(4).passes(|rank| {
        let (bag, mut model, mut random) =
            (Bag::<(usize, String)>::new(rank)?, Vec::new(), Rng::with_seed(4));
        for (round, count) in [0, 3, 500, 1].into_iter().enumerate() {
            for number in 0..count {
                let (item, to) = ((number, round.to_string()), random.usize(..4).min(random.usize(..4)));
                (number % 4 == rank.id()).then(|| bag.insert_at(to, &item)).transpose()?;
                model.push(item);
            }
            model.sort();
            assert_eq!(bag.len()?, model.len());
            let before = BTreeSet::from_iter(bag.to_local_vec()?);
            bag.rebalance()?;
            let (after, world) = (BTreeSet::from_iter(bag.to_local_vec()?), rank.world());
            assert!(after.is_subset(&before) || before.is_subset(&after));
            assert!(world.allreduce_one(after.len(), Max)? - world.allreduce_one(after.len(), Min)? <= 1);
            assert_eq!(everywhere(rank, Vec::from_iter(after))?, model);
        }
        bag.for_each(|item| bag.insert(item))?;
        assert!(bag.len()? >= 2 * model.len());
        bag.take_local()?;
        assert!(bag.is_empty()?);
        refused(bag.insert_at(4, &(0, String::new())), ErrorKind::OutOfRange, "no rank 4");
        Ok(())
    });
}

#[test]
fn a_disjoint_set_agrees_with_a_sequential_one_while_finds_shorten_its_paths() {
    suite(3).passes(|rank| {
        let (sets, mut random) = (DisjointSet::<String>::new(rank)?, Rng::with_seed(5));
        // Each key has the label of its set.
        let mut labels = HashMap::new();
        for _ in 0..3 {
            for turn in 0..200 {
                let [a, b] = [(); 2].map(|()| random.usize(..700).to_string());
                let [kept, lost] =
                    [&a, &b].map(|key| labels.entry(key.clone()).or_insert(key.clone()).clone());
                labels.values_mut().filter(|label| **label == lost).for_each(|label| *label = kept.clone());
                if turn % rank.ranks() == rank.id() { sets.union(&a, &b)? } else { drop(sets.find(&a)?) }
            }
            let count = BTreeSet::from_iter(labels.values()).len();
            assert_eq!((sets.len()?, sets.set_count()?), (labels.len(), count));
            let roots = everywhere(rank, sets.to_local_vec()?)?;
            assert!(
                roots.len() == labels.len() && roots.iter().all(|(key, root)| labels[key] == labels[root])
            );
            assert_eq!(BTreeSet::from_iter(roots.iter().map(|(_, root)| root)).len(), count);
        }
        assert_eq!(sets.find("absent")?.wait()?, "absent");
        Ok(())
    });
}

#[test]
fn look_ups_get_right_answers_and_each_entry_one_visit_while_the_map_grows_under_an_iteration() {
    suite(3).passes(|rank| {
        let (map, mut visited) = (Map::<u32, u32>::new(rank)?, Vec::new());
        (0..6000).filter(|key| key % 3 == rank.id() as u32).try_for_each(|key| map.insert(&key, &key))?;
        let own =
            BTreeSet::from_iter(map.len().and_then(|_| map.to_local_vec())?.into_iter().map(|(key, _)| key));
        let mut answers = Vec::new();
        map.for_each(|&key, value| {
            if key < 6000 {
                visited.push(*value);
                answers.push((5999 - key, map.get(&(5999 - key))?));
                (1..4).try_for_each(|copy| map.insert(&(key + 6000 * copy), value))?;
            }
            Ok(())
        })?;
        visited.sort();
        assert!(visited.iter().eq(own.range(..6000)));
        answers
            .into_iter()
            .try_for_each(|(key, answer)| answer.wait().map(|value| assert_eq!(value, Some(key))))?;
        assert_eq!(map.len()?, 24_000);
        Ok(())
    });
}

#[test]
fn a_visitor_can_send_itself_on_and_belongs_to_its_map() {
    suite(3).passes(|rank| {
        let (map, other) = (Map::<u32, u32>::new(rank)?, Map::<u32, u32>::new(rank)?);
        let walk = map.recursive_visitor(|walk| {
            move |entry, steps: u32, cx| {
                let key = entry.key();
                *entry.or_insert(0) += 1;
                (steps > 1).then(|| walk.send(cx, &(key + 1), &(steps - 1)));
            }
        })?;
        map.visit(walk, &0, &100)?;
        assert_eq!((map.len()?, map.get(&99)?.wait()?), (100, Some(3)));
        refused(other.visit(walk, &0, &1), ErrorKind::Stale, "another map's");
        Ok(())
    });
}

#[test]
fn a_dropped_container_serves_the_other_ranks_and_goes_once_all_have_dropped_it() {
    suite(2).passes(|rank| {
        let (map, marker) = (Map::<u32, u32>::new(rank)?, Arc::new(()));
        let captured = marker.clone();
        map.visitor(move |_, (): (), _| Arc::strong_count(&captured))?;
        let kept = (rank.id() == 0).then_some(map);
        rank.quiesce()?;
        if let Some(map) = kept {
            (0..50).try_for_each(|key| map.insert(&key, &key))?;
            (0..50).try_for_each(|key| map.get(&key)?.wait().map(|value| assert_eq!(value, Some(key))))?;
        }
        assert_eq!(Arc::strong_count(&marker), 2);
        rank.quiesce()?;
        assert_eq!(Arc::strong_count(&marker), 1);
        Ok(())
    });
}

#[test]
fn containers_that_are_created_in_different_orders_end_the_job() {
    suite(2).fails(&["ranks disagree", "the creation of a distributed object (a `Map<", file!()], |rank| {
        let ages = || Map::<u32, u32>::new(rank);
        let heights = || Map::<u32, u32>::new(rank);
        if rank.id() == 0 { ages().and(heights()) } else { heights().and(ages()) }.map(drop)
    });
    suite(2).fails(&["ranks disagree", "` ages)", "` heights)"], |rank| {
        Set::<u32>::named(rank, ["ages", "heights"][rank.id()]).map(drop)
    });
}
