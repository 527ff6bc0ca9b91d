//! Collective writes in two phases (del Rosario, Bordawekar and Choudhary, 1993).
//!
//! In each round every rank looks after one stripe of the file. It gets the runs that the others have there, and writes
//! those that touch as one. It never reads, so holes stay as they are, whoever else writes them.

use std::os::unix::fs::FileExt;

use amlink_am::Min;

use super::File;
use super::disk::Disk;
use super::view::View;
use crate::Result;
use crate::data::Data;

/// What a rank sends in one round, unless a hint says otherwise or its stripes would be out of bounds.
pub const ROUND_BYTES: usize = 2 << 20;
const MAX_STRIPE_BYTES: usize = 64 << 20;
const MIN_STRIPE_BYTES: usize = 64 << 10;

/// One rank's stripe, and which of its bytes have been given.
pub struct Stripe {
    bytes: Vec<u8>,
    given: Vec<u8>,
}

impl Stripe {
    /// Takes runs, each its offset and length in 32 bits and then its bytes, and writes them at `place`.
    pub fn write(&mut self, mut runs: &[u8], disk: &Disk, place: u64) -> Result<()> {
        let (file, mut low, mut high) = (&disk.file, self.bytes.len(), 0);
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
        disk.explain("write", outcome)
    }
}

/// How one collective write goes.
pub struct Rounds {
    /// The first byte of the file that any rank writes.
    first: u64,
    stripe_bytes: usize,
}

impl Rounds {
    /// Collective, for bytes of the stream that have been checked. There are no rounds unless the ranks' ranges of the file overlap.
    pub fn plan(file: &File<'_>, view: &View, start: u64, len: usize) -> Result<Option<Self>> {
        let team = &file.communicator.team;
        let [low, high] = len
            .checked_sub(1)
            .map_or([0; 2], |last| [view.place(start), view.place(start + last as u64) + 1]);
        let (round_bytes, mut all) =
            (if file.is_atomic() { 0 } else { file.round_bytes.get() }, vec![[0; 3]; team.ranks()]);
        team.allgather(&[[low, high, round_bytes as u64]], &mut all)?;
        let round_bytes = all.iter().map(|&[.., bytes]| bytes as usize).min().unwrap_or(0);
        let stripe_bytes =
            (round_bytes / team.ranks()).clamp(MIN_STRIPE_BYTES, MAX_STRIPE_BYTES).next_power_of_two();
        all.retain(|[low, high, _]| low < high);
        all.sort_unstable();
        let is_interleaved = all.windows(2).any(|pair| pair[0][1] > pair[1][0]);
        Ok((is_interleaved && round_bytes > 0).then(|| Self { first: all[0][0], stripe_bytes }))
    }

    pub fn stripe(&self) -> Stripe {
        Stripe { bytes: vec![0; self.stripe_bytes], given: vec![0; self.stripe_bytes] }
    }

    /// Collective. In each round, `take` gets the runs in this rank's stripe and the place of that.
    pub fn exchange(
        &self,
        file: &File<'_>,
        view: &View,
        start: u64,
        data: &Data<'_>,
        mut take: impl FnMut(&mut Vec<u8>, u64),
    ) -> Result<()> {
        let (team, len, mut first, width) =
            (&file.communicator.team, data.bytes(), self.first, self.stripe_bytes);
        let next = |done: usize| if done < len { view.place(start + done as u64) } else { u64::MAX };
        let (mut sends, mut receives, mut outgoing, mut incoming, mut done) =
            (vec![0; team.ranks()], vec![0; team.ranks()], Vec::new(), Vec::new(), 0);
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
            take(&mut incoming, place(team.id()));
            first = team.allreduce_one(next(done), Min)?;
        }
        Ok(())
    }
}
