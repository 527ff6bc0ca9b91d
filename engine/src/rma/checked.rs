//! Accesses whose owner checks them and answers each one, with the result or with an error.
//!
//! A rank's other threads have no table of segments, so all their accesses go this way. So do accesses to a part of an element.

use amlink_nic::{Sleeper, Span};
use bytemuck::{Pod, Zeroable};

use super::Rma;
use super::atomic::Operation;
use super::target::{Service, send_range};
use crate::buffer::{Access, Address, Segments, Target};
use crate::completion::replies::encode_failure;
use crate::outbox::Outbox;
use crate::progress::call::Call;
use crate::progress::shared::SharedState;
use crate::record::{ANSWERED, Caller, FAILED, Payload, Tag};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// The reply is the bytes.
    Get,
    Put(&'a [u8]),
    /// An operation, its operand and the expected value. The reply is a word with the bits that were there before.
    Atomic(Operation, u64, u64),
}

const GET: u32 = u32::MAX;
const PUT: u32 = u32::MAX - 1;

/// The head of a record. The data of a put follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    target: Target,
    /// The bytes of the target that are skipped, and those that are accessed.
    within: [usize; 2],
    operands: [u64; 2],
    code: u32,
    ticket: u32,
}

impl Action<'_> {
    #[inline(always)]
    fn needs(self) -> Access {
        if matches!(self, Self::Get) { Access::Read } else { Access::Write }
    }

    fn send(
        self,
        target: Target,
        within: [usize; 2],
        ticket: u32,
        send: impl FnOnce(Tag, Payload<'_>) -> Result<()>,
    ) -> Result<()> {
        let (code, operands, body) = match self {
            Self::Get => (GET, [0; 2], &[][..]),
            Self::Put(data) => (PUT, [0; 2], data),
            Self::Atomic(operation, operand, expected) => (operation.code(), [operand, expected], &[][..]),
        };
        let header = Header { target, within, operands, code, ticket };
        send(Service::Checked.tag(0), Payload { head: bytemuck::bytes_of(&header), body })
    }
}

/// Starts an access for one of a rank's other threads, and returns its ticket.
pub fn start_for_thread(shared: &SharedState, target: Target, action: Action<'_>) -> Result<u32> {
    let within = [0, target.count.saturating_mul(target.element_bytes)];
    shared.job.check_len(within[1])?;
    shared.call_for_thread(target.rank(), |ticket, send| {
        action.send(target, within, Caller::Thread.ticket(ticket), send)
    })
}

impl<'r> Rma<'r> {
    /// Starts an access to the field at `offset` in an element, which has the size of `result`. Unless that gets what the
    /// reply would hold at once, the call is returned. An atomic operation must be on exactly one unit.
    #[inline]
    #[track_caller]
    pub fn access_field<T>(
        self,
        ptr: Address<T>,
        offset: usize,
        action: Action<'_>,
        result: &mut [u8],
    ) -> Result<Option<Call<'r>>> {
        let within = [offset, result.len()];
        let directly = |span: Span<'_>| {
            let field = span.narrow(offset, result.len()).expect("a field is whole units of its element");
            match action {
                Action::Get => field.read(0, result),
                Action::Put(data) => field.write(0, data),
                Action::Atomic(operation, operand, expected) => result
                    .copy_from_slice(&operation.apply(field, operand, expected).to_le_bytes()[..within[1]]),
            }
        };
        if self.reach(ptr, 1, action.needs(), true, directly)?.is_some() {
            return Ok(None);
        }
        let (worker, call) = (self.worker, self.worker.begin_call(ptr.rank())?);
        let post = |tag, payload: Payload<'_>| worker.post(worker.key.get(), ptr.rank(), tag, payload);
        call.confirm(action.send(ptr.target(1), within, call.ticket(), post)).map(Some)
    }
}

/// Carries out an access at its owner.
#[inline(never)]
pub(super) fn serve(payload: &[u8], sender: usize, table: &Segments, outbox: &mut Outbox) -> Result<()> {
    let (header, data) = payload.split_at(size_of::<Header>());
    let Header { target, within: [skip, len], operands: [operand, expected], code, ticket } =
        bytemuck::pod_read_unaligned(header);
    let (needs, reply) =
        (if code == GET { Access::Read } else { Access::Write }, Tag::reply(ANSWERED, ticket));
    let Some(span) = table.span(target, needs) else {
        return outbox.send(
            sender,
            Tag::reply(FAILED, ticket),
            Payload::body(&encode_failure(&table.explain(target, needs))),
        );
    };
    let span = span
        .narrow(skip, len)
        .ok_or_else(|| Error::new(ErrorKind::OutOfRange, "an access is not to whole units"))?;
    let before = match code {
        GET => {
            let region = table.region(target.segment, target.rank(), needs).expect("it has the span");
            return send_range(
                region,
                target.index * target.element_bytes + skip,
                len,
                (sender, reply),
                outbox,
            );
        }
        PUT => (span.write(0, data), 0).1,
        _ => Operation::from_code(code).apply(span, operand, expected),
    };
    outbox.job.endpoint.bell().wake(Sleeper::Program);
    outbox.send(sender, reply, Payload::words(&[before]))
}
