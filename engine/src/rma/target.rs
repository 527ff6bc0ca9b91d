//! The protocol that carries out the accesses that other ranks send here.
//!
//! The initiator has checked each access against its own table. It is checked again here, so that soundness does
//! not rest on that.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

use amlink_nic::{Copier, ReceiveQueue, Region, Sleeper, Span};

use super::atomic::Operation;
use super::keys::Keys;
use super::window::Windows;
use crate::buffer::Access;
use crate::outbox::Outbox;
use crate::outbox::fragments::Source;
use crate::protocol::{Protocol, ProtocolContext};
use crate::record::{ANSWERED, Payload, Tag, WORD, kind, split_words, token_of};
use crate::rma::Segments;
use crate::{Error, ErrorKind, Result};

/// Gets up to this size are answered from the stack.
const SHORT_GET_BYTES: usize = 256;

/// The low bits of a record's target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// The token is a segment. The payload is a byte offset and the data.
    Put,
    /// The token is a segment. The payload is a counter as its segment and index, a byte offset, and the data.
    Store,
    /// The token is a segment, and the target's other bits are the [`Operation`]. The payload is an index and an operand.
    Update,
    /// The token is a ticket, and the target is as for `Update`. The payload is a segment, an index, an operand and an
    /// expected value.
    Fetch,
    /// The token is a ticket. The payload is a segment, a byte offset and a length.
    Get,
    /// The token is a ticket. Its reply follows those to all earlier records of the lane. If it has a payload, the reply
    /// holds any fault in a window.
    Flush,
    /// An access to a window. See [`super::window`].
    Window,
    /// The token is a segment. The payload is a ticket and the byte offset of a word.
    GetWord,
    /// The token is a ticket. The payload is a chunk, whose shape is wanted.
    Describe,
    /// The token is a ticket. The payload is a segment, a length, and the byte offset of each run of that length.
    Gather,
    /// The token is a number of runs. The payload is as for `Gather`, and then their data.
    Scatter,
    /// The token is a ticket, and the target is as for `Update`. The payload is a segment, the size of an element, and each
    /// element's byte offset, operand and expected value.
    FetchEach,
    /// See [`super::checked`].
    Checked,
    /// The token is a ticket. The payload names memory whose key is wanted, or is given back. See [`super::keys`].
    Key,
    /// The payload is a counter as for `Store`, and the length of data that RDMA has stored.
    Count,
}

impl Service {
    const BITS: u32 = 4;

    #[inline(always)]
    pub fn tag(self, token: u32) -> Tag {
        Tag::new(kind::RMA, self as u32, token_of(token))
    }

    #[inline(always)]
    pub fn with(self, operation: Operation) -> u32 {
        self as u32 | operation.code() << Self::BITS
    }

    #[inline(always)]
    fn of(tag: Tag) -> Self {
        use Service::*;
        [
            Put, Store, Update, Fetch, Get, Flush, Window, GetWord, Describe, Gather, Scatter, FetchEach,
            Checked, Key, Count,
        ][tag.target() as usize % (1 << Self::BITS)]
    }
}

/// Whether a record is one of the program's accesses, and not the library's bookkeeping.
#[inline(always)]
fn is_access(tag: Tag) -> bool {
    !matches!(Service::of(tag), Service::Flush | Service::Describe | Service::Key)
}

#[cold]
fn gone() -> Error {
    Error::new(
        ErrorKind::Stale,
        "an access arrived for a place that this rank does not have, or has withdrawn",
    )
}

/// All of this rank's part of a region. Here `me` is always the rank's place on its node.
#[inline(always)]
pub(super) fn part(region: &Region, me: usize) -> Span<'_> {
    region.span(me, 0, region.part_len(), region.element_bytes()).expect("every rank has a part")
}

#[inline(always)]
fn element(table: &Segments, segment: u32, me: usize, index: u64, count: usize) -> Result<Span<'_>> {
    let span = table
        .region_of_token(segment, Access::Write)
        .and_then(|region| region.span(me, index as usize, count, region.element_bytes()));
    span.ok_or_else(gone)
}

/// Adds to a counter that has one writer, after the data that it counts.
#[inline(always)]
pub fn count(counter: Span<'_>, bytes: usize) {
    if let Some(word) = counter.as_u64() {
        word.store(word.load(Relaxed).wrapping_add(bytes as u64), Release);
    }
}

/// A rank's side of the accesses that come by messages.
#[derive(Default)]
pub struct Server {
    pub windows: Windows,
    pub(super) keys: Keys,
}

impl Protocol for Server {
    fn kinds() -> Range<u8> {
        kind::RMA..kind::RMA + 1
    }

    fn call_name() -> &'static str {
        "an access to remote memory"
    }

    fn record_name(&self, _: Tag) -> (Option<u32>, &'static str) {
        (None, "(remote memory)")
    }

    fn accept(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        cx.count_handled(is_access(tag).into());
        serve(tag, payload, sender, &cx.state.segments, self, cx.outbox)
    }

    fn accept_run(&mut self, tag: Tag, queue: &mut ReceiveQueue, cx: &mut ProtocolContext<'_>) -> Result<()> {
        let (table, outbox) = (&cx.state.segments, &mut *cx.outbox);
        let (sender, me, mut outcome) = (queue.sender(), outbox.job.place, Ok(()));
        let mut go_on = |result: Result<()>| result.map_err(|error| outcome = Err(error)).is_ok();
        let (service, operation) = (Service::of(tag), Operation::from_code(tag.target() >> Service::BITS));
        let segment = matches!(service, Service::Put | Service::GetWord | Service::Update)
            .then(|| {
                table.region_of_token(
                    tag.token(),
                    if service == Service::GetWord { Access::Read } else { Access::Write },
                )
            })
            .flatten();
        let count = match (service, segment.map(|region| part(region, me))) {
            (Service::Put, Some(part)) => queue.take_run(
                #[inline(always)]
                |payload| {
                    let ([offset], data) = split_words(payload);
                    part.write(offset as usize, data);
                    true
                },
            ),
            (Service::GetWord, Some(part)) => queue.take_run(
                #[inline(always)]
                |payload| go_on(get_word(part, payload, sender, outbox)) && !outbox.is_congested(),
            ),
            (Service::Update, Some(part)) if operation.is_integer_sum() && part.as_words().is_some() => {
                let words = part.as_words().unwrap_or_default();
                queue.take_run(
                    #[inline(always)]
                    |payload| {
                        let ([index, operand], _) = split_words(payload);
                        let add = |word: &AtomicU64| _ = word.fetch_add(operand, AcqRel);
                        go_on(words.get(index as usize).map(add).ok_or_else(gone))
                    },
                )
            }
            (Service::Update, _) if !operation.wakes() => queue.take_run(|payload| {
                let ([index, operand], _) = split_words(payload);
                go_on(
                    element(table, tag.token(), me, index, operation.count())
                        .map(|span| _ = operation.apply(span, operand, 0)),
                )
            }),
            _ => queue.take_run(|payload| {
                go_on(serve(tag, payload, sender, table, self, outbox)) && !outbox.is_congested()
            }),
        };
        cx.count_handled(count as u64 * u64::from(is_access(tag)));
        outcome
    }
}

#[inline(always)]
fn serve(
    tag: Tag,
    payload: &[u8],
    sender: usize,
    table: &Segments,
    server: &mut Server,
    outbox: &mut Outbox,
) -> Result<()> {
    let (me, token) = (outbox.job.place, tag.token());
    let region = |segment, access| table.region_of_token(segment, access).ok_or_else(gone);
    let (reply, operation) =
        (Tag::reply(ANSWERED, token), Operation::from_code(tag.target() >> Service::BITS));
    match Service::of(tag) {
        Service::Put => {
            let ([offset], data) = split_words(payload);
            part(region(token, Access::Write)?, me).write(offset as usize, data);
        }
        Service::Store => {
            let ([counter, offset], data) = split_words(payload);
            part(region(token, Access::Write)?, me).write(offset as usize, data);
            count_store(table, counter, data.len(), outbox)?;
        }
        Service::Update => {
            let ([index, operand], _) = split_words(payload);
            operation.apply(element(table, token, me, index, operation.count())?, operand, 0);
            outbox.job.endpoint.bell().wake(Sleeper::Program);
        }
        Service::Fetch => {
            let ([segment, index, operand, expected], _) = split_words(payload);
            let before = operation.apply(
                element(table, segment as u32, me, index, operation.count())?,
                operand,
                expected,
            );
            outbox.send(sender, reply, Payload::words(&[before]))?;
        }
        Service::Get => {
            let ([segment, offset, len], _) = split_words(payload);
            let region = region(segment as u32, Access::Read)?;
            send_range(region, offset as usize, len as usize, (sender, reply), outbox)?;
        }
        Service::Checked => super::checked::serve(payload, sender, table, outbox)?,
        Service::FetchEach => fetch_each(table, operation, payload, (sender, reply), outbox)?,
        Service::GetWord => get_word(part(region(token, Access::Read)?, me), payload, sender, outbox)?,
        Service::Gather => gather(table, payload, (sender, reply), outbox)?,
        Service::Scatter => {
            let ([segment, len], rest) = split_words(payload);
            let (part, (offsets, data)) =
                (part(region(segment as u32, Access::Write)?, me), rest.split_at(8 * token as usize));
            for (&offset, run) in offsets.as_chunks().0.iter().zip(data.chunks_exact((len as usize).max(1))) {
                part.write(u64::from_ne_bytes(offset) as usize, run);
            }
        }
        Service::Describe => {
            let ([segment], _) = split_words(payload);
            outbox.send(
                sender,
                reply,
                Payload::words(&super::remote_chunks::describe(table, segment as u32)),
            )?;
        }
        Service::Flush => {
            std::sync::atomic::fence(SeqCst);
            let fault = (!payload.is_empty()).then(|| server.windows.faults.remove(&sender)).flatten();
            outbox.send(sender, reply, Payload::body(bytemuck::cast_slice(fault.as_slice())))?;
        }
        Service::Window => server.windows.serve(token, payload, sender, outbox)?,
        Service::Key => {
            let key = server.serve_key(split_words(payload).0, sender, table, &outbox.job);
            outbox.send(sender, reply, Payload::body(bytemuck::cast_slice(key.as_slice())))?;
        }
        Service::Count => {
            let ([counter, len], _) = split_words(payload);
            count_store(table, counter, len as usize, outbox)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn count_store(table: &Segments, counter: u64, bytes: usize, outbox: &Outbox) -> Result<()> {
    count(element(table, (counter >> 32) as u32, outbox.job.place, counter & u64::from(u32::MAX), 1)?, bytes);
    outbox.job.endpoint.bell().wake(Sleeper::Program);
    Ok(())
}

/// Replies with some bytes of this rank's part.
#[inline]
pub(super) fn send_range(
    region: &Region,
    offset: usize,
    len: usize,
    (sender, reply): (usize, Tag),
    outbox: &mut Outbox,
) -> Result<()> {
    let me = outbox.job.place;
    match [0; SHORT_GET_BYTES].get_mut(..len) {
        Some(bytes) => {
            part(region, me).read(offset, bytes);
            outbox.send(sender, reply, Payload::body(bytes))
        }
        None => outbox.stream(sender, reply, SegmentRange { region: region.clone(), me, offset, len }),
    }
}

#[inline(never)]
fn fetch_each(
    table: &Segments,
    operation: Operation,
    payload: &[u8],
    (sender, reply): (usize, Tag),
    outbox: &mut Outbox,
) -> Result<()> {
    let ([segment, len], rest) = split_words(payload);
    let part = part(table.region_of_token(segment as u32, Access::Write).ok_or_else(gone)?, outbox.job.place);
    let (entries, len) = (rest.as_chunks::<24>().0, len as usize);
    let mut befores = Vec::with_capacity(8 * entries.len());
    for entry in entries {
        let ([offset, operand, expected], _) = split_words(entry);
        let before = operation.apply(part.narrow(offset as usize, len).ok_or_else(gone)?, operand, expected);
        befores.extend(before.to_le_bytes());
        befores.truncate(befores.len() - 8 + len);
    }
    outbox.send(sender, reply, Payload::body(&befores))
}

#[inline(never)]
fn gather(
    table: &Segments,
    payload: &[u8],
    (sender, reply): (usize, Tag),
    outbox: &mut Outbox,
) -> Result<()> {
    let ([segment, len], offsets) = split_words(payload);
    let (offsets, len) = (offsets.as_chunks().0, len as usize);
    let region = table.region_of_token(segment as u32, Access::Read).ok_or_else(gone)?;
    let (part, mut bytes) = (part(region, outbox.job.place), vec![0; offsets.len() * len]);
    for (&offset, run) in offsets.iter().zip(bytes.chunks_exact_mut(len.max(1))) {
        part.read(u64::from_ne_bytes(offset) as usize, run);
    }
    outbox.send(sender, reply, Payload::body(&bytes))
}

#[inline(always)]
fn get_word(part: Span<'_>, payload: &[u8], sender: usize, outbox: &mut Outbox) -> Result<()> {
    let ([ticket, offset], mut word) = (split_words(payload).0, [0; 8]);
    part.read(offset as usize, &mut word);
    let head = &ticket.to_ne_bytes();
    outbox.send(sender, Tag::reply(WORD, 0), Payload { head, body: &word })
}

/// Some bytes of this rank's part, which a long reply streams from. Withdrawing the segment waits for it.
struct SegmentRange {
    region: Region,
    me: usize,
    offset: usize,
    len: usize,
}

impl Source for SegmentRange {
    fn len(&self) -> usize {
        self.len
    }

    fn copy(&self, skip: usize, to: &mut [u8], _: Copier) {
        part(&self.region, self.me).read(self.offset + skip, to);
    }
}
