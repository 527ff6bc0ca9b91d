//! Gets into borrowed slices.

use std::panic::Location;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use amlink_engine::buffer::Scope;
use amlink_engine::progress::call::Call;
use bytemuck::Pod;

use super::access::collect_at;
use crate::{GlobalPtr, Rank, Result};

/// The gets of one [`Rank::with_gets`]. Their slices stay borrowed until that returns.
pub struct Gets<'r, 'env> {
    rank: &'r Rank,
    scope: &'r Scope<'env>,
    pending: Vec<(Call<'r>, &'env mut [u8])>,
}

impl std::fmt::Debug for Gets<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gets").field("pending", &self.pending.len()).finish_non_exhaustive()
    }
}

impl<'env> Gets<'_, 'env> {
    /// Starts to fill `into` from consecutive elements at one rank.
    #[inline]
    #[track_caller]
    pub fn get_slice<T: Pod>(&mut self, from: GlobalPtr<T>, into: &'env mut [T]) -> Result<()> {
        self.pending.extend(self.rank.rma().get_borrowed(from.address(), into, self.scope)?);
        Ok(())
    }
}

impl Rank {
    /// Runs `body`, which starts gets into slices and can compute while they travel. Then it waits until all the slices are full.
    /// If `body` fails, some of them may not be.
    ///
    /// ```
    /// amlink_am::run(|rank| {
    ///     let (segment, mut edge) = (rank.segment::<f64>(8)?, [1.0; 4]);
    ///     rank.with_gets(|gets| gets.get_slice(segment.at(0, 4), &mut edge))?;
    ///     assert_eq!(edge, [0.0; 4]);
    ///     rank.barrier()
    /// })
    /// .unwrap();
    /// ```
    #[track_caller]
    pub fn with_gets<'env, R>(&self, body: impl FnOnce(&mut Gets<'_, 'env>) -> Result<R>) -> Result<R> {
        let at = Location::caller();
        let value = self.worker().scope(|scope| {
            let mut gets = Gets { rank: self, scope, pending: Vec::new() };
            let value = body(&mut gets);
            // A get with no bytes to copy is one that the engine is filling, which cannot be given up.
            for (call, into) in gets.pending.into_iter().filter(|(_, into)| value.is_ok() || into.is_empty())
            {
                collect_at(call, into, at)?;
            }
            value
        })?;
        fence(Acquire);
        self.worker().keep_moving();
        Ok(value)
    }
}
