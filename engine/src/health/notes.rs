//! What some ranks wait for, in words. Ranks that say the same are named together, and the whole has a bounded size.

use std::fmt;

use amlink_nic::NodeSegment;
use serde::{Deserialize, Serialize};

use crate::job::context::JobContext;

/// The most different notes, and the most ranges of ranks for each. With both, the notes fit one control message.
const MOST: usize = 64;

#[derive(Serialize, Deserialize)]
struct Group {
    /// The first and last rank of each range, in order, and the number of further ranks.
    ranges: Vec<[usize; 2]>,
    unnamed: usize,
    /// Absent if the ranks' notes cannot be read.
    note: Option<String>,
}

impl Group {
    fn len(&self) -> usize {
        self.unnamed + self.ranges.iter().map(|[first, last]| last + 1 - first).sum::<usize>()
    }

    fn add(&mut self, other: Self) {
        let len = self.len() + other.len();
        self.ranges.extend(other.ranges);
        self.ranges.sort_unstable();
        self.ranges.dedup_by(|next, range| (range[1] + 1 == next[0]).then(|| range[1] = next[1]).is_some());
        self.ranges.truncate(MOST);
        self.unnamed += len - self.len();
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// In the order of their first ranks.
    groups: Vec<Group>,
    /// The ranks whose notes there was no room for.
    others: usize,
}

impl Notes {
    fn of(range: [usize; 2], note: Option<String>) -> Self {
        Self { groups: vec![Group { ranges: vec![range], unnamed: 0, note }], others: 0 }
    }

    pub fn of_node(shm: &NodeSegment) -> Self {
        let of_rank = |&rank: &usize| Self::of([rank; 2], Some(shm.note(rank).read()));
        shm.node().members().iter().map(of_rank).fold(Self::default(), Self::merge)
    }

    pub fn merge(mut self, other: Self) -> Self {
        for group in other.groups {
            match self.groups.iter_mut().find(|known| known.note == group.note) {
                Some(known) => known.add(group),
                None => self.groups.push(group),
            }
        }
        // A note that few ranks have says the most about a deadlock.
        self.groups.sort_by_key(Group::len);
        self.others += other.others
            + self.groups.drain(self.groups.len().min(MOST)..).map(|group| group.len()).sum::<usize>();
        self.groups.sort_by_key(|group| group.ranges[0]);
        self
    }

    /// With the ranks whose node segments this process has not mapped.
    pub fn with_unseen(self, job: &JobContext) -> Self {
        let mut seen =
            Vec::from_iter(job.failure_state.segments().flat_map(|shm| shm.node().members()).copied());
        seen.sort_unstable();
        let starts = [0].into_iter().chain(seen.iter().map(|rank| rank + 1));
        let gaps = starts.zip(seen.iter().copied().chain([job.ranks])).filter(|(start, end)| start < end);
        gaps.map(|(start, end)| Self::of([start, end - 1], None)).fold(self, Self::merge)
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |group: &Group| {
            let (who, is, waits) =
                if group.len() == 1 { ("rank", "is", "waits") } else { ("ranks", "are", "wait") };
            let range = |&[first, last]: &[usize; 2]| {
                if first == last { first.to_string() } else { format!("{first}-{last}") }
            };
            let ranks = Vec::from_iter(group.ranges.iter().map(range)).join(",");
            let ranks = if group.unnamed > 0 { format!("{ranks} and {} more", group.unnamed) } else { ranks };
            match group.note.as_deref() {
                None => format!("{who} {ranks} {is} out of sight across TCP"),
                Some("") => format!("{who} {ranks} {is} running"),
                Some(note) => format!("{who} {ranks} {waits} for {note}"),
            }
        };
        let others = (self.others > 0).then(|| format!("{} more are not listed", self.others));
        f.write_str(&Vec::from_iter(self.groups.iter().map(show).chain(others)).join("; "))
    }
}
