//! The system calls by which one rank reads and writes its view.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::view::View;
use crate::{Error, ErrorClass, Result};

/// The most that one system call moves.
const PIECE_BYTES: usize = 1 << 20;

/// An open file.
pub struct Disk {
    pub file: std::fs::File,
    pub path: PathBuf,
}

pub fn refused(action: &str, path: &Path, error: &io::Error) -> Error {
    let class = match error.kind() {
        ErrorKind::NotFound => ErrorClass::NoSuchFile,
        ErrorKind::PermissionDenied => ErrorClass::Access,
        ErrorKind::AlreadyExists => ErrorClass::FileExists,
        ErrorKind::StorageFull => ErrorClass::NoSpace,
        ErrorKind::QuotaExceeded => ErrorClass::Quota,
        ErrorKind::ReadOnlyFilesystem => ErrorClass::ReadOnly,
        ErrorKind::ExecutableFileBusy | ErrorKind::ResourceBusy => ErrorClass::FileInUse,
        ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::InvalidFilename => {
            ErrorClass::BadFile
        }
        _ => ErrorClass::Io,
    };
    class.because(format_args!("cannot {action} {}: {error}", path.display()))
}

impl Disk {
    pub fn explain<T>(&self, action: &str, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| refused(action, &self.path, &error))
    }

    /// Writes a range of the stream. `pack` fills a piece with the bytes that follow so many others.
    pub fn write(
        &self,
        view: &View,
        start: u64,
        len: usize,
        mut pack: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut piece = Vec::new();
        for done in (0..len).step_by(PIECE_BYTES) {
            piece.resize(PIECE_BYTES.min(len - done), 0);
            pack(done, &mut piece)?;
            let (mut rest, mut outcome) = (&piece[..], Ok(()));
            view.runs(start + done as u64, piece.len(), |at, len| {
                let run = rest.split_off(..len).expect("the runs add up");
                if outcome.is_ok() {
                    outcome = self.file.write_all_at(run, at);
                }
            });
            self.explain("write", outcome)?;
        }
        Ok(())
    }

    /// Fills as much of `into` as the file has from `at`.
    fn read_span(&self, at: u64, into: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        while done < into.len() {
            match self.file.read_at(&mut into[done..], at + done as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    /// Reads a range of the stream, and returns how much of it the file has. Runs that are close together are read in one call, with the
    /// holes between them. They may overlap. `unpack` takes a piece, with the number of bytes before it.
    pub fn read(
        &self,
        view: &View,
        start: u64,
        len: usize,
        mut unpack: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<usize> {
        let (mut runs, mut span, mut joined, mut done) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while done < len {
            runs.clear();
            view.runs(start + done as u64, PIECE_BYTES.min(len - done), |at, len| {
                runs.push(at..at + len as u64)
            });
            let mut rest = &runs[..];
            while let Some(&Range { start: first, mut end }) = rest.first() {
                let is_near = |run: &&Range<u64>| run.start >= first && run.end - first <= PIECE_BYTES as u64;
                let near = rest.iter().take_while(is_near).inspect(|run| end = end.max(run.end)).count();
                span.resize((end - first) as usize, 0);
                let found = self.explain("read", self.read_span(first, &mut span))?;
                let near = rest.split_off(..near).expect("they were counted");
                let first_short = near.iter().position(|run| run.end - first > found as u64);
                let bytes = |run: &Range<u64>| {
                    &span[found.min((run.start - first) as usize)..found.min((run.end - first) as usize)]
                };
                let piece = match &near[..first_short.map_or(near.len(), |place| place + 1)] {
                    [run] => bytes(run),
                    runs => {
                        joined.clear();
                        runs.iter().for_each(|run| joined.extend_from_slice(bytes(run)));
                        &joined
                    }
                };
                unpack(done, piece)?;
                done += piece.len();
                if first_short.is_some() {
                    return Ok(done);
                }
            }
        }
        Ok(done)
    }
}
