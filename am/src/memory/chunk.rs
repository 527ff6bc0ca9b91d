//! Chunks: segments that one rank allocates alone. They never yield slices and are never unmapped, so all of a rank's
//! threads can share one table of them with no lock.

use super::segment::no_memory;
use crate::{Error, ErrorKind, GlobalPtr, Rank, Result};
use amlink_nic::{DIRECTORY_ENTRIES, Fabric, Region};
use bytemuck::Pod;
use std::sync::{Arc, OnceLock};

/// Chunks are numbered from here, above every collective segment.
pub const FIRST_CHUNK: u32 = crate::progress::record::MAX_SEGMENTS as u32 + 1;
const PAGE: usize = 256;

type Page = Box<[OnceLock<Region>; PAGE]>;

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
        let number = segment.checked_sub(FIRST_CHUNK)? as usize;
        let slot =
            &self.pages.get(number / PAGE)?.get_or_init(|| Box::new([const { OnceLock::new() }; PAGE]))
                [number % PAGE];
        slot.get().or_else(|| self.fabric.listed(number)?.ok().map(|region| slot.get_or_init(|| region)))
    }

    /// Why a chunk that exists cannot be mapped.
    pub fn obstacle(&self, segment: u32) -> Option<Error> {
        let error = self.fabric.listed(segment.checked_sub(FIRST_CHUNK)? as usize)?.err()?;
        Some(Error::system("map another rank's memory", &error))
    }
}

impl Rank {
    /// Allocates `len` zeroed elements at this rank alone, until the end of the job.
    pub(crate) fn chunk<T: Pod>(&self, len: usize) -> Result<GlobalPtr<T>> {
        const { assert!(size_of::<T>() > 0, "global memory cannot hold zero-sized elements") };
        self.hub.member.check()?;
        let (fabric, size) = (&self.hub.member.fabric, size_of::<T>());
        let extent =
            fabric.reserve(1, 1, len.saturating_mul(size)).map_err(|left| no_memory(len, size, "", left))?;
        let full = || {
            Error::new(
                ErrorKind::Limit,
                format!("the ranks' heaps have grown {DIRECTORY_ENTRIES} times, which is the limit"),
            )
        };
        let committed = fabric.commit(extent).map_err(|error| Error::system("grow the heap", &error));
        match committed.and_then(|()| fabric.list(extent, self.id, len, size).ok_or_else(full)) {
            Ok(number) => Ok(GlobalPtr::new(FIRST_CHUNK + number as u32, self.id, 0)),
            Err(error) => Err(fabric
                .release(extent)
                .map_or_else(|error| Error::system("free memory", &error), |()| error)),
        }
    }
}
