//! Gets into borrowed slices.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use amlink_engine::progress::call::Call;
use bytemuck::Pod;

use super::access::collect;
use crate::{GlobalPtr, Rank, Result};

/// The gets of one [`Rank::with_gets`]. Their slices stay borrowed until that returns.
#[derive(Debug)]
pub struct Gets<'r, 'env> {
    rank: &'r Rank,
    pending: Vec<(Call<'r>, &'env mut [u8])>,
}

impl<'env> Gets<'_, 'env> {
    /// Starts to fill `into` from consecutive elements at one rank.
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&mut self, from: GlobalPtr<T>, into: &'env mut [T]) -> Result<()> {
        let pending = self.rank.rma().get(from.address(), into)?;
        self.pending.extend(pending.map(|call| (call, bytemuck::cast_slice_mut(into))));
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
    ///     rank.with_gets(|gets| gets.get(segment.at(0, 4), &mut edge))?;
    ///     assert_eq!(edge, [0.0; 4]);
    ///     rank.barrier()
    /// })
    /// .unwrap();
    /// ```
    #[track_caller]
    pub fn with_gets<'env, R>(&self, body: impl FnOnce(&mut Gets<'_, 'env>) -> Result<R>) -> Result<R> {
        let mut gets = Gets { rank: self, pending: Vec::new() };
        let value = body(&mut gets)?;
        for (call, into) in gets.pending {
            collect(call, into)?;
        }
        fence(Acquire);
        self.worker().keep_moving();
        Ok(value)
    }
}
