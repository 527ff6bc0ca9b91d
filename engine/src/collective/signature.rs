//! What ranks must agree on in a collective, packed so that every record can carry it.

use crate::progress::wait::WaitSubject;
use std::fmt;

use amlink_collective::{Algorithm, Call, Collective, Counts};

use super::operation::NAMES;

/// From the low bits up: the collective (4), the algorithm (4), the operation (4), the root (20) and the bytes (28). The top bit is [`SET_UP`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature(pub u64);

/// Marks the messages by which a team sets itself up within a call, so that no call of a mismatched program can match them.
pub const SET_UP: u64 = 1 << 63;
const SHARED: u64 = 15;
/// A length from this one up is given by this bit and its remainder.
const LONG: u64 = 128 << 20;
const _: () = assert!(amlink_nic::MAX_ENDPOINTS <= 1 << 20 && Algorithm::ALL.len() as u64 <= SHARED);

impl Signature {
    /// With no algorithm, the call goes through shared memory. Uneven lengths are then given by a checksum. Otherwise they are
    /// left out, and checked message by message.
    #[inline]
    pub fn new(call: &Call<'_>, algorithm: Option<Algorithm>, operation: u8) -> Self {
        let bytes = match call.counts {
            Counts::Each(count) if !Self::is_uneven(call.collective) => {
                let bytes = (count * call.element_bytes) as u64;
                if bytes < LONG { bytes } else { LONG | (bytes % (LONG - 1)) }
            }
            _ if algorithm.is_some() => 0,
            counts => (1..=call.ranks).fold(0, |sum, rank| {
                (sum * 1_000_003 + (counts.offset(rank) * call.element_bytes) as u64 % (LONG - 1))
                    % (LONG - 1)
            }),
        };
        let algorithm = algorithm.map_or(SHARED, |algorithm| algorithm as u64);
        Self(
            call.collective as u64
                | algorithm << 4
                | u64::from(operation) << 8
                | (call.root as u64) << 12
                | bytes << 32,
        )
    }

    /// The signature as the subject of a wait, for reports of deadlocks.
    pub fn subject(self) -> Option<WaitSubject> {
        Some((self.0, |word, f| fmt::Display::fmt(&Self(word), f)))
    }

    fn is_uneven(collective: Collective) -> bool {
        use Collective::*;
        matches!(collective, Scatterv | Gatherv | Allgatherv | Alltoallv | ReduceScatter)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [collective, algorithm, operation] = [0, 4, 8].map(|shift| (self.0 >> shift & 15) as usize);
        let (collective, bytes) = (Collective::ALL[collective], (self.0 & !SET_UP) >> 32);
        f.write_str(collective.name())?;
        if collective != Collective::Barrier && !Self::is_uneven(collective) {
            match bytes {
                bytes @ ..LONG => write!(f, " of {bytes} bytes")?,
                long => {
                    write!(f, " of 128 MiB or more ({} bytes over a multiple of {})", long - LONG, LONG - 1)?
                }
            }
            f.write_str(if collective.has_blocks() { " a rank" } else { "" })?;
        } else if collective != Collective::Barrier && algorithm as u64 == SHARED {
            write!(f, " of lengths whose checksum is {bytes}")?;
        }
        if collective.has_root() {
            write!(f, " with root {}", self.0 >> 12 & ((1 << 20) - 1))?;
        }
        if operation > 0 {
            write!(f, " by {}", NAMES[operation])?;
        }
        write!(f, " [{}]", Algorithm::ALL.get(algorithm).map_or("shared", |algorithm| algorithm.name()))
    }
}
