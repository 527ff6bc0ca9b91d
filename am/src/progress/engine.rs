//! The progress step: flush the overflow, then run a bounded share of each ring. One thread runs it at a time.

use super::assembly::Assembly;
use super::member::Member;
use super::outbox::Outbox;
use super::record::{DROPPED, Kind, Payload, Tag, WORD};
use super::replies::Replies;
use crate::handlers::context::Context;
use crate::handlers::state::Store;
use crate::handlers::table::Table;
use crate::layer::Layer;
use crate::layer::port::{Port, Tenancy};
use crate::locks::lock;
use crate::memory::Memory;
use crate::memory::service;
use crate::profile::Profiler;
use crate::profile::handlers::{Batch, Before};
use crate::team::exchange::Exchange;
use amlink_nic::{Inbound, Inlet, Lane};
use amlink_offload::Step;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A ring's share of one step ends after this many of its bytes, or one long record.
const SHARE_BYTES: u64 = 16 << 10;

/// A step that consumes less than this has caught up with its senders.
const CLOSE_BYTES: u64 = 8 << 10;
/// After this many such steps, the records are a stream and not a conversation.
pub const CLOSE_STEPS: u32 = 8;
const DISTANCE: Duration = Duration::from_micros(2);

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Marks the thread as one that must not wait, until this is dropped.
pub struct InHandler(bool);

impl InHandler {
    #[inline]
    pub fn enter() -> Self {
        Self(IN_HANDLER.replace(true))
    }

    #[inline]
    pub fn now() -> bool {
        IN_HANDLER.get()
    }
}

impl Drop for InHandler {
    #[inline]
    fn drop(&mut self) {
        IN_HANDLER.with(|marked| marked.set(self.0));
    }
}

/// A reader right behind a stream takes each cache line from its writer several times, which slows both. So a
/// thread with nothing else to do lets the writer get ahead.
#[inline(never)]
pub fn keep_distance() {
    let start = Instant::now();
    while start.elapsed() < DISTANCE {
        std::hint::spin_loop();
    }
}

/// All that is under a rank's lock.
pub struct Engine {
    inbound: Inbound,
    assembly: Assembly,
    member: Arc<Member>,
    /// Absent only while the program borrows state, and sends as a handler would.
    pub outbox: Option<Box<Outbox>>,
    pub targets: Targets,
    /// The outbox's `forwarded_to`, from the co-processor's steps alone.
    pub forwarded_by_coprocessor: Option<usize>,
    /// The last record was part of a transfer, so the next may be close behind.
    expecting: bool,
    /// The steps in a row that caught up with their senders and sent nothing.
    close_steps: u32,
}

/// What records act on.
pub struct Targets {
    pub handlers: Table,
    pub states: Store,
    pub replies: Replies,
    pub memory: Memory,
    pub exchange: Exchange,
    pub layer: Option<Box<dyn Layer>>,
    pub(crate) tenancy: Tenancy,
    pub profiler: Option<Arc<Profiler>>,
    pub by_coprocessor: bool,
    /// The messages, calls and accesses to memory that have run.
    handled: u64,
}

impl Engine {
    pub fn new(inbound: Inbound, outbox: Outbox) -> Self {
        let (member, outbox) = (outbox.member.clone(), Some(Box::new(outbox)));
        Self {
            targets: Targets::new(&member),
            inbound,
            assembly: Assembly::default(),
            member,
            outbox,
            forwarded_by_coprocessor: None,
            expecting: false,
            close_steps: 0,
        }
    }

    pub fn outbox(&self) -> &Outbox {
        self.outbox.as_ref().expect("a borrow puts it back")
    }

    pub fn outbox_mut(&mut self) -> &mut Outbox {
        self.outbox.as_mut().expect("a borrow puts it back")
    }

    #[inline]
    pub fn step(&mut self) -> Step {
        let outbox = self.outbox.as_deref_mut().expect("a borrow puts it back");
        if self.member.fabric.status().has_failed() {
            self.member.transmit();
            return Step::Idle;
        }
        let mut worked = self.inbound.exchange() | outbox.flush();
        let (sent, mut consumed) = (outbox.tally.messages(), 0);
        if self.member.any_jilted() {
            worked = true;
            for (caller, ticket) in self.member.take_jilted() {
                // It can fail only by ending the job.
                let _ = outbox.send(caller, Tag::new(Kind::Reply, DROPPED, ticket), Payload::default());
            }
        }
        if outbox.foreigners.is_some() {
            worked |= self.targets.serve_foreigners(outbox);
        }
        for (index, inlet) in self.inbound.inlets().iter_mut().enumerate() {
            let start = inlet.position();
            if inlet.peek().is_some() {
                let _marked = InHandler::enter();
                let drain = || self.targets.drain(inlet, outbox, &mut self.assembly, index);
                match catch_unwind(AssertUnwindSafe(drain)) {
                    Ok(expecting) => self.expecting = expecting,
                    Err(panic) => {
                        self.member.fail_by_panic(" in a handler", &*panic);
                        return Step::Worked;
                    }
                }
            }
            if inlet.position() != start {
                consumed += inlet.position().wrapping_sub(start);
                inlet.return_credit();
            }
        }
        let (one_way, unsent) = (outbox.tally.messages() == sent, !outbox.is_empty());
        let collective = !self.targets.is_idle() && self.advance();
        worked |= collective | self.inbound.answer();
        if consumed > 0 {
            let close = consumed < CLOSE_BYTES && !self.expecting && one_way && !collective;
            (worked, self.close_steps) = (true, if close { self.close_steps.saturating_add(1) } else { 0 });
        } else if self.close_steps >= CLOSE_STEPS {
            self.close_steps = 0;
        }
        let has_backlog = unsent || !self.targets.is_idle();
        self.member.show_backlog(has_backlog);
        match (worked, self.expecting || has_backlog) {
            (true, _) => Step::Worked,
            (false, true) => Step::Expecting,
            (false, false) => Step::Idle,
        }
    }

    /// The part of the step that serves sockets, for a holder of the lock who wants no handler to run.
    pub fn serve_sockets(&mut self) {
        self.inbound.exchange();
    }

    /// Ends the rank's connections.
    pub fn close(&mut self) {
        self.inbound.close();
        self.port().outbox.foreigners.take().iter_mut().for_each(|foreigners| foreigners.close());
    }

    /// The part of the step that takes collectives and the layer forward. True if it did work.
    pub fn advance(&mut self) -> bool {
        let (outbox, _marked) =
            (self.outbox.as_deref_mut().expect("a borrow puts it back"), InHandler::enter());
        match catch_unwind(AssertUnwindSafe(|| self.targets.advance(outbox))) {
            Ok(Ok(worked)) => return worked,
            Ok(Err(error)) => self.member.fail_with(&error),
            Err(panic) => self.member.fail_by_panic(" in a reduction", &*panic),
        };
        true
    }

    /// Whether the last step that consumed anything ran only a few one-way records.
    #[inline]
    pub fn has_caught_up(&self) -> bool {
        self.close_steps > 0 && self.outbox().is_empty() && self.targets.is_idle()
    }

    /// Whether the last steps have run right behind a stream of one-way records.
    #[inline]
    pub fn is_close_behind(&self) -> bool {
        self.close_steps >= CLOSE_STEPS
    }

    /// The wrapping sums of the bytes that handlers have sent and that this rank has consumed, unless it has
    /// something left to send or run.
    pub fn positions_if_idle(&mut self) -> Option<[u64; 2]> {
        let drained = self.inbound.inlets().iter_mut().all(|inlet| {
            let empty = inlet.peek().is_none();
            inlet.return_credit();
            empty
        });
        let idle = drained && self.outbox().is_empty() && !self.member.any_jilted() && self.targets.is_idle();
        idle.then(|| {
            let [sent, consumed] = self.member.network.as_ref().map_or([0; 2], |network| network.positions());
            [self.outbox().position().wrapping_add(sent), self.inbound.position().wrapping_add(consumed)]
        })
    }
}

impl Targets {
    pub fn new(member: &Member) -> Self {
        let (handlers, states, replies, loans) = Default::default();
        let memory = Memory { segments: crate::memory::Table::new(member), loans };
        Self {
            handlers,
            states,
            replies,
            memory,
            exchange: Exchange::new(member.ranks),
            layer: None,
            tenancy: Tenancy::default(),
            profiler: None,
            by_coprocessor: false,
            handled: 0,
        }
    }

    /// The program's messages that have run here, with the layer's. Replies and the library's own records do not count.
    #[inline]
    pub fn handled(&self) -> u64 {
        self.handled + self.tenancy.handled
    }

    /// Whether nothing here can go on without a record.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.exchange.is_idle() && !self.tenancy.is_busy
    }

    #[inline]
    fn advance(&mut self, outbox: &mut Outbox) -> crate::Result<bool> {
        let moved = self.exchange.advance(outbox)?;
        let Some(layer) = self.layer.as_mut().filter(|_| self.tenancy.is_busy) else { return Ok(moved) };
        Ok(layer.advance(&mut Port::new(outbox, &mut self.tenancy, &mut self.exchange))? | moved)
    }

    /// Runs one ring's share. True if it ended on a piece of a transfer.
    #[inline]
    fn drain(
        &mut self,
        inlet: &mut Inlet,
        outbox: &mut Outbox,
        assembly: &mut Assembly,
        index: usize,
    ) -> bool {
        let (start, sender, always) = (inlet.position(), inlet.sender(), inlet.lane() == Lane::Handlers);
        while (always || !outbox.is_congested()) && inlet.position().wrapping_sub(start) < SHARE_BYTES {
            let Some(tag) = inlet.peek().map(Tag) else { break };
            let (long, taken) = (inlet.is_long(), inlet.taken()[0]);
            let before = self.profiler.as_deref().map(|profiler| Before::of(profiler, inlet));
            match tag.kind() {
                Kind::Send => {
                    let cx = &mut Context::new(outbox, &mut self.memory, sender, None);
                    self.handlers.run_all(tag.target(), &mut self.states, inlet, cx);
                    self.handled += inlet.taken()[0] - taken;
                }
                Kind::Service if !long => {
                    service::run_all(tag, inlet, &self.memory, &mut self.states, outbox);
                    self.handled += (inlet.taken()[0] - taken) * u64::from(service::is_access(tag));
                }
                Kind::Reply if tag.target() == WORD && !long => {
                    inlet.take_run(
                        #[inline(always)]
                        |payload| {
                            self.replies.accept_word(payload);
                            true
                        },
                    );
                }
                Kind::Layer if !long => {
                    self.tell_layer(outbox, |layer, port| layer.accept_run(tag.label(), inlet, port));
                }
                Kind::Stamp => self.note_stamp(inlet),
                Kind::Piece => inlet.take(|piece| {
                    if let Err(error) =
                        assembly.add(index, piece, |tag, whole| self.run(tag, whole, sender, outbox))
                    {
                        outbox.member.fail_with(&error);
                    }
                }),
                _ => inlet.take(|payload| self.run(tag, payload, sender, outbox)),
            }
            if let Some(before) = before {
                self.note_batch(before, tag, inlet);
            }
            if long || outbox.member.fabric.status().has_failed() {
                return long;
            }
        }
        false
    }

    #[cold]
    fn note_stamp(&self, inlet: &mut Inlet) {
        let mut sent = None;
        inlet.take(|payload| sent = Some(super::record::split_words::<1>(payload).0[0]));
        self.profiler.iter().for_each(|profiler| *lock(&profiler.handlers).stamp(inlet) = sent);
    }

    #[cold]
    fn note_batch(&self, Before { start, taken, delay_ns }: Before, tag: Tag, inlet: &Inlet) {
        let (time, taken) = (start.elapsed(), [0, 1].map(|which| inlet.taken()[which] - taken[which]));
        let batch =
            Batch { tag, sender: inlet.sender(), taken, time, delay_ns, by_coprocessor: self.by_coprocessor };
        lock(&self.profiler.as_ref().expect("it began the batch").handlers).note(batch);
    }

    #[inline(always)]
    fn tell_layer(
        &mut self,
        outbox: &mut Outbox,
        tell: impl FnOnce(&mut dyn Layer, &mut Port<'_>) -> crate::Result<()>,
    ) {
        let layer = self.layer.as_deref_mut().expect("all ranks install it before any sends");
        if let Err(error) = tell(layer, &mut Port::new(outbox, &mut self.tenancy, &mut self.exchange)) {
            outbox.member.fail_with(&error);
        }
    }

    #[inline]
    pub fn run(&mut self, tag: Tag, payload: &[u8], sender: usize, outbox: &mut Outbox) {
        match tag.kind() {
            kind @ (Kind::Send | Kind::Call) => {
                let cx = &mut Context::new(
                    outbox,
                    &mut self.memory,
                    sender,
                    (kind == Kind::Call).then(|| tag.token()),
                );
                self.handlers.run_one(tag.target(), &mut self.states, payload, cx);
                self.handled += 1;
            }
            Kind::Reply => self.replies.accept(tag, payload),
            Kind::Service => {
                service::run_one(tag, payload, sender, &self.memory, &mut self.states, outbox);
                self.handled += u64::from(service::is_access(tag));
            }
            Kind::Collective => {
                if let Err(error) = self.exchange.accept(tag, payload, sender, outbox) {
                    outbox.member.fail_with(&error);
                }
            }
            Kind::Layer => {
                self.tell_layer(outbox, |layer, port| layer.accept(tag.label(), sender, payload, port))
            }
            Kind::Piece | Kind::Stamp => {
                unreachable!("these come only from an inlet, and are never cut into pieces")
            }
        }
    }
}
