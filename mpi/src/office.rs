//! A rank's post office: its sends and receives under way, as the progress step sees them.
//!
//! A short message that its sender has credit for travels at once, and is kept if no receive takes it. Of any other only an
//! offer travels, and the data follows when a receive accepts it. So what a rank keeps is bounded by the credit and by
//! the requests that its peers have pending, and no message waits behind one that nobody wants yet.

pub mod awaited;
pub mod exposure;
pub mod matching;
mod receive;
mod send;
pub mod wire;

use crate::data::Held;
use crate::status::Status;
use amlink_am::Result;
use amlink_am::internal::{Layer, MAX_RANKS, Number, Port, split_words};
use exposure::{Dealings, Exposure};
use matching::{Arrival, Envelope, Matcher};
use slab::Slab;
use std::collections::{BTreeMap, VecDeque};
use wire::Part;

/// What keeping a message costs, beyond its data.
const MESSAGE_CHARGE: usize = 80;
const MAX_EAGER_BYTES: usize = 32 << 10;

/// A send or a receive.
struct Slot {
    held: Held,
    stage: Stage,
    status: Status,
    /// Nobody will collect it.
    detached: bool,
    /// Its communicator's context, if its request was freed and it still uses the program's buffer.
    orphan_of: Option<u64>,
    /// What it takes of the room for buffered sends.
    buffered: usize,
}

#[derive(Clone, Copy)]
enum Stage {
    Posted(Number),
    Landing { done: usize },
    Offered { to: usize, is_withdrawn: bool },
    Leaving { their_slot: usize, done: usize, len: usize },
    Finished,
}

#[derive(Default)]
struct Peer {
    /// Credit that we have spent there, and credit that we have yet to return.
    spent: usize,
    owed: usize,
    /// How much of that is returned at once.
    batch: usize,
    /// It is of another job, and has ended.
    is_gone: bool,
    /// The slots whose data is going there.
    leaving: VecDeque<usize>,
    dealings: Dealings,
}

/// How far starting a receive got.
pub enum Begun {
    Finished(Status, Held),
    Pending(usize),
}

#[derive(Default)]
pub struct Office {
    pub matcher: Matcher,
    awaited: awaited::Awaited,
    slots: Slab<Slot>,
    peers: Vec<Peer>,
    /// The peers that data is going to.
    served: Vec<usize>,
    /// What each peer may make this rank keep.
    credit: usize,
    /// The room that the program has given for buffered sends, and what they take.
    pub room: Option<usize>,
    pub buffered: usize,
    /// The bytes of the messages that are landing.
    landing: usize,
    packed: Vec<u8>,
    /// By the context of each window.
    pub windows: BTreeMap<u64, Exposure>,
    /// The calls so far that sent and did not wait.
    pub sends: u32,
}

/// All of a job's ranks together can make one keep 16 MiB.
fn credit(ranks: usize) -> usize {
    ((16 << 20) / ranks).min(512 << 10)
}

impl Office {
    pub fn new(ranks: usize) -> Self {
        let peers = (0..ranks).map(|_| Peer { batch: credit(ranks) / 4, ..Peer::default() }).collect();
        Self { peers, credit: credit(ranks), ..Self::default() }
    }

    #[inline(always)]
    fn open(&mut self, held: Held, stage: Stage) -> usize {
        self.slots.insert(Slot {
            held,
            stage,
            status: Status::EMPTY,
            detached: false,
            orphan_of: None,
            buffered: 0,
        })
    }

    #[inline(always)]
    fn finish(&mut self, slot: usize) {
        self.slots[slot].stage = Stage::Finished;
        if self.slots[slot].detached {
            self.buffered -= self.slots.remove(slot).buffered;
        }
    }

    /// Ends a send or receive that has finished.
    #[inline(always)]
    pub fn collect(&mut self, slot: usize) -> Option<(Status, Held)> {
        matches!(self.slots[slot].stage, Stage::Finished).then(|| {
            let Slot { status, held, .. } = self.slots.remove(slot);
            (status, held)
        })
    }

    /// Lets a send or receive end by itself.
    pub fn detach(&mut self, slot: usize) {
        if self.collect(slot).is_none() {
            self.slots[slot].detached = true;
        }
    }

    /// The same for one whose request has been freed.
    pub fn orphan(&mut self, slot: usize, context: Option<u64>) {
        self.slots[slot].orphan_of = context;
        self.detach(slot);
    }

    pub fn has_orphans(&self, context: u64) -> bool {
        self.slots.iter().any(|(_, slot)| slot.orphan_of == Some(context))
    }

    /// Cancels a send or receive, if it has not been matched. It must still be collected.
    pub fn cancel(&mut self, slot: usize, port: &mut Port<'_>) -> Result<()> {
        match self.slots[slot].stage {
            Stage::Posted(number) => {
                self.matcher.unpost(number);
                self.cancelled(slot);
            }
            Stage::Offered { to, .. } if self.peers[to].is_gone => self.cancelled(slot),
            Stage::Offered { to, is_withdrawn: false } => {
                self.slots[slot].stage = Stage::Offered { to, is_withdrawn: true };
                port.signal(to, Part::Withdraw.label(0), &[slot as u64])?;
            }
            _ => {}
        }
        Ok(())
    }

    fn cancelled(&mut self, slot: usize) {
        self.slots[slot].status.cancelled = true;
        self.finish(slot);
    }

    #[inline(never)]
    fn accept_other(&mut self, label: u64, sender: usize, payload: &[u8], port: &mut Port<'_>) -> Result<()> {
        let ((part, tag), ([first], rest)) = (Part::of(label), split_words(payload));
        if matches!(part, Part::Offer | Part::Access) {
            port.count_message();
        }
        match part {
            Part::Eager => unreachable!("the caller takes those"),
            Part::Offer => {
                let ([len, theirs], _) = split_words(rest);
                let (envelope, len, theirs) =
                    (Envelope { origin: first, tag }, len as usize, theirs as usize);
                match self.seat_awaited(envelope, port)?.or_else(|| self.matcher.take_posted(envelope)) {
                    Some(slot) => return self.accept_offer(slot, envelope, len, (sender, theirs), port),
                    None => self.matcher.keep_offer(envelope, sender, len, theirs),
                }
            }
            Part::Accept => {
                let ([theirs, len], _) = split_words(rest);
                self.depart(first as usize, (sender, theirs as usize), len as usize, port);
            }
            Part::Piece => return self.land(first as usize, rest, port),
            Part::Credit => self.peers[sender].spent -= first as usize,
            Part::Withdraw if self.matcher.withdraw(sender, first as usize) => {
                return port.signal(sender, Part::Withdrawn.label(0), &[first]);
            }
            Part::Withdraw => {}
            Part::Withdrawn => self.cancelled(first as usize),
            _ => return self.accept_for_window((part, tag), sender, first, rest, port),
        }
        Ok(())
    }
}

impl Layer for Office {
    #[inline(always)]
    fn accept(&mut self, label: u64, sender: usize, payload: &[u8], port: &mut Port<'_>) -> Result<()> {
        if label >> 32 != Part::Eager as u64 {
            return self.accept_other(label, sender, payload, port);
        }
        port.count_message();
        let ([origin], bytes) = split_words(payload);
        let (envelope, len) = (Envelope { origin, tag: label as i32 }, bytes.len());
        if self.deliver_to_awaited(envelope, bytes, port)? {
            return self.refund(sender, len, port);
        }
        let Some(slot) = self.matcher.take_posted(envelope) else {
            self.matcher.keep(envelope, sender, bytes);
            return Ok(());
        };
        let Slot { held, status, .. } = &mut self.slots[slot];
        *status = envelope.status(len, held.shape.bytes);
        held.unpack(port, 0, &bytes[..status.bytes])?;
        self.finish(slot);
        self.refund(sender, len, port)
    }

    fn expects_data(&self) -> bool {
        self.landing > 0
    }

    fn remark(&self) -> Option<String> {
        let Arrival { sender, envelope, .. } = self.matcher.first_kept()?;
        Some(format!(", and has not received a message from rank {sender} with tag {}", envelope.tag))
    }

    fn grow(&mut self, peers: usize) {
        // Its job may be of any size, and so may its credit.
        self.peers.resize_with(peers, || Peer { batch: credit(MAX_RANKS) / 4, ..Peer::default() });
    }

    fn lose(&mut self, peer: usize) {
        self.peers[peer].is_gone = true;
        let is_withdrawn =
            |slot: &Slot| matches!(slot.stage, Stage::Offered { to, is_withdrawn: true } if to == peer);
        let slots = self.slots.iter().filter_map(|(number, slot)| is_withdrawn(slot).then_some(number));
        Vec::from_iter(slots).into_iter().for_each(|slot| self.cancelled(slot));
    }

    fn holds_for(&self, peers: &dyn Fn(usize) -> bool) -> bool {
        self.slots.iter().any(|(_, slot)| matches!(slot.stage, Stage::Offered { to, .. } if peers(to)))
    }

    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        self.serve(port)
    }
}
