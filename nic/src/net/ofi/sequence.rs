//! Putting one peer's datagrams in order.
//!
//! A datagram that is about to be read stays in its slot. Any other is copied out, so that the provider is never left without slots.

use std::collections::{BTreeMap, VecDeque};

use super::endpoint::{Datagram, FabricEndpoint};

enum Piece {
    InSlot(Datagram),
    Copied(Vec<u8>),
}

/// Its numbers go on from one stream to the next.
#[derive(Default)]
pub struct Sequence {
    expected: u32,
    early: BTreeMap<u32, Vec<u8>>,
    /// Each with the offset of its first byte that has not been read.
    ready: VecDeque<(Piece, usize)>,
}

fn copy_out(datagram: Datagram, skip: usize, endpoint: &mut FabricEndpoint) -> Vec<u8> {
    let bytes = endpoint.bytes(&datagram)[skip..].into();
    endpoint.release(datagram);
    bytes
}

impl Sequence {
    /// Takes a datagram whose data starts after `skip` bytes.
    pub fn accept(&mut self, number: u32, datagram: Datagram, skip: usize, endpoint: &mut FabricEndpoint) {
        if number != self.expected {
            return drop(self.early.insert(number, copy_out(datagram, skip, endpoint)));
        }
        self.ready.push_back((Piece::InSlot(datagram), skip));
        self.expected = self.expected.wrapping_add(1);
        while let Some(bytes) = self.early.remove(&self.expected) {
            self.ready.push_back((Piece::Copied(bytes), 0));
            self.expected = self.expected.wrapping_add(1);
        }
    }

    /// For data that will not be read soon.
    pub fn leave_slots(&mut self, endpoint: &mut FabricEndpoint) {
        for (piece, at) in &mut self.ready {
            *piece = match std::mem::replace(piece, Piece::Copied(Vec::new())) {
                Piece::InSlot(datagram) => Piece::Copied(copy_out(datagram, std::mem::take(at), endpoint)),
                copied => copied,
            };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// Fills as much of `room` as it can, and returns how much that was.
    pub fn read(&mut self, room: &mut [u8], endpoint: &mut FabricEndpoint) -> usize {
        let mut done = 0;
        while let Some((piece, at)) = self.ready.front_mut() {
            let bytes = match piece {
                Piece::InSlot(datagram) => &endpoint.bytes(datagram)[*at..],
                Piece::Copied(bytes) => &bytes[*at..],
            };
            let len = bytes.len().min(room.len() - done);
            room[done..][..len].copy_from_slice(&bytes[..len]);
            (done, *at) = (done + len, *at + len);
            if len < bytes.len() {
                break;
            } else if let Some((Piece::InSlot(datagram), _)) = self.ready.pop_front() {
                endpoint.release(datagram);
            }
        }
        done
    }
}
