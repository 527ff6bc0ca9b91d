//! Reads and writes: where they start, and those that a rank makes by itself.

use std::io;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::view::View;
use super::{File, Pointer, gather};
use crate::data::Data;
use crate::{ErrorClass, Lock, Result, Status, Sum};

/// The most that one system call moves.
const PIECE_BYTES: usize = 1 << 20;

impl File<'_> {
    /// Moves a pointer past `len` bytes of the stream, and returns where those start.
    fn claim(&self, view: &View, pointer: Pointer, is_collective: bool, len: Result<usize>) -> Result<u64> {
        let size = view.element.size();
        let ragged = |len| {
            ErrorClass::Type
                .because(format_args!("{len} bytes are not whole elements of the view, of {size}"))
        };
        let len = len.and_then(|len| if len.is_multiple_of(size) { Ok(len) } else { Err(ragged(len)) });
        let len = if is_collective { self.communicator.agree(len) } else { len }?;
        let elements = (len / size) as u64;
        let offset = match pointer {
            Pointer::Shared if is_collective => {
                let (team, mut sum) = (&self.communicator.team, [elements]);
                team.scan(&mut sum, Sum)?;
                let mut first =
                    [if team.id() + 1 == team.ranks() { self.advance_shared(sum[0])? } else { 0 }];
                team.broadcast(team.ranks() - 1, &mut first)?;
                first[0].saturating_add(sum[0] - elements)
            }
            Pointer::Shared => self.advance_shared(elements)?,
            Pointer::Individual => self.pointer.replace(self.pointer.get().saturating_add(elements)),
            Pointer::At(offset) => offset,
        };
        Ok(offset.saturating_mul(size as u64))
    }

    /// Runs an access, alone if the file is in atomic mode.
    fn exclusively<T>(&self, access: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_atomic() { self.locked(Lock::Exclusive, access) } else { access() }
    }

    pub(super) fn write_own(&self, view: &View, start: u64, data: &Data<'_>) -> Result<()> {
        let mut piece = Vec::new();
        for done in (0..data.bytes()).step_by(PIECE_BYTES) {
            piece.resize(PIECE_BYTES.min(data.bytes() - done), 0);
            data.pack(done, &mut piece);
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

    /// Reads runs that are close together, with the holes between them, in one call. They may overlap.
    fn read_own(&self, view: &View, start: u64, data: &mut Data<'_>) -> Result<usize> {
        let (mut runs, mut span, mut done) = (Vec::new(), Vec::new(), 0);
        while done < data.bytes() {
            runs.clear();
            view.runs(start + done as u64, PIECE_BYTES.min(data.bytes() - done), |at, len| {
                runs.push(at..at + len as u64)
            });
            let mut rest = &runs[..];
            while let Some(&Range { start: first, mut end }) = rest.first() {
                let is_near = |run: &&Range<u64>| run.start >= first && run.end - first <= PIECE_BYTES as u64;
                let near = rest.iter().take_while(is_near).inspect(|run| end = end.max(run.end)).count();
                span.resize((end - first) as usize, 0);
                let found = self.explain("read", self.read_span(first, &mut span))?;
                for run in rest.split_off(..near).expect("they were counted") {
                    let [from, to] = [run.start, run.end].map(|at| (at - first) as usize);
                    let bytes = &span[from.min(found)..to.min(found)];
                    data.unpack(done, bytes);
                    done += bytes.len();
                    if to > found {
                        return Ok(done);
                    }
                }
            }
        }
        Ok(done)
    }
}

/// Reads into data of any shape.
pub fn read(file: &File<'_>, pointer: Pointer, is_collective: bool, data: &mut Data<'_>) -> Result<Status> {
    let (view, len) = (&file.view.borrow().clone(), data.bytes());
    let allowed = if file.mode.reads {
        Ok(len)
    } else {
        Err(ErrorClass::Access.because("the file is open only for writing"))
    };
    let start = file.claim(view, pointer, is_collective, allowed)?;
    let outcome = view.check(start, len).and_then(|()| file.exclusively(|| file.read_own(view, start, data)));
    if is_collective { file.communicator.agree(outcome) } else { outcome }.map(Status::of_bytes)
}

/// Writes data of any shape.
pub fn write(file: &File<'_>, pointer: Pointer, is_collective: bool, data: &Data<'_>) -> Result<Status> {
    let (view, len) = (&file.view.borrow().clone(), data.bytes());
    let start = file.claim(view, pointer, is_collective, file.require_writing().map(|()| len))?;
    let alone =
        || view.check(start, len).and_then(|()| file.exclusively(|| file.write_own(view, start, data)));
    match is_collective {
        false => alone(),
        true if file.is_atomic() => file.communicator.agree(alone()),
        true => file
            .communicator
            .agree(view.check(start, len))
            .and_then(|()| gather::write(file, view, start, data)),
    }
    .map(|()| Status::of_bytes(len))
}
