//! Which message goes to which receive: the earliest that fits, either way round.

use amlink_engine::buffer::Loan;
use amlink_profile::match_queue::{MatchQueue, Number};

use crate::status::{ANY_SOURCE, ANY_TAG, Status};

/// The longest message that is kept with no allocation.
const SHORT_WORDS: usize = 3;

/// What a message is matched by. That of a receive can hold wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub context: u64,
    /// The sender's rank in its communicator.
    pub source: i32,
    pub tag: i32,
}

impl Envelope {
    #[inline(always)]
    pub fn new(context: u64, source: i32, tag: i32) -> Self {
        Self { context, source, tag }
    }

    /// Bit 0 is set if it takes any source, and bit 1 if any tag.
    #[inline(always)]
    fn wildcards(self) -> usize {
        usize::from(self.source == ANY_SOURCE) | usize::from(self.tag == ANY_TAG) << 1
    }

    #[inline(always)]
    fn with_wildcards(self, wildcards: usize) -> Self {
        let source = if wildcards & 1 == 0 { self.source } else { ANY_SOURCE };
        Self { source, tag: if wildcards & 2 == 0 { self.tag } else { ANY_TAG }, ..self }
    }

    #[inline(always)]
    pub fn takes(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == ANY_SOURCE)
            && (self.tag == message.tag || self.tag == ANY_TAG)
    }

    /// The status of a message of `sent` bytes, received into `room`.
    #[inline(always)]
    pub fn status(self, sent: usize, room: usize) -> Status {
        Status { source: self.source, tag: self.tag, bytes: sent.min(room), sent, cancelled: false }
    }
}

/// A message that no receive has taken yet.
pub struct UnexpectedMessage {
    pub envelope: Envelope,
    /// The sender's rank in the job.
    pub sender: usize,
    pub len: usize,
    /// The sender's request, if that waits for a match.
    pub rts: Option<usize>,
    /// The bytes of data that have come: all or none.
    kept: usize,
    short: [u64; SHORT_WORDS],
    long: Option<Box<[u8]>>,
}

impl UnexpectedMessage {
    /// Its data, if that has come.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.long.as_deref().unwrap_or_else(|| &bytemuck::cast_slice(&self.short)[..self.kept])
    }
}

#[derive(Default)]
pub struct Matcher {
    /// Each receive with its request.
    posted: MatchQueue<(Envelope, usize), Envelope, 1>,
    /// The unexpected queue, with an index for each combination of wildcards.
    unexpected: MatchQueue<UnexpectedMessage, Envelope, 4>,
}

impl Matcher {
    #[inline(always)]
    pub fn post(&mut self, pattern: Envelope, request: usize) -> Number {
        self.posted.push((pattern, request))
    }

    /// Removes a receive, unless it has been matched.
    pub fn unpost(&mut self, number: Number) -> bool {
        self.posted.place_of(number).map(|place| self.posted.remove(place)).is_some()
    }

    /// Removes the receive that takes a message, and returns its request.
    #[inline(always)]
    pub fn take_posted(&mut self, message: Envelope) -> Option<usize> {
        let keys = || [0, 1, 2, 3].map(|wildcards| message.with_wildcards(wildcards));
        let place =
            self.posted.find(|(pattern, _)| pattern.takes(message), 0, |&(pattern, _)| pattern, keys)?;
        Some(self.posted.remove(place).1)
    }

    /// The data goes in afterwards, because moving what has just been written in pieces stalls the processor.
    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, sender: usize, len: usize, rts: Option<usize>, bytes: &[u8]) {
        let (kept, short) = (bytes.len(), [0; SHORT_WORDS]);
        self.unexpected.push(UnexpectedMessage { envelope, sender, len, rts, kept, short, long: None });
        let unexpected = self.unexpected.last_mut();
        match bytes.len() <= size_of_val(&unexpected.short) {
            true => Loan::of_mut(&mut unexpected.short).copy_in(0, bytes),
            false => unexpected.long = Some(bytes.into()),
        }
    }

    #[inline(always)]
    pub fn has_none_posted(&self) -> bool {
        self.posted.first().is_none()
    }

    #[inline(always)]
    pub fn first_unexpected(&self) -> Option<&UnexpectedMessage> {
        self.unexpected.first()
    }

    #[inline(always)]
    pub fn drop_first_unexpected(&mut self) {
        drop(self.unexpected.take_first(|unexpected| unexpected.long.take()));
    }

    #[inline(always)]
    fn find_unexpected(&mut self, pattern: Envelope) -> Option<usize> {
        let wildcards = pattern.wildcards();
        let key_of = |unexpected: &UnexpectedMessage| unexpected.envelope.with_wildcards(wildcards);
        self.unexpected.find(|unexpected| key_of(unexpected) == pattern, wildcards, key_of, || [pattern])
    }

    pub fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        let place = self.find_unexpected(pattern)?;
        let unexpected = self.unexpected.get(place);
        Some(unexpected.envelope.status(unexpected.len, unexpected.len))
    }

    #[inline(always)]
    pub fn take_unexpected(&mut self, pattern: Envelope) -> Option<UnexpectedMessage> {
        self.find_unexpected(pattern).map(|place| self.unexpected.remove(place))
    }

    /// Removes an RTS, unless it has been matched, and returns the length of the data that came with it.
    pub fn remove_rts(&mut self, sender: usize, request: usize) -> Option<usize> {
        let is_it =
            |unexpected: &UnexpectedMessage| unexpected.sender == sender && unexpected.rts == Some(request);
        self.unexpected.scan(is_it).map(|place| self.unexpected.remove(place).kept)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default()
        })]

        #[test]
        fn matching_agrees_with_a_search_of_plain_lists(
            events in proptest::collection::vec((any::<bool>(), 0..3u64, 0..4i32, 0..40i32, 0..12usize), 0..3000),
        ) {
            let (mut matcher, mut posted, mut unexpected) = (Matcher::default(), Vec::new(), Vec::new());
            for (id, (is_message, context, source, tag, wildcards)) in events.into_iter().enumerate() {
                let exact = Envelope::new(context, source, tag);
                if is_message {
                    let place = posted.iter().position(|(pattern, _): &(Envelope, _)| pattern.takes(exact));
                    prop_assert_eq!(matcher.take_posted(exact), place.map(|place| posted.remove(place).1));
                    if place.is_none() {
                        matcher.push(exact, id, 0, None, &[]);
                        unexpected.push((exact, id));
                    }
                    continue;
                }
                let pattern = exact.with_wildcards(wildcards.saturating_sub(8));
                let place = unexpected.iter().position(|&(message, _)| pattern.takes(message));
                let taken = matcher.take_unexpected(pattern).map(|unexpected| unexpected.sender);
                prop_assert_eq!(taken, place.map(|place| unexpected.remove(place).1));
                if place.is_none() {
                    matcher.post(pattern, id);
                    posted.push((pattern, id));
                }
            }
        }
    }
}
