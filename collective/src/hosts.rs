//! Which ranks share a host. A placement in blocks or in turn takes the same room for any number of hosts.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::RankSet;

/// Hosts whose first ranks rise in even steps, and whose other ranks all lie at the same offsets from those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Series {
    first: usize,
    stride: usize,
    hosts: usize,
    offsets: RankSet,
}

impl Series {
    /// Which of its hosts has a rank that is not below `first`, and the rank's place there.
    fn place(&self, rank: usize) -> Option<(usize, usize)> {
        let Self { first, stride, hosts, ref offsets } = *self;
        let distance = rank - first;
        if hosts == 1 || offsets.at(offsets.len() - 1) < stride {
            let host = (distance / stride).min(hosts - 1);
            return Some((host, offsets.place(distance - host * stride)?));
        }
        let host_at =
            |offset| distance.checked_sub(offset).filter(|rest| rest % stride == 0 && rest / stride < hosts);
        offsets.iter().enumerate().find_map(|(place, offset)| Some((host_at(offset)? / stride, place)))
    }
}

/// Some of a job's hosts, in the order of their first ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostList(Vec<Series>);

impl HostList {
    /// One host, with these ranks in rising order.
    pub fn of_one(members: &[usize]) -> Self {
        let offsets = members.iter().map(|member| member - members[0]).collect();
        Self(vec![Series { first: members[0], stride: 1, hosts: 1, offsets }])
    }

    /// Adds hosts whose first ranks are higher.
    pub fn append(&mut self, later: Self) {
        for series in later.0 {
            if let Some(last) = self.0.last_mut().filter(|last| last.offsets == series.offsets) {
                let gap = series.first - (last.first + (last.hosts - 1) * last.stride);
                if [&*last, &series].iter().all(|one| one.hosts == 1 || one.stride == gap) {
                    (last.stride, last.hosts) = (gap, last.hosts + series.hosts);
                    continue;
                }
            }
            self.0.push(series);
        }
    }
}

/// Ranks grouped by host, in any placement. Hosts are numbered in the order of their first ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Each series, with the number of its first host.
    series: Vec<(usize, Series)>,
    firsts: RankSet,
    ranks: usize,
    in_order: bool,
    width: Option<usize>,
}

impl From<HostList> for Hosts {
    /// The list must have every rank from 0 up, once.
    fn from(HostList(list): HostList) -> Self {
        let firsts: RankSet =
            list.iter().flat_map(|one| (0..one.hosts).map(|host| one.first + host * one.stride)).collect();
        let in_order = list.iter().all(|one| one.offsets == RankSet::all(one.offsets.len()));
        let (ranks, first) =
            (list.iter().map(|one| one.hosts * one.offsets.len()).sum::<usize>(), list[0].offsets.len());
        let is_grid = in_order && firsts == RankSet::strided(0, first, ranks.div_ceil(first));
        let numbered =
            list.into_iter().scan(0, |hosts, one| Some((std::mem::replace(hosts, *hosts + one.hosts), one)));
        Self { series: numbered.collect(), firsts, ranks, in_order, width: is_grid.then_some(first) }
    }
}

impl Hosts {
    /// From a number for each rank's host. There must be a rank.
    pub fn new(names: impl IntoIterator<Item = usize>) -> Self {
        let (mut numbers, mut members, mut list) =
            (HashMap::new(), Vec::<Vec<usize>>::new(), HostList::default());
        for (rank, name) in names.into_iter().enumerate() {
            let host = *numbers.entry(name).or_insert(members.len());
            members.resize(numbers.len(), Vec::new());
            members[host].push(rank);
        }
        members.iter().for_each(|members| list.append(HostList::of_one(members)));
        list.into()
    }

    /// Whether a collective can gain by it: there are several hosts, and some host has several ranks.
    pub fn has_two_levels(&self) -> bool {
        (2..self.ranks).contains(&self.firsts.len())
    }

    /// Whether each host's ranks are consecutive.
    pub(crate) fn in_order(&self) -> bool {
        self.in_order
    }

    /// The ranks on each host, if the hosts are the rows of a grid.
    pub(crate) fn width(&self) -> Option<usize> {
        self.width
    }

    /// A rank's host, and its place there.
    pub fn place(&self, rank: usize) -> (usize, usize) {
        let earlier = &self.series[..self.series.partition_point(|(_, series)| series.first <= rank)];
        let find =
            |(first, series): &(usize, Series)| series.place(rank).map(|(host, place)| (first + host, place));
        earlier.iter().rev().find_map(find).expect("every rank has a host")
    }

    /// A host's ranks, in order.
    pub fn members(&self, host: usize) -> RankSet {
        let (_, series) = &self.series[self.series.partition_point(|&(first, _)| first <= host) - 1];
        series.offsets.iter().map(|offset| self.firsts.at(host) + offset).collect()
    }

    /// The first rank of each host.
    pub fn firsts(&self) -> &RankSet {
        &self.firsts
    }
}
