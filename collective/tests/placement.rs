//! Sets of ranks and placements on hosts, against plain lists.

use amlink_collective::{HostList, Hosts, RankSet};
use proptest::prelude::*;

fn check(names: &[usize]) {
    let hosts = Hosts::new(names.iter().copied());
    let firsts = Vec::from_iter((0..names.len()).filter(|&rank| !names[..rank].contains(&names[rank])));
    assert_eq!(Vec::from_iter(hosts.firsts().iter()), firsts);
    for (host, &first) in firsts.iter().enumerate() {
        let members = Vec::from_iter((0..names.len()).filter(|&rank| names[rank] == names[first]));
        assert_eq!(Vec::from_iter(hosts.members(host).iter()), members);
        members.iter().enumerate().for_each(|(place, &rank)| assert_eq!(hosts.place(rank), (host, place)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_set_gives_back_its_members_and_their_places(first in 0..9usize, stride in 1..5usize, len in 0..9usize, tail in prop::collection::btree_set(100..110usize, 0..3)) {
        let members = Vec::from_iter((0..len).map(|place| first + place * stride).chain(tail.into_iter().rev()));
        let set = RankSet::from_iter(members.iter().copied());
        prop_assert_eq!(&Vec::from_iter(set.iter()), &members);
        prop_assert_eq!(set.highest(), members.iter().copied().max().unwrap_or(0));
        for rank in 0..111 {
            let place = members.iter().position(|&member| member == rank);
            prop_assert_eq!([set.place(rank), set.places()(rank)], [place; 2]);
        }
    }

    #[test]
    fn any_placement_gives_each_rank_its_host_and_place(names in prop::collection::vec(0..6usize, 1..40)) {
        check(&names);
    }

    #[test]
    fn so_does_one_in_blocks_that_are_dealt_out_in_turn(ranks in 1..80usize, hosts in 1..9usize, block in 1..6usize) {
        check(&Vec::from_iter((0..ranks).map(|rank| rank / block % hosts)));
    }
}

#[test]
fn a_regular_placement_of_a_million_ranks_takes_no_more_room_than_a_small_one() {
    const HOSTS: usize = 1 << 16;
    let (in_blocks, in_turn) =
        (|host: usize, place: usize| 16 * host + place, |host: usize, place: usize| host + HOSTS * place);
    for rank_of in [in_blocks, in_turn] {
        let mut list = HostList::default();
        (0..HOSTS).for_each(|host| {
            list.append(HostList::of_one(&Vec::from_iter((0..16).map(|place| rank_of(host, place)))))
        });
        let hosts = Hosts::from(list);
        assert!(format!("{hosts:?}").len() < 400, "{hosts:?}");
        assert_eq!(hosts.place(rank_of(60_000, 9)), (60_000, 9));
    }
}
