//! Which congested ranks this one feeds, directly or along a chain of handlers. It sends nothing itself.
//!
//! Each rank counts its changes, so its count is odd during congestion, and the highest count that is heard of a rank wins. A rank
//! that knows of a congested one names it to each peer whose handlers then make its own handlers send. So the news travels back
//! along whatever feeds the congested rank, and reaches nobody else.
//!
//! The end of a congestion follows the same way. If the rank still knows of another, it names that one in the same record, so a
//! feeder is never let go in between. A circle of ranks cannot keep itself congested, because all news is of one rank's own
//! overflow, and that rank always tells of its end.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::peer_map::PeerMap;

/// A rank, and the count of its changes.
pub type News = [u64; 2];

#[derive(Default)]
pub struct Congestion {
    counts: FxHashMap<u64, u64>,
    /// The ranks that are congested, as far as this one knows, each with the feeders that have been told of it.
    causes: BTreeMap<u64, Vec<usize>>,
    is_told: PeerMap<bool>,
}

impl Congestion {
    pub fn has_cause(&self) -> bool {
        !self.causes.is_empty()
    }

    /// The news that this rank's own congestion has begun or ended.
    pub fn next_change(&self, me: usize) -> News {
        [me as u64, self.counts.get(&(me as u64)).unwrap_or(&0) + 1]
    }

    /// What a peer that feeds this rank must be told, unless it has been.
    #[inline]
    pub fn tell(&mut self, feeder: usize) -> Option<News> {
        if self.is_told.get(feeder) == Some(&true) {
            return None;
        }
        let (&cause, told) = self.causes.iter_mut().next()?;
        told.push(feeder);
        *self.is_told.entry(feeder) = true;
        Some([cause, self.counts[&cause]])
    }

    /// Takes some news, and returns what each feeder must now be told, in order.
    pub fn learn(&mut self, news @ [rank, count]: News) -> Vec<(usize, Vec<News>)> {
        let known = self.counts.entry(rank).or_default();
        if count <= std::mem::replace(known, count.max(*known)) {
            return Vec::new();
        } else if count % 2 == 1 {
            self.causes.entry(rank).or_default();
            return Vec::new();
        }
        let told = self.causes.remove(&rank).unwrap_or_default();
        let pass_on = |feeder| {
            self.is_told.take(feeder);
            (feeder, self.tell(feeder).into_iter().chain([news]).collect())
        };
        told.into_iter().map(pass_on).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feeder_hears_of_one_cause_and_gets_another_with_the_end_of_that() {
        let mut congestion = Congestion::default();
        assert_eq!(congestion.tell(100), None);
        assert!(congestion.learn([7, 1]).is_empty() && congestion.learn([9, 3]).is_empty());
        assert_eq!([100, 100].map(|feeder| congestion.tell(feeder)), [Some([7, 1]), None]);
        assert_eq!(congestion.learn([7, 2]), [(100, vec![[9, 3], [7, 2]])]);
        assert_eq!(congestion.learn([9, 4]), [(100, vec![[9, 4]])]);
        assert!(congestion.learn([7, 1]).is_empty() && !congestion.has_cause(), "old news changes nothing");
    }
}
