//! The library's own handlers, which carry out the accesses that other ranks ship here.
//!
//! The initiator has checked each access against its own table. It is checked again here, so that soundness does
//! not rest on that.

use super::atomic::Operation;
use super::{Memory, Table};
use crate::handlers::state::Store;
use crate::progress::outbox::Outbox;
use crate::progress::record::{ANSWERED, Kind, Payload, Tag, WORD, split_words, token_of};
use crate::progress::transfer::Source;
use crate::{Error, ErrorKind, Result};
use amlink_nic::{Copier, Inlet, Region, Sleeper, Span};
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Gets up to this size are answered from the stack.
const SHORT_GET_BYTES: usize = 256;

/// The low bits of a record's target. Each is given with its token and payload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// A segment; a byte offset, then data.
    Put,
    /// A segment; a counter as its segment and index, a byte offset, then data.
    Store,
    /// A segment; an index and an operand. The target's other bits are the [`Operation`].
    Update,
    /// A ticket; a segment, an index, an operand and an expected value. The target is as for `Update`.
    Fetch,
    /// A ticket; a segment, a byte offset and a length.
    Get,
    /// A ticket; nothing. Its reply follows those to all earlier records of the lane.
    Flush,
    /// Nothing; a loan, a byte offset, then data.
    Land,
    /// A segment; a ticket and the byte offset of a word.
    GetWord,
    /// A ticket; a chunk.
    Describe,
}

impl Service {
    const BITS: u32 = 4;

    #[inline(always)]
    pub fn tag(self, token: u32) -> Tag {
        Tag::new(Kind::Service, self as u32, token_of(token))
    }

    #[inline(always)]
    pub fn with(self, operation: Operation) -> u32 {
        self as u32 | operation.code() << Self::BITS
    }

    #[inline(always)]
    fn of(tag: Tag) -> Self {
        use Service::*;
        [Put, Store, Update, Fetch, Get, Flush, Land, GetWord, Describe]
            [tag.target() as usize % (1 << Self::BITS)]
    }
}

/// Whether a record is one of the program's accesses, and not the library's bookkeeping.
#[inline(always)]
pub fn is_access(tag: Tag) -> bool {
    !matches!(Service::of(tag), Service::Flush | Service::Describe)
}

#[cold]
fn gone(segment: u32) -> Error {
    Error::new(
        ErrorKind::Stale,
        format!("an access arrived for a place that segment {segment} does not have"),
    )
}

/// All of this rank's part of a region.
#[inline(always)]
fn part(region: &Region, me: usize) -> Span<'_> {
    region.span(me, 0, region.part_len(), region.element_bytes()).expect("every rank has a part")
}

#[inline(always)]
fn element(table: &Table, segment: u32, me: usize, index: u64) -> Result<Span<'_>> {
    let span = table
        .region_of_token(segment)
        .and_then(|region| region.span(me, index as usize, 1, region.element_bytes()));
    span.ok_or_else(|| gone(segment))
}

/// Adds to a counter that has one writer, after the data that it counts.
#[inline(always)]
pub fn count(counter: Span<'_>, bytes: usize) {
    if let Some(word) = counter.as_u64() {
        word.store(word.load(Relaxed).wrapping_add(bytes as u64), Release);
    }
}

/// Runs the like records at the front of `inlet`, none of them long.
#[inline]
pub fn run_all(tag: Tag, inlet: &mut Inlet, memory: &Memory, states: &mut Store, outbox: &mut Outbox) {
    let (sender, me, mut outcome) = (inlet.sender(), outbox.member.rank, Ok(()));
    let mut go_on = |result: Result<()>| result.map_err(|error| outcome = Err(error)).is_ok();
    let (table, operation) = (&memory.segments, Operation::from_code(tag.target() >> Service::BITS));
    let service = Service::of(tag);
    let segment = matches!(service, Service::Put | Service::GetWord | Service::Update)
        .then(|| table.region_of_token(tag.token()))
        .flatten();
    match (service, segment.map(|region| part(region, me))) {
        (Service::Put, Some(part)) => inlet.take_run(
            #[inline(always)]
            |payload| {
                let ([offset], data) = split_words(payload);
                part.write(offset as usize, data);
                true
            },
        ),
        (Service::GetWord, Some(part)) => inlet.take_run(
            #[inline(always)]
            |payload| go_on(get_word(part, payload, sender, outbox)) && !outbox.is_congested(),
        ),
        (Service::Update, Some(part)) if operation.is_integer_sum() && part.as_words().is_some() => {
            let words = part.as_words().unwrap_or_default();
            inlet.take_run(
                #[inline(always)]
                |payload| {
                    let ([index, operand], _) = split_words(payload);
                    let add = |word: &AtomicU64| _ = word.fetch_add(operand, AcqRel);
                    go_on(words.get(index as usize).map(add).ok_or_else(|| gone(tag.token())))
                },
            )
        }
        (Service::Update, _) if !operation.wakes() => inlet.take_run(|payload| {
            let ([index, operand], _) = split_words(payload);
            go_on(element(table, tag.token(), me, index).map(|span| _ = operation.apply(span, operand, 0)))
        }),
        _ => inlet.take_run(|payload| {
            go_on(serve(tag, payload, sender, memory, states, outbox)) && !outbox.is_congested()
        }),
    };
    if let Err(error) = outcome {
        outbox.member.fail_with(&error);
    }
}

pub fn run_one(
    tag: Tag,
    payload: &[u8],
    sender: usize,
    memory: &Memory,
    states: &mut Store,
    outbox: &mut Outbox,
) {
    if let Err(error) = serve(tag, payload, sender, memory, states, outbox) {
        outbox.member.fail_with(&error);
    }
}

#[inline(always)]
fn serve(
    tag: Tag,
    payload: &[u8],
    sender: usize,
    memory: &Memory,
    states: &mut Store,
    outbox: &mut Outbox,
) -> Result<()> {
    let (table, me, token) = (&memory.segments, outbox.member.rank, tag.token());
    let region = |segment| table.region_of_token(segment).ok_or_else(|| gone(segment));
    let (reply, operation) =
        (Tag::new(Kind::Reply, ANSWERED, token), Operation::from_code(tag.target() >> Service::BITS));
    match Service::of(tag) {
        Service::Put => {
            let ([offset], data) = split_words(payload);
            part(region(token)?, me).write(offset as usize, data);
        }
        Service::Store => {
            let ([counter, offset], data) = split_words(payload);
            part(region(token)?, me).write(offset as usize, data);
            count(element(table, (counter >> 32) as u32, me, counter & u64::from(u32::MAX))?, data.len());
            outbox.member.fabric.bell(me).wake(Sleeper::Program);
        }
        Service::Update => {
            let ([index, operand], _) = split_words(payload);
            operation.apply(element(table, token, me, index)?, operand, 0);
            outbox.member.fabric.bell(me).wake(Sleeper::Program);
        }
        Service::Fetch => {
            let ([segment, index, operand, expected], _) = split_words(payload);
            let before = operation.apply(element(table, segment as u32, me, index)?, operand, expected);
            outbox.send(sender, reply, Payload::words(&[before]))?;
        }
        Service::Get => {
            let ([segment, offset, len], _) = split_words(payload);
            let (region, offset, len) = (region(segment as u32)?, offset as usize, len as usize);
            match [0; SHORT_GET_BYTES].get_mut(..len) {
                Some(bytes) => {
                    part(region, me).read(offset, bytes);
                    outbox.send(sender, reply, Payload::body(bytes))?;
                }
                None => outbox.stream(sender, reply, Stretch { region: region.clone(), me, offset, len })?,
            }
        }
        Service::GetWord => get_word(part(region(token)?, me), payload, sender, outbox)?,
        Service::Describe => {
            let ([segment], _) = split_words(payload);
            outbox.send(sender, reply, Payload::words(&super::far::describe(table, segment as u32)))?;
        }
        Service::Flush => {
            std::sync::atomic::fence(SeqCst);
            outbox.send(sender, reply, Payload::default())?;
        }
        Service::Land => {
            let ([loan, offset], data) = split_words(payload);
            memory.loans.land(loan, states, offset as usize, data, sender)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn get_word(part: Span<'_>, payload: &[u8], sender: usize, outbox: &mut Outbox) -> Result<()> {
    let ([ticket, offset], mut word) = (split_words(payload).0, [0; 8]);
    part.read(offset as usize, &mut word);
    let head = &ticket.to_ne_bytes();
    outbox.send(sender, Tag::new(Kind::Reply, WORD, 0), Payload { head, body: &word })
}

/// Some bytes of this rank's part, which a long reply streams from. Withdrawing the segment waits for it.
struct Stretch {
    region: Region,
    me: usize,
    offset: usize,
    len: usize,
}

impl Source for Stretch {
    fn len(&self) -> usize {
        self.len
    }

    fn copy(&self, skip: usize, to: &mut [u8], _: Copier) {
        part(&self.region, self.me).read(self.offset + skip, to);
    }
}
