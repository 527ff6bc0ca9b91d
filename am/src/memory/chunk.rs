//! Chunks: segments that one rank allocates alone. They never yield slices and are never unmapped, so all of a rank's
//! threads can share one table of them with no lock.

use super::segment::no_room;
use crate::progress::record::FIRST_CHUNK;
use crate::{Error, ErrorKind, GlobalPtr, Rank, Result};
use amlink_nic::{DIRECTORY_ENTRIES, Fabric, Region};
use bytemuck::Pod;
use std::sync::{Arc, OnceLock};

const PAGE: usize = 256;

type Page = Box<[OnceLock<Region>; PAGE]>;

/// A chunk's place in the directory, if that is what `segment` names.
pub fn chunk_number(segment: u32) -> Option<usize> {
    Some(segment.checked_sub(FIRST_CHUNK)? as usize).filter(|&number| number < DIRECTORY_ENTRIES)
}

pub struct Chunks {
    fabric: Arc<Fabric>,
    pages: [OnceLock<Page>; DIRECTORY_ENTRIES / PAGE],
}

impl Chunks {
    pub fn new(fabric: Arc<Fabric>) -> Arc<Self> {
        Arc::new(Self { fabric, pages: [const { OnceLock::new() }; _] })
    }

    /// Maps the chunk on its first use.
    #[inline(never)]
    pub fn region(&self, segment: u32) -> Option<&Region> {
        let number = chunk_number(segment)?;
        let slot =
            &self.pages.get(number / PAGE)?.get_or_init(|| Box::new([const { OnceLock::new() }; PAGE]))
                [number % PAGE];
        slot.get().or_else(|| self.fabric.listed(number)?.ok().map(|region| slot.get_or_init(|| region)))
    }

    /// Why a chunk that exists cannot be mapped.
    pub fn obstacle(&self, segment: u32) -> Option<Error> {
        let error = self.fabric.listed(chunk_number(segment)?)?.err()?;
        Some(Error::system("map another rank's memory", &error))
    }
}

impl Rank {
    /// Allocates `len` zeroed elements at this rank alone, until the end of the job.
    pub(crate) fn chunk<T: Pod>(&self, len: usize) -> Result<GlobalPtr<T>> {
        const { assert!(size_of::<T>() > 0, "global memory cannot hold zero-sized elements") };
        self.hub.member.check()?;
        let (fabric, size) = (&self.hub.member.fabric, size_of::<T>());
        let memory = fabric.reserve(1, 1, len.saturating_mul(size));
        let memory =
            memory.map_err(|shortage| no_room(format_args!("{len} elements of {size} bytes"), shortage))?;
        let full = || {
            Error::new(
                ErrorKind::Limit,
                format!("the ranks' heaps have grown {DIRECTORY_ENTRIES} times, which is the limit"),
            )
        };
        memory.commit(0, 1).map_err(|error| Error::system("grow the heap", &error))?;
        let number = fabric.list(memory, self.id, len, size).ok_or_else(full)?;
        Ok(GlobalPtr::new(FIRST_CHUNK + number as u32, self.id, 0))
    }
}
