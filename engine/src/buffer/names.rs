//! What errors call segments: the user's kind of object, and the line that allocated it.

use std::collections::{BTreeMap, VecDeque};

/// The freed segments whose names are kept.
const FREED: usize = 16;

#[derive(Default)]
pub struct Names {
    live: BTreeMap<u32, String>,
    freed: VecDeque<(u32, String)>,
}

impl Names {
    pub fn add(&mut self, segment: u32, name: String) {
        self.live.insert(segment, name);
    }

    pub fn free(&mut self, segment: u32) {
        self.freed.truncate(FREED - 1);
        self.live.remove_entry(&segment).into_iter().for_each(|entry| self.freed.push_front(entry));
    }

    pub fn get(&self, segment: u32) -> Option<&String> {
        let freed = || self.freed.iter().find(|(number, _)| *number == segment).map(|(_, name)| name);
        self.live.get(&segment).or_else(freed)
    }
}
