//! The thread that keeps a rank's profile on disk, so that one is there even if the job is killed.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use amlink_nic::SMALL_STACK_BYTES;
use amlink_profile::files::{FORMAT, SourceLine, Summary, summary_path, trace_path};

use super::{MAX_EVENTS, MAX_LINES, Profiler, Streak, Way};
use crate::error::{system_error, warn};
use crate::locks::lock;
use crate::{Error, Offload, Result};

const PERIOD: Duration = Duration::from_millis(250);

/// Dropping it writes once more. Once the job runs, a profile that cannot be written costs a warning and no more.
pub struct Writer {
    running: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

fn refused(folder: &Path, error: &io::Error) -> Error {
    system_error(&format!("write a profile in {} (AMLINK_PROFILE, --profile)", folder.display()), error)
}

fn give_up(rank: usize, folder: &Path, error: &io::Error) {
    warn(format_args!("warning: rank {rank} {}; the job goes on without it", refused(folder, error)));
}

impl Profiler {
    fn write(&self, folder: &Path, offload: Offload, trace: &mut BufWriter<File>) -> io::Result<()> {
        let mut held = lock(&self.trace);
        let (events, places, count) = (std::mem::take(&mut held.events), &held.places, held.count);
        let others = (places.len() == MAX_LINES - 1).then(|| "(other lines)".into());
        let places = places.iter().map(|at| format!("{}:{}", at.file(), at.line())).chain(others);
        let line = |(place, counts): (String, &super::LineCounts)| SourceLine {
            place,
            local: counts.local.get(),
            remote: counts.remote.get(),
            waits: counts.waits.get(),
        };
        let mut lines: Vec<SourceLine> = places.zip(&self.lines).map(line).collect();
        let mut direct: Vec<_> = self.peers.iter().map(|ways| ways[Way::Direct as usize].get()).collect();
        for (line, owner, more) in self.streaks.iter().map(Streak::read).filter(|(.., more)| more[0] > 0) {
            let own = if owner == self.rank { &mut lines[line].local } else { &mut lines[line].remote };
            [own, &mut direct[owner]].into_iter().for_each(|sum| *sum = [sum[0] + more[0], sum[1] + more[1]]);
        }
        drop(held);
        let (handlers, received) = {
            let table = lock(&self.handlers);
            (table.times(), table.received.clone())
        };
        let summary = Summary {
            format: FORMAT,
            rank: self.rank,
            ranks: self.peers.len(),
            offload: offload.to_string(),
            elapsed_ns: self.now(),
            finished: self.finished.load(Relaxed),
            is_cut: count > MAX_EVENTS,
            lines,
            handlers,
            received,
            direct,
        };
        let path = summary_path(folder, self.rank);
        amlink_nic::file::write(path.with_extension("part"), serde_json::to_vec(&summary)?)?;
        fs::rename(path.with_extension("part"), path)?;
        for event in events {
            serde_json::to_writer(&mut *trace, &event)?;
            trace.write_all(b"\n")?;
        }
        trace.flush()
    }
}

impl Writer {
    /// Returns once the first files are there. A folder that cannot be used is an error, unless it is merely full.
    pub fn start(profiler: Arc<Profiler>, folder: &Path, offload: Offload) -> Result<Option<Self>> {
        let mut trace =
            match fs::create_dir_all(folder).and_then(|()| File::create(trace_path(folder, profiler.rank))) {
                Ok(file) => BufWriter::new(file),
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    give_up(profiler.rank, folder, &error);
                    return Ok(None);
                }
                Err(error) => return Err(refused(folder, &error)),
            };
        let (own, (running, over), (starting, started)) = (folder.to_owned(), channel(), channel::<()>());
        let keep_writing = move || {
            let (mut outcome, mut is_running) = (profiler.write(&own, offload, &mut trace), true);
            drop(starting);
            while outcome.is_ok() && is_running {
                is_running = over.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout);
                outcome = profiler.write(&own, offload, &mut trace);
            }
            let closed = outcome.and_then(|()| amlink_nic::file::close(trace.into_parts().0));
            closed.unwrap_or_else(|error| give_up(profiler.rank, &own, &error));
        };
        let thread = amlink_nic::spawn("amlink-profile".into(), SMALL_STACK_BYTES, keep_writing);
        let thread = thread.map_err(|error| refused(folder, &error))?;
        started.recv().expect_err("nothing is sent on it");
        Ok(Some(Self { running: Some(running), thread: Some(thread) }))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.running = None;
        self.thread.take().map(JoinHandle::join);
    }
}
