//! The thread that keeps a rank's profile on disk, so that one is there even if the job is killed.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use amlink_nic::{SMALL_STACK_BYTES, host_clock_ns};
use amlink_profile::files::{FORMAT, Run, Summary, summary_path, trace_path};

use super::{Profiler, Records};
use crate::error::{system_error, warn};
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
        let (intervals, summary) = {
            let Records { timeline, handlers, run, finished } = &mut *self.records();
            let (now, teams) = (host_clock_ns(), timeline.teams.clone());
            let (regions, overhead_ns) =
                (timeline.regions([now, self.waited_ns()]), timeline.overhead_ns as u64);
            let summary = Summary {
                format: FORMAT,
                rank: self.rank,
                ranks: self.ranks,
                offload: offload.to_string(),
                elapsed_ns: now - self.origin,
                finished: *finished,
                handlers: handlers.times(),
                received: handlers.received.clone(),
                run: Run { regions, teams, overhead_ns, ..run.clone() },
                ..Summary::default()
            };
            (std::mem::take(&mut timeline.intervals), summary)
        };
        let (lines, direct) = self.lines.summary();
        let summary = Summary { lines, direct, ..summary };
        let path = summary_path(folder, self.rank);
        amlink_nic::file::write(path.with_extension("part"), serde_json::to_vec(&summary)?)?;
        fs::rename(path.with_extension("part"), path)?;
        for interval in intervals {
            serde_json::to_writer(&mut *trace, &interval)?;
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
