//! Collective writes in two phases (del Rosario, Bordawekar and Choudhary, 1993).
//!
//! In each round every rank looks after one stripe of the file. It gets the runs that the others have there, and writes
//! those that touch as one. It never reads, so holes stay as they are, whoever else writes them.

use std::io;
use std::os::unix::fs::FileExt;

use amlink_am::{Min, Team};

use super::File;
use super::view::View;
use crate::Result;
use crate::data::Data;

/// What a rank sends in one round, unless its stripes would then be shorter than the next.
const ROUND_BYTES: usize = 2 << 20;
const MIN_STRIPE_BYTES: usize = 64 << 10;

/// Collective. Whether the ranks' ranges of the file overlap, and if so where the first starts.
fn first_interleaved(team: &Team<'_>, range: [u64; 2]) -> Result<Option<u64>> {
    let mut ranges = vec![[0; 2]; team.ranks()];
    team.allgather(&[range], &mut ranges)?;
    ranges.retain(|[start, end]| start < end);
    ranges.sort_unstable();
    Ok(ranges.windows(2).any(|pair| pair[0][1] > pair[1][0]).then(|| ranges[0][0]))
}

/// One rank's stripe, and which of its bytes have been given.
struct Stripe {
    bytes: Vec<u8>,
    given: Vec<u8>,
}

impl Stripe {
    /// Takes runs, each its offset and length in 32 bits and then its bytes, and writes them at `place`.
    fn write(&mut self, mut runs: &[u8], file: &std::fs::File, place: u64) -> io::Result<()> {
        let (mut low, mut high) = (self.bytes.len(), 0);
        while let Some(head) = runs.split_off(..8) {
            let [at, len] = bytemuck::pod_read_unaligned::<[u32; 2]>(head).map(|number| number as usize);
            self.bytes[at..at + len].copy_from_slice(runs.split_off(..len).expect("its bytes follow"));
            self.given[at..at + len].fill(1);
            (low, high) = (low.min(at), high.max(at + len));
        }
        let given = &mut self.given[low.min(high)..high];
        let outcome = match given.contains(&0) {
            false => file.write_all_at(&self.bytes[low.min(high)..high], place + low as u64),
            true => given.chunk_by(u8::eq).try_for_each(|run| {
                let at = low;
                low += run.len();
                if run[0] == 1 { file.write_all_at(&self.bytes[at..low], place + at as u64) } else { Ok(()) }
            }),
        };
        given.fill(0);
        outcome
    }
}

/// Collective. Writes bytes of the stream that have been checked.
pub fn write(file: &File<'_>, view: &View, start: u64, data: &Data<'_>) -> Result<()> {
    let (team, len) = (&file.communicator.team, data.bytes());
    let next = |done: usize| if done < len { view.place(start + done as u64) } else { u64::MAX };
    let Some(mut first) =
        first_interleaved(team, [next(0), len.checked_sub(1).map_or(0, |last| next(last) + 1)])?
    else {
        return file.communicator.agree(file.write_own(view, start, data));
    };
    let (ranks, width) =
        (team.ranks(), (ROUND_BYTES / team.ranks()).next_power_of_two().max(MIN_STRIPE_BYTES));
    let mut stripe = Stripe { bytes: vec![0; width], given: vec![0; width] };
    let (mut sends, mut receives, mut outgoing, mut incoming) =
        (vec![0; ranks], vec![0; ranks], Vec::new(), Vec::new());
    let (mut done, mut outcome) = (0, Ok(()));
    while first < u64::MAX {
        let place = move |rank: usize| first - first % width as u64 + (rank * width) as u64;
        outgoing.clear();
        for (rank, sent) in sends.iter_mut().enumerate() {
            let (from, before) = (start + done as u64, outgoing.len());
            view.runs(from, view.before(from, width.min(len - done), place(rank + 1)), |at, len| {
                outgoing.extend_from_slice(bytemuck::bytes_of(&[(at - place(rank)) as u32, len as u32]));
                let end = outgoing.len();
                outgoing.resize(end + len, 0);
                data.pack(done, &mut outgoing[end..]);
                done += len;
            });
            *sent = outgoing.len() - before;
        }
        team.alltoall(&sends, &mut receives)?;
        incoming.resize(receives.iter().sum(), 0);
        team.alltoallv(&outgoing, &sends, &mut incoming, &receives)?;
        outcome = outcome.and_then(|()| stripe.write(&incoming, &file.file, place(team.id())));
        first = team.allreduce_one(next(done), Min)?;
    }
    file.communicator.agree(file.explain("write", outcome))
}
