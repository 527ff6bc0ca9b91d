//! The library's own small collectives, by which a team's members agree on numbers and on the call that they are in.

use amlink_collective::Collective;
use bytemuck::Pod;

use super::barrier::CallSignature;
use super::operation::{PREDEFINED, Reducer};
use super::plan::Plan;
use super::team::Team;
use crate::{ErrorKind, Result};

impl Team<'_> {
    /// Collective. The least of each word over all members.
    #[track_caller]
    pub fn least<const N: usize>(&self, mut words: [u64; N]) -> Result<[u64; N]> {
        let combine = |ours: &mut [u8], theirs: &[u8], _| {
            for (ours, &theirs) in ours.as_chunks_mut().0.iter_mut().zip(theirs.as_chunks().0) {
                *ours = u64::from_ne_bytes(*ours).min(u64::from_ne_bytes(theirs)).to_ne_bytes();
            }
        };
        let (plan, reducer) =
            (Plan::in_place(Collective::Allreduce, N), Reducer { code: PREDEFINED, combine: &combine });
        self.run(plan, 8, &[], bytemuck::cast_slice_mut(&mut words), reducer).map(|()| words)
    }

    /// Collective. Every member's value, in order.
    #[track_caller]
    pub fn gather_all<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let (plan, mut all) = (Plan::new(Collective::Allgather, 1), vec![T::zeroed(); self.members().len()]);
        self.run(
            plan,
            size_of::<T>(),
            bytemuck::bytes_of(&own),
            bytemuck::cast_slice_mut(&mut all),
            Reducer::NONE,
        )?;
        Ok(all)
    }

    /// Collective. A barrier that ends the job unless all members are in the same call. In a team other than the world, a program
    /// whose collectives are mismatched could imitate it, so soundness must not rest on it there.
    #[track_caller]
    pub fn agree(&self, signature: CallSignature<'_>) -> Result<()> {
        if self.is_world() {
            return self.teams.barrier().arrive_and_wait(self.worker, signature, &[]);
        }
        let [least, not_most] = self.least([signature.signature(), !signature.signature()])?;
        if least == !not_most {
            return Ok(());
        }
        let cause = format!(
            "found that the members of a team disagree: it is in {signature}, and another member is not"
        );
        Err(self.worker.shared.job.fail(ErrorKind::Mismatch, &cause))
    }
}
