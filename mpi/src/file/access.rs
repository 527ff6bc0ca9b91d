//! Reads and writes: where they start, and their blocking forms.

use super::view::View;
use super::{File, Pointer, gather};
use crate::data::Data;
use crate::{ErrorClass, Lock, Result, Status, Sum};

/// Which way an access goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

impl File<'_> {
    /// Moves a pointer past `len` bytes of the stream, and returns where those start.
    pub(super) fn claim(
        &self,
        view: &View,
        pointer: Pointer,
        is_collective: bool,
        direction: Direction,
        len: usize,
    ) -> Result<u64> {
        let len = match direction {
            Direction::Read if !self.mode.reads => {
                Err(ErrorClass::Access.because("the file is open only for writing"))
            }
            Direction::Read => Ok(len),
            Direction::Write => self.require_writing().map(|()| len),
        };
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
}

/// Reads into data of any shape.
pub fn read(file: &File<'_>, pointer: Pointer, is_collective: bool, data: &mut Data<'_>) -> Result<Status> {
    let (view, len) = (&file.view.borrow().clone(), data.bytes());
    let start = file.claim(view, pointer, is_collective, Direction::Read, len)?;
    let unpack = |done, piece: &[u8]| {
        data.unpack(done, piece);
        Ok(())
    };
    let outcome =
        view.check(start, len).and_then(|()| file.exclusively(|| file.disk().read(view, start, len, unpack)));
    if is_collective { file.communicator.agree(outcome) } else { outcome }.map(Status::of_bytes)
}

/// Writes data of any shape.
pub fn write(file: &File<'_>, pointer: Pointer, is_collective: bool, data: &Data<'_>) -> Result<Status> {
    let (view, len) = (&file.view.borrow().clone(), data.bytes());
    let start = file.claim(view, pointer, is_collective, Direction::Write, len)?;
    let pack = |done, piece: &mut [u8]| {
        data.pack(done, piece);
        Ok(())
    };
    let alone = || {
        view.check(start, len).and_then(|()| file.exclusively(|| file.disk().write(view, start, len, pack)))
    };
    if !is_collective {
        return alone().map(|()| Status::of_bytes(len));
    }
    file.communicator.agree(view.check(start, len))?;
    let outcome = match gather::Rounds::plan(file, view, start, len)? {
        None => alone(),
        Some(rounds) => {
            let (disk, mut stripe, mut outcome) = (file.disk(), rounds.stripe(), Ok(()));
            rounds.exchange(file, view, start, data, |runs, place| {
                outcome =
                    std::mem::replace(&mut outcome, Ok(())).and_then(|()| stripe.write(runs, disk, place));
            })?;
            outcome
        }
    };
    file.communicator.agree(outcome).map(|()| Status::of_bytes(len))
}

/// Collective. Fails at every rank unless all have been able to convert their data for an access.
pub fn agree_on_conversion(file: &File<'_>, has_converted: bool) -> Result<()> {
    let failure = || crate::ErrorClass::Conversion.because("its data could not be converted");
    file.communicator.agree(has_converted.then_some(()).ok_or_else(failure))
}
