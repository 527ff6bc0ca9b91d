//! Cutting data of any length into records.

use amlink_nic::{Copier, Outbound};

use crate::record::{Payload, Tag, kind};

/// Bytes that can be copied out in pieces.
#[allow(clippy::len_without_is_empty, reason = "nothing asks")]
pub trait Source {
    fn len(&self) -> usize;
    /// Fills `to` with the bytes that follow the first `skip`, which is a whole number of words.
    fn copy(&self, skip: usize, to: &mut [u8], copier: Copier);
    /// All that follows the first `skip` bytes, if that is at most three words and then one slice.
    fn tail(&self, _skip: usize) -> Option<Payload<'_>> {
        None
    }
}

impl Source for Payload<'_> {
    fn len(&self) -> usize {
        Payload::len(*self)
    }

    fn copy(&self, skip: usize, to: &mut [u8], copier: Copier) {
        let body_at = self.head.len().next_multiple_of(8);
        let (front, back) = to.split_at_mut(body_at.saturating_sub(skip).min(to.len()));
        let head = self.head.get(skip..).unwrap_or_default();
        let shared = head.len().min(front.len());
        front[..shared].copy_from_slice(&head[..shared]);
        copier.copy(back, &self.body[skip.saturating_sub(body_at)..][..back.len()]);
    }

    fn tail(&self, skip: usize) -> Option<Payload<'_>> {
        match skip.checked_sub(self.head.len().next_multiple_of(8)) {
            Some(skip) => Some(Payload::body(&self.body[skip..])),
            None => (skip == 0 && matches!(self.head.len(), 8 | 16 | 24)).then_some(*self),
        }
    }
}

/// A copy of what was left of a source when its sender could not stay.
pub struct Rest {
    skipped: usize,
    bytes: Vec<u8>,
}

impl Rest {
    pub fn of(source: &impl Source, skipped: usize) -> Self {
        let mut bytes = vec![0; source.len() - skipped];
        source.copy(skipped, &mut bytes, Copier::Cached);
        Self { skipped, bytes }
    }
}

impl Source for Rest {
    fn len(&self) -> usize {
        self.skipped + self.bytes.len()
    }

    fn copy(&self, skip: usize, to: &mut [u8], copier: Copier) {
        copier.copy(to, &self.bytes[skip - self.skipped..][..to.len()]);
    }

    fn tail(&self, skip: usize) -> Option<Payload<'_>> {
        Some(Payload::body(&self.bytes[skip - self.skipped..]))
    }
}

/// A series of records with one tag. Each has the same few words in front of its share of the data, except that
/// the last of them, an offset, advances with the data.
pub struct Fragments {
    tag: Tag,
    head: [u64; 3],
    words: usize,
    done: usize,
}

/// What an attempt to send a piece came to.
#[derive(PartialEq, Eq)]
pub enum Advance {
    Blocked,
    Partly,
    Finished,
}

impl Fragments {
    pub fn new(tag: Tag, words: &[u64]) -> Self {
        let mut head = [0; 3];
        head[..words.len()].copy_from_slice(words);
        Self { tag, head, words: words.len(), done: 0 }
    }

    /// Pieces that the receiver puts back together as one record of `len` bytes.
    pub fn of_record(tag: Tag, len: usize) -> Self {
        Self::new(Tag::new(kind::FRAGMENT, 0, 0), &[tag.0, len as u64, 0])
    }

    pub fn done(&self) -> usize {
        self.done
    }

    pub fn advance(&mut self, out: &Outbound, to: usize, source: &(impl Source + ?Sized)) -> Advance {
        let (head, left) =
            (bytemuck::cast_slice::<_, u8>(&self.head[..self.words]), source.len() - self.done);
        let sent = match source.tail(self.done) {
            Some(tail) => {
                let (mut heads, len) = ([0; 48], head.len() + tail.head.len());
                heads[..head.len()].copy_from_slice(head);
                heads[head.len()..len].copy_from_slice(tail.head);
                out.push_slice(to, self.tag.0, &heads[..len], tail.body).map(|sent| tail.head.len() + sent)
            }
            None => out.push_piece(to, self.tag.0, head, left, |piece, copier| {
                source.copy(self.done, piece, copier)
            }),
        };
        let Some(sent) = sent else { return Advance::Blocked };
        self.done += sent;
        self.head[self.words - 1] += sent as u64;
        if sent == left { Advance::Finished } else { Advance::Partly }
    }
}

#[cfg(test)]
mod tests {
    use amlink_nic::{Geometry, Node, NodeSegment};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::outbox::assembly::Assembly;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default()
        })]

        #[test]
        fn any_head_and_body_are_put_back_together_through_the_ring_or_the_pool(
            messages in vec((vec(any::<u8>(), 0..100), prop_oneof![0..200usize, 65_400..65_600usize, 0..1_300_000usize]), 1..6),
            pool_is_taken in any::<bool>(),
        ) {
            let shm = NodeSegment::create(Geometry { endpoints: 2, ring_bytes: 1024 }, Node::new(vec![0, 1], 2, [0, 1], 0)).unwrap();
            let mut port = amlink_nic::Endpoint::new(&shm, 0).queues().unwrap();
            let out = &port.outbound[0];
            while pool_is_taken && out.push_piece(1, 1, &[], 1000, |_, _| ()).is_some() {}
            let mut assembly = Assembly::default();
            for (id, (head, len)) in (0..).zip(messages) {
                let body: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
                let (tag, payload) = (Tag::new(kind::CALL, id, 7), Payload { head: &head, body: &body });
                let (mut fragments, mut whole) = (Fragments::of_record(tag, payload.len()), Vec::new());
                loop {
                    let advance = fragments.advance(out, 0, &payload);
                    let queue = port.inbound.receive_queues().last().unwrap();
                    while advance != Advance::Partly && queue.peek().is_some() {
                        queue.take(|piece| assembly.add((0, amlink_nic::Lane::Program), piece, |tag, bytes| { whole.push((tag, bytes.to_vec())); Ok(()) }).unwrap());
                    }
                    queue.return_credit();
                    if advance == Advance::Finished {
                        break;
                    }
                }
                prop_assert_eq!(whole.len(), 1);
                let (front, back) = whole[0].1.split_at(head.len().next_multiple_of(8));
                prop_assert!(whole[0].0 == tag && front.starts_with(&head) && back == body);
            }
        }
    }
}
