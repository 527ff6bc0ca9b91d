//! The tables behind handles. A handle is a number, so a wrong one is an error and never a crash.

use std::cell::RefCell;

use slab::Slab;

use crate::mpi::prelude::*;

/// The ABI keeps the numbers below this for predefined handles.
pub const FIRST_MADE: usize = 1 << 12;
/// The low bits of a handle that the program made tell its kind.
const KINDS: usize = 16;

/// Each object with the number of handles on it.
pub struct Table<T> {
    predefined: Vec<Option<Rc<T>>>,
    made: Slab<(Rc<T>, usize)>,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self { predefined: Vec::new(), made: Slab::new() }
    }
}

pub trait Handle: Copy + PartialEq {
    type Object: 'static;
    const NULL: Self;
    const KIND: usize;
    const CLASS: ErrorClass;
    const NOUN: &'static str;
    fn number(self) -> usize;
    fn numbered(number: usize) -> Self;
    fn table() -> &'static RefCell<Table<Self::Object>>;

    /// Holds the table's own lock, if any thread may use it at any time.
    #[inline(always)]
    fn exclude() -> impl Sized {
        [Info::KIND, Errhandler::KIND].contains(&Self::KIND).then(|| crate::lock::TABLES.lock())
    }

    #[inline(always)]
    fn slot(self) -> Option<usize> {
        self.number()
            .checked_sub(FIRST_MADE)
            .filter(|rest| rest % KINDS == Self::KIND)
            .map(|rest| rest / KINDS)
    }

    #[inline(always)]
    fn find(self) -> Option<Rc<Self::Object>> {
        self.with(Rc::clone)
    }

    /// [`Self::get`] for something brief that makes no other call, which saves counting a reference.
    #[inline(always)]
    fn with<T>(self, look: impl FnOnce(&Rc<Self::Object>) -> T) -> Option<T> {
        let (_held, table) = (Self::exclude(), Self::table().borrow());
        match table.predefined.get(self.number().wrapping_sub(Self::NULL.number())) {
            Some(object) => object.as_ref(),
            None => table.made.get(self.slot()?).map(|(object, _)| object),
        }
        .map(look)
    }

    #[inline(always)]
    fn get(self) -> Result<Rc<Self::Object>> {
        self.find().ok_or_else(|| self.refusal())
    }

    /// [`Self::with`], or an error.
    #[inline(always)]
    fn look<T>(self, look: impl FnOnce(&Self::Object) -> T) -> Result<T> {
        self.with(|object| look(object)).ok_or_else(|| self.refusal())
    }

    #[cold]
    fn refusal(self) -> Failure {
        let why = match self == Self::NULL {
            true => format!("the {} is the null handle", Self::NOUN),
            false => format!("{:#x} is no {}, or has been freed", self.number(), Self::NOUN),
        };
        crate::mpi::environment::rank().err().unwrap_or_else(|| Self::CLASS.because(why).into())
    }

    fn predefine(self, object: Self::Object) {
        let _held = Self::exclude();
        let (index, predefined) =
            (self.number() - Self::NULL.number(), &mut Self::table().borrow_mut().predefined);
        predefined.resize(predefined.len().max(index + 1), None);
        predefined[index] = Some(Rc::new(object));
    }

    #[inline]
    fn make(object: Self::Object) -> Self {
        Self::insert(Rc::new(object))
    }

    #[inline(always)]
    fn insert(object: Rc<Self::Object>) -> Self {
        let _held = Self::exclude();
        Self::numbered(FIRST_MADE + Self::table().borrow_mut().made.insert((object, 1)) * KINDS + Self::KIND)
    }

    /// Lends every handle, with its object.
    fn with_all<T>(look: impl FnOnce(&mut dyn Iterator<Item = (Self, &Self::Object)>) -> T) -> T {
        let (_held, table) = (Self::exclude(), Self::table().borrow());
        let predefined = (Self::NULL.number()..)
            .zip(&table.predefined)
            .filter_map(|(number, object)| Some((number, object.as_ref()?)));
        let made =
            table.made.iter().map(|(slot, (object, _))| (FIRST_MADE + slot * KINDS + Self::KIND, object));
        look(&mut predefined.chain(made).map(|(number, object)| (Self::numbered(number), &**object)))
    }

    /// What `pick` gives for each handle and its object.
    fn select<T>(pick: impl Fn(Self, &Self::Object) -> Option<T>) -> Vec<T> {
        Self::with_all(|all| all.filter_map(|(handle, object)| pick(handle, object)).collect())
    }

    /// The first handle whose object is wanted.
    fn search(is_wanted: impl Fn(&Self::Object) -> bool) -> Option<Self> {
        Self::with_all(|all| all.filter_map(|(handle, object)| is_wanted(object).then_some(handle)).next())
    }

    /// Counts one more holder of the handle.
    #[inline(always)]
    fn retain(self) -> Self {
        if let Some(slot) = self.slot() {
            let _held = Self::exclude();
            Self::table().borrow_mut().made.get_mut(slot).into_iter().for_each(|(_, holders)| *holders += 1);
        }
        self
    }

    /// Whether [`Self::release`] would end the handle.
    fn is_last_holder(self) -> bool {
        let (_held, table) = (Self::exclude(), Self::table().borrow());
        self.slot().and_then(|slot| table.made.get(slot)).is_some_and(|&(_, holders)| holders == 1)
    }

    /// Counts one less. The object lives on for as long as a call or a request uses it.
    #[inline(always)]
    fn release(self) {
        let _held = Self::exclude();
        drop(self.take());
    }

    /// [`Self::release`], which returns the object if the handle has ended.
    #[inline(always)]
    fn take(self) -> Option<Rc<Self::Object>> {
        let (slot, _held) = (self.slot()?, Self::exclude());
        let mut table = Self::table().borrow_mut();
        let (_, holders) = table.made.get_mut(slot)?;
        *holders -= 1;
        (*holders == 0).then(|| table.made.remove(slot).0)
    }

    /// The object of a handle that the program made, and so may free.
    fn get_made(self) -> Result<Rc<Self::Object>> {
        let object = self.get()?;
        match self.slot() {
            Some(_) => Ok(object),
            None => {
                Err(Self::CLASS.because(format_args!("a predefined {} cannot be freed", Self::NOUN)).into())
            }
        }
    }

    fn clear() {
        let _held = Self::exclude();
        drop(Self::table().replace(Table::new()));
    }
}

/// Keeps a handle's number valid and its own, although the program may free it.
pub struct Retained<H: Handle>(H);

impl<H: Handle> Retained<H> {
    #[inline]
    pub fn new(handle: H) -> Self {
        Self(handle.retain())
    }
}

impl<H: Handle> Clone for Retained<H> {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl<H: Handle> std::ops::Deref for Retained<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.0
    }
}

impl<H: Handle> Drop for Retained<H> {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}

/// Gives a type of handle its table.
macro_rules! handle {
    ($handle:ident($object:ty), $kind:literal, $null:expr, $class:ident, $noun:literal) => {
        impl Handle for $handle {
            type Object = $object;
            const NULL: Self = $null;
            const KIND: usize = $kind;
            const CLASS: ErrorClass = ErrorClass::$class;
            const NOUN: &'static str = $noun;

            #[inline(always)]
            fn number(self) -> usize {
                self.0 as _
            }

            #[inline(always)]
            fn numbered(number: usize) -> Self {
                Self(number as _)
            }

            #[inline(always)]
            fn table() -> &'static std::cell::RefCell<$crate::mpi::handle::Table<$object>> {
                use std::cell::RefCell;

                use $crate::lock::Global;
                use $crate::mpi::handle::Table;
                static TABLE: Global<RefCell<Table<$object>>> = Global(RefCell::new(Table::new()));
                &TABLE.0
            }
        }
    };
}
