//! What a rank needs from whatever started its job.

mod all_gather;
mod pmi1;
mod pmix;

use crate::{Error, KeepWaiting, Order};

pub use all_gather::{CallersAllGather, garbled};
pub(crate) use pmi1::Pmi1;
pub use pmix::PMIX_LIBRARY_VARIABLE;
pub(crate) use pmix::Pmix;

/// Why a job that another launcher started, or none, cannot spawn.
pub const CANNOT_SPAWN: &str =
    "only `amlink run`, or amlink's `mpiexec`, can spawn processes; start the program with that";

/// What the launcher is told of a failure.
#[derive(Clone, Copy, Debug)]
pub struct Abort<'a> {
    /// The rank at fault.
    pub culprit: usize,
    /// The job's exit status.
    pub status: u8,
    /// It follows "rank N".
    pub cause: &'a str,
    /// All that is known is that the culprit is out of reach, so what the launcher learns from it counts for more.
    pub is_second_hand: bool,
    /// Another process on this host has reported this failure already.
    pub is_repeat: bool,
}

/// One rank's connection to its launcher: a key-value store for the job, and control over its processes.
pub trait ProcessManager {
    /// This process's rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Publishes a value. A rank uses each key once. A key is one word of at most 40 bytes.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;

    /// Collective. Makes all that was put before it readable.
    fn fence(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), Error>;

    /// What `rank` put under `key` before a fence.
    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, Error>;

    /// Collective. Returns the bytes of each rank of this one's `group`, in that order. The groups must not overlap. Any other rank's
    /// bytes can be read afterwards, under the same key.
    ///
    /// Each get may be a round trip to the launcher. So a group's first rank packs all parts together, and leaves out the start of
    /// each as far as it is the same as the part before.
    fn all_gather(
        &mut self,
        key: &str,
        mine: &[u8],
        group: &[usize],
        keep_waiting: KeepWaiting<'_>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (packed_key, mut last) = (format!("{key}-all"), Vec::new());
        self.put(key, mine)?;
        self.fence(keep_waiting)?;
        if self.rank() == group[0] {
            let mut packed = Vec::new();
            for &rank in group {
                let part = self.get(rank, key)?;
                let common = part.iter().zip(&last).take_while(|(ours, theirs)| ours == theirs).count();
                packed.push((common, part[common..].to_vec()));
                last = part;
            }
            self.put(&packed_key, &postcard::to_allocvec(&packed).expect("plain data can be encoded"))?;
        }
        self.fence(keep_waiting)?;
        let packed = postcard::from_bytes::<Vec<(usize, Vec<u8>)>>(&self.get(group[0], &packed_key)?);
        let unpack = |(common, rest): (usize, Vec<u8>)| {
            last.truncate(common);
            last.extend(rest);
            last.clone()
        };
        Ok(packed
            .ok()
            .filter(|packed| packed.len() == group.len())
            .ok_or_else(garbled)?
            .into_iter()
            .map(unpack)
            .collect())
    }

    /// The ranks that the launcher started on this host, in order, if it says. They may still be in different containers, and
    /// so unable to share memory.
    fn local_ranks(&mut self) -> Option<Vec<usize>> {
        None
    }

    /// The place of this rank's program among those of the job, if the launcher says.
    fn program_number(&mut self) -> Option<usize> {
        None
    }

    /// How many processes the job can usefully have, those that it spawns included, if the launcher says.
    fn universe_size(&mut self) -> Option<usize> {
        None
    }

    /// Reports a failure, and asks the launcher to end the job. It may return.
    fn abort(&mut self, _abort: Abort<'_>) {}

    /// Has the launcher start another job. It returns once the processes exist.
    fn spawn(&mut self, _order: &Order) -> Result<(), Error> {
        Err(Error::Protocol(CANNOT_SPAWN.into()))
    }

    /// The first time in a spawned process: its order's `parent`, and the number of its program there.
    fn take_parent(&mut self) -> Result<Option<(String, usize)>, Error> {
        Ok(None)
    }

    /// Says that this spawned job and its parent are no longer connected, so that either may outlive the other's failure.
    fn disconnect_from_parent(&mut self) {}

    /// Whether another job may begin after [`Self::finalize`].
    fn can_resume(&self) -> bool {
        false
    }

    /// Says whether this process is in a job. A launcher that can be told so does not end the other ranks when a process
    /// fails outside one.
    fn set_in_job(&mut self, _in_job: bool) -> Result<(), Error> {
        Ok(())
    }

    /// Says that this process has ended its last job in good order.
    fn finalize(&mut self) {}
}

/// Prints a failure under a launcher that would not, and waits up to a second for the launcher to read it.
///
/// Hydra drops what is still in a rank's pipe when an abort arrives. What it has read, it passes on ahead of the abort.
fn print_failure(Abort { culprit, cause, is_repeat, .. }: Abort<'_>) {
    use std::io::Write;
    let (mut errors, start) = (std::io::stderr(), std::time::Instant::now());
    if is_repeat || errors.write_all(format!("amlink: rank {culprit} {cause}\n").as_bytes()).is_err() {
        return;
    }
    let is_pipe =
        rustix::fs::fstat(&errors).is_ok_and(|it| rustix::fs::FileType::from_raw_mode(it.st_mode).is_fifo());
    while is_pipe
        && rustix::io::ioctl_fionread(&errors).is_ok_and(|bytes| bytes > 0)
        && start.elapsed().as_secs() == 0
    {
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}
