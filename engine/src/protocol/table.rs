//! A rank's protocols, by record kind.

use std::any::TypeId;

use super::{Protocol, ProtocolContext, ProtocolState};
use crate::outbox::Outbox;
use crate::record::kind;
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub struct Protocols {
    /// Each protocol with its type, at its first kind.
    entries: [Option<(Box<dyn Protocol>, TypeId)>; kind::COUNT],
    /// For each kind, the first kind of its protocol, or else 0.
    firsts: [u8; kind::COUNT],
}

#[cold]
fn not_attached(what: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Stale, format!("{what} needs a protocol that is not attached to this rank"))
}

impl Protocols {
    /// Adds a protocol, unless one of its type is there.
    pub(crate) fn attach<P: Protocol>(&mut self, protocol: P) -> Result<()> {
        let (first, end) = (P::kinds().start, P::kinds().end);
        if self.get::<P>().is_ok() {
            return Ok(());
        }
        let is_free = |firsts: &&mut [u8]| first > kind::REPLY && firsts.iter().all(|&first| first == 0);
        let taken =
            || Error::new(ErrorKind::Limit, format!("the record kinds {first} to {} are not free", end - 1));
        self.firsts.get_mut(first.into()..end.into()).filter(is_free).ok_or_else(taken)?.fill(first);

        self.entries[usize::from(first)] = Some((Box::new(protocol), TypeId::of::<P>()));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn get<P: Protocol>(&mut self) -> Result<&mut P> {
        match self.entries.get_mut(usize::from(P::kinds().start)) {
            Some(Some((protocol, id))) if *id == TypeId::of::<P>() => {
                // SAFETY: `attach` stores the type with the protocol. Asking the protocol itself would cost a dynamic call.
                Ok(unsafe { &mut *(&raw mut **protocol).cast() })
            }
            _ => Err(not_attached(format_args!("{}", P::call_name()))),
        }
    }

    /// The protocol that takes records of this kind, with its context.
    #[inline(always)]
    pub(crate) fn of_kind<'p>(
        &mut self,
        kind: u8,
        outbox: &'p mut Outbox,
        state: &'p mut ProtocolState,
    ) -> Result<(&mut dyn Protocol, ProtocolContext<'p>)> {
        let first = self.firsts[usize::from(kind) % kind::COUNT];
        match &mut self.entries[usize::from(first) % kind::COUNT] {
            Some((protocol, _)) => Ok((&mut **protocol, ProtocolContext::new(outbox, state, first))),
            None => Err(not_attached(format_args!("a record of kind {kind}"))),
        }
    }

    /// Every protocol, with its first kind.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u8, &mut (dyn Protocol + 'static))> {
        (0..).zip(&mut self.entries).filter_map(|(kind, entry)| Some((kind, &mut *entry.as_mut()?.0)))
    }
}
