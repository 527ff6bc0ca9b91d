//! Checks a collective's arguments, and chooses between shared memory and messages.

use amlink_collective::{Call, Collective, Counts};

use super::blocking::Blocking;
use super::operation::{Reducer, kind};
use super::prepared::{CallKey, Prepared};
use super::shared;
use super::signature::Signature;
use super::team::Team;
use crate::{Error, ErrorKind, Result};

/// A collective's arguments, apart from its buffers and operation.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub(super) collective: Collective,
    pub(super) root: usize,
    /// The length, or that of each block.
    pub(super) each: usize,
    /// Each block's length, if they are uneven; and, for `alltoallv`, each received one's.
    pub(super) counts: [Option<&'a [usize]>; 2],
    pub(super) in_place: bool,
}

impl<'a> Plan<'a> {
    /// A plan in which the data, or each block of it, has `each` elements.
    #[inline]
    pub fn new(collective: Collective, each: usize) -> Self {
        Self { collective, root: 0, each, counts: [None; 2], in_place: false }
    }

    /// A plan whose input is in its output buffer.
    #[inline]
    pub fn in_place(collective: Collective, len: usize) -> Self {
        Self { in_place: true, ..Self::new(collective, len) }
    }

    /// A plan whose blocks have these lengths.
    pub fn uneven(collective: Collective, counts: &'a [usize], receives: Option<&'a [usize]>) -> Self {
        Self { counts: [Some(counts), receives], ..Self::new(collective, 0) }
    }

    /// The same plan with a root.
    #[inline]
    pub fn at(self, root: usize) -> Self {
        Self { root, ..self }
    }

    pub fn is_in_place(self) -> bool {
        self.in_place
    }
}

#[cold]
fn refuse(collective: Collective, why: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::OutOfRange, format!("`{}` {why}", collective.name()))
}

impl Team<'_> {
    /// Checks a plan, and passes it on as a call.
    #[inline(always)]
    pub(super) fn with_call<R>(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        code: u8,
        go: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let (Plan { collective, root, in_place, .. }, ranks) = (plan, self.members().len());
        self.worker.may_wait("a collective")?;
        if root >= ranks {
            return Err(refuse(collective, format_args!("has no root {root}: the team has {ranks} ranks")));
        }
        let too_long = || refuse(collective, format_args!("is given lengths that no memory could hold"));
        let fits = |len: &usize| len.saturating_mul(element_bytes) <= isize::MAX as usize;
        let (call, membership) =
            (Call::new(collective, ranks, Counts::Each(plan.each), element_bytes), self.membership());
        let call = Call {
            root,
            in_place,
            operation: kind(code),
            row_ranks: membership.row_ranks.unwrap_or(call.row_ranks),
            hosts: membership.hosts.as_deref().filter(|_| membership.row_ranks.is_none()),
            ..call
        };
        if plan.counts[0].is_none() {
            return if fits(&plan.each.saturating_mul(ranks)) { go(&call) } else { Err(too_long()) };
        }
        let mut offsets = self.teams.offsets.take();
        offsets.clear();
        for counts in plan.counts.into_iter().flatten() {
            if counts.len() != ranks {
                return Err(refuse(
                    collective,
                    format_args!("needs {ranks} counts, one for each rank, not {}", counts.len()),
                ));
            }
            offsets.push(0);
            for &count in counts {
                let end = offsets[offsets.len() - 1].checked_add(count).filter(fits);
                offsets.push(end.ok_or_else(too_long)?);
            }
        }
        if let [Some(sends), Some(receives)] = plan.counts.map(|counts| Some(counts?[self.id()]))
            && sends != receives
        {
            let why =
                format_args!("sends {sends} elements from this rank to itself, and receives {receives}");
            return Err(refuse(collective, why));
        }
        let (sends, receives) = offsets.split_at(ranks + 1);
        let receives = plan.counts[1].map(|_| Counts::Offsets(receives));
        let outcome = go(&Call { counts: Counts::Offsets(sends), receives, ..call });
        self.teams.offsets.set(offsets);
        outcome
    }

    /// A buffer that a rank has no use for, such as the output of a gather away from its root, may have any length.
    #[inline(always)]
    pub(super) fn check_lens(&self, call: &Call<'_>, bytes: [usize; 2]) -> Result<()> {
        use Collective::*;
        let unused = match call.collective {
            _ if self.id() == call.root => None,
            Scatter | Scatterv => Some(0),
            Gather | Gatherv => Some(1),
            _ => None,
        };
        let needed = call.buffer_lens(self.id());
        match (0..2).find(|&which| {
            bytes[which] != needed[which].wrapping_mul(call.element_bytes) && Some(which) != unused
        }) {
            None => Ok(()),
            Some(which) => {
                let (name, needed, given) =
                    (["input", "output"][which], needed[which], bytes[which] / call.element_bytes);
                Err(refuse(
                    call.collective,
                    format_args!("needs an {name} of {needed} elements here, not {given}"),
                ))
            }
        }
    }

    /// Runs a blocking collective.
    #[inline(always)]
    #[track_caller]
    pub fn run(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        input: &[u8],
        output: &mut [u8],
        reducer: Reducer<'_>,
    ) -> Result<()> {
        let (at, membership, job) =
            (std::panic::Location::caller(), self.membership(), &self.worker.shared.job);
        self.worker.may_wait("a collective")?;
        let (blocking, lens) =
            (Blocking { team: self, signature: None, reducer, at }, [input.len(), output.len()]);
        let key = CallKey::new(membership, &plan, (reducer.code, element_bytes), lens, true);
        if let Some(outcome) = blocking.again(&key, &plan, input, output) {
            return outcome;
        }
        self.with_call(plan, element_bytes, reducer.code, |call| {
            self.check_lens(call, lens)?;
            let has_phases =
                matches!(call.collective, Collective::Barrier | Collective::Bcast | Collective::Allreduce);
            let hosts = call.usable_hosts().filter(|_| has_phases);
            if !((membership.is_on_node || hosts.is_some()) && self.may_share_memory(call)) {
                self.teams.recent.keep(
                    key,
                    &plan,
                    Prepared::new(job, membership, (call, reducer.code), None, None),
                );
                return blocking.again(&key, &plan, input, output).expect("it has just been kept");
            }
            let blocking = Blocking { signature: Some(Signature::new(call, None, reducer.code)), ..blocking };
            match hosts {
                Some(hosts) => blocking.across_nodes(hosts, call, input, output),
                None => blocking.on_node(membership, call, input, output),
            }
        })
    }

    /// Whether the rules send a call through shared memory, where its members have any in common.
    #[inline(always)]
    pub(super) fn may_share_memory(&self, call: &Call<'_>) -> bool {
        call.element_bytes <= shared::MAX_ELEMENT_BYTES
            && self.membership().row_ranks.is_none()
            && self
                .worker
                .shared
                .job
                .settings
                .policy
                .shares_memory(call.collective, call.ranks, call.bytes())
                .is_some()
    }
}
