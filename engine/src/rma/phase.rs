//! Taking a segment away from other ranks for a time, to lend its parts as plain slices, or for good.
//!
//! Each member completes what it has shipped and restricts its initiator's table before it says so, and nobody goes on until all have.
//! For the whole job, that is a barrier which compares the segment's number and the purpose exactly. A team's barrier could be imitated
//! by a mismatched program, so its members also say it in the spare words of their parts. Only the members on a node can touch the
//! memory there, and all others go through the owner's table for handlers, or hold one of its [`keys`].

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use amlink_nic::Region;

use super::{Object, Rma, Server, keys};
use crate::buffer::{Access, Target};
use crate::collective::Team;
use crate::collective::barrier::{CallSignature, Purpose};
use crate::progress::wait::Wait;
use crate::{ErrorKind, Result};

/// A spare word holds a count of its member's barriers on that segment, above the purposes of the last two.
const PURPOSE_BITS: u32 = 4;
const PURPOSE: u64 = (1 << PURPOSE_BITS) - 1;

/// The holders of a region when no reply streams from it: the two tables, and the phase itself.
const HOLDERS: usize = 3;

impl Rma<'_> {
    /// Collective. Returns once every member has made this call for the same segment and purpose.
    #[track_caller]
    fn meet(self, team: &Team<'_>, id: u32, purpose: Purpose) -> Result<()> {
        let table = self.memory.segments.borrow();
        let is_of_team = table.near_parts(id).next().is_some();
        assert!(is_of_team || team.is_world(), "a segment of the whole job goes with the world");
        let own =
            table.region(id, self.worker.id, Access::None).filter(|_| is_of_team).map(Region::spare_word);
        let last = own.map_or(0, |word| word.load(Relaxed));
        let count = (last >> (2 * PURPOSE_BITS)) + 1;
        // The release and the acquire order all of a member's earlier accesses before the others' later ones, on Arm as on x86.
        own.inspect(|word| {
            word.store((count << PURPOSE_BITS | last & PURPOSE) << PURPOSE_BITS | purpose as u64, Release)
        });
        team.agree(CallSignature::about(purpose, id.into(), format_args!("{}", Name(self, id))))?;
        // A member can be one barrier ahead, and no more.
        let has_come = |word: u64| match (word >> (2 * PURPOSE_BITS)).wrapping_sub(count) {
            ahead @ (0 | 1) => word >> (ahead as u32 * PURPOSE_BITS) & PURPOSE == purpose as u64,
            _ => false,
        };
        if table.near_parts(id).all(|part| has_come(part.spare_word().load(Acquire))) {
            return Ok(());
        }
        let cause = format!("found that the members of a team disagree about {}", table.name(id));
        Err(self.worker.shared.job.fail(ErrorKind::Mismatch, &cause))
    }

    /// Collective. Allows every access: first for handlers, and then, once all members' can, for the program.
    #[track_caller]
    pub(super) fn reopen(self, team: &Team<'_>, id: u32, purpose: Purpose) -> Result<()> {
        self.worker.engine().dispatch.state.segments.allow(id, Access::Write);
        self.meet(team, id, purpose)?;
        self.memory.segments.borrow_mut().allow(id, Access::Write);
        Ok(())
    }

    /// Collective. Once this returns, nothing else in the job can do more with this rank's part than is `left`.
    ///
    /// After the barrier, what remains is this rank's handlers, and the replies that still stream from the part. Those answer gets
    /// of other ranks' threads.
    #[track_caller]
    fn restrict(self, team: &Team<'_>, id: u32, purpose: Purpose, left: Access) -> Result<Region> {
        self.complete()?;
        let (mut table, me) = (self.memory.segments.borrow_mut(), self.worker.id);
        let whole = Target { segment: id, rank: me as u32, index: 0, count: 0, element_bytes: 0 };
        let region =
            table.region(id, me, Access::Write).ok_or_else(|| table.explain(whole, Access::Write))?.clone();
        table.allow(id, left);
        drop(table);
        let (job, object) = (&self.worker.shared.job, Object::Segment(id));
        if job.spans_nodes() {
            keys::give_back(self.worker, object, left)?;
        }
        self.meet(team, id, purpose)?;
        self.worker.with(|server: &mut Server, cx| {
            cx.state.segments.allow(id, left);
            server.keys.withdraw(object, left, job)
        })??;
        if left == Access::None {
            let is_unread = |_: &mut _| Ok((region.clones() == HOLDERS).then_some(()));
            self.worker.wait_on_engine(Wait::new("the replies that read a segment"), is_unread)?;
        }
        Ok(region)
    }

    /// Collective. Completes this rank's accesses and frees a segment.
    #[track_caller]
    pub fn free(self, team: &Team<'_>, id: u32) -> Result<()> {
        drop(self.restrict(team, id, Purpose::Free, Access::None)?);
        self.in_both_tables(|table| table.remove(id));
        // What was freed counts as free in whatever any rank allocates next.
        team.agree(CallSignature::new(Purpose::Free))
    }

    /// Collective. Completes this rank's accesses, and lends it the bytes of its own part of a segment.
    #[track_caller]
    pub fn with_part<R>(self, team: &Team<'_>, id: u32, visit: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let region = self.restrict(team, id, Purpose::BeginSlices, Access::None)?;
        // SAFETY: `restrict` has shut everyone else out of this part. A rank's program gets in again only after the barrier
        // below, which this rank enters nowhere else, and so not before the slice is gone. If `visit` panics, nobody
        // ever does. A rank's handlers get the segment back sooner, but touch only their own rank's part.
        // The barriers order the plain accesses with the atomic ones on either side.
        let result =
            visit(unsafe { super::target::part(&region, self.worker.shared.job.place).as_ptr().as_mut() });
        self.reopen(team, id, Purpose::EndSlices).map(|()| result)
    }

    /// Collective. The same for a part that everyone may go on reading.
    #[track_caller]
    pub fn read_part<R>(self, team: &Team<'_>, id: u32, visit: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let region = self.restrict(team, id, Purpose::BeginReading, Access::Read)?;
        // SAFETY: as in `with_part`, except that others may read. Plain and atomic loads do not race with each other.
        let result =
            visit(unsafe { super::target::part(&region, self.worker.shared.job.place).as_ptr().as_ref() });
        self.reopen(team, id, Purpose::EndSlices).map(|()| result)
    }
}

/// A segment's name, which is looked up only after a mismatch.
struct Name<'r>(Rma<'r>, u32);

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.memory.segments.borrow().name(self.1))
    }
}
