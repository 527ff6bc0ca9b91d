//! Chunks: segments that one rank allocates alone. They never yield slices and are never unmapped, so all of a rank's
//! threads can share one table of them with no lock.

use std::sync::{Arc, OnceLock};

use amlink_nic::Node;
use amlink_nic::{DIRECTORY_ENTRIES, NodeSegment, Region};

use crate::Error;
use crate::error::system_error;
use crate::record::FIRST_CHUNK;

const PAGE: usize = 256;

type Page = Box<[OnceLock<Region>; PAGE]>;

/// A chunk's place in the directory, if that is what `segment` names.
pub fn chunk_number(segment: u32) -> Option<usize> {
    Some(segment.checked_sub(FIRST_CHUNK)? as usize).filter(|&number| number < DIRECTORY_ENTRIES)
}

pub struct Chunks {
    shm: Arc<NodeSegment>,
    pages: [OnceLock<Page>; DIRECTORY_ENTRIES / PAGE],
}

impl Chunks {
    pub fn new(shm: Arc<NodeSegment>) -> Arc<Self> {
        Arc::new(Self { shm, pages: [const { OnceLock::new() }; _] })
    }

    #[inline]
    pub fn node(&self) -> &Node {
        self.shm.node()
    }

    /// Maps the chunk on its first use.
    #[inline(never)]
    pub fn region(&self, segment: u32) -> Option<&Region> {
        let number = chunk_number(segment)?;
        let slot =
            &self.pages.get(number / PAGE)?.get_or_init(|| Box::new([const { OnceLock::new() }; PAGE]))
                [number % PAGE];
        slot.get().or_else(|| self.shm.listed(number)?.ok().map(|region| slot.get_or_init(|| region)))
    }

    /// Why a chunk that exists cannot be mapped.
    pub fn obstacle(&self, segment: u32) -> Option<Error> {
        let error = self.shm.listed(chunk_number(segment)?)?.err()?;
        Some(system_error("map another rank's memory", &error))
    }
}
