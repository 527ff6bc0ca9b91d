//! What the program attaches to an object: attributes, and a name.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use crate::lock::outside;
use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

/// The address that stands for `MPI_COMM_DUP_FN` and its kin.
const DUP_FUNCTION: usize = 1;

pub struct Key {
    /// The kind of object that it is for.
    kind: usize,
    copy: Option<CopyFunction>,
    delete: Option<DeleteFunction>,
    extra: Raw,
    /// Its attributes keep it until they are deleted.
    is_freed: Cell<bool>,
}
handle!(Keyval(Key), 2, Keyval(KEYVAL_INVALID), Keyval, "attribute key");

impl Keyval {
    pub fn create<H: Handle>(
        copy: Option<CopyFunction>,
        delete: Option<DeleteFunction>,
        extra: Target,
        out: New<Self>,
    ) -> Result<()> {
        out.checked()?.put(Self::make(Key {
            kind: H::KIND,
            copy,
            delete,
            extra: extra.pointer().cast(),
            is_freed: false.into(),
        }))
    }

    pub fn free<H: Handle>(keyval: Out<Self>) -> Result<()> {
        if !keyval.read()?.of::<H>()?.is_freed.replace(true) {
            keyval.read()?.release();
        }
        keyval.put(Self::NULL)
    }

    fn of<H: Handle>(self) -> Result<Rc<Key>> {
        let wrong = || ErrorClass::Keyval.because(format_args!("the key is not for a {}", H::NOUN)).into();
        Some(self.get()?).filter(|key| key.kind == H::KIND).ok_or_else(wrong)
    }
}

/// An object's attributes, in the order that they were set. Each method takes the object's handle, for the callbacks.
#[derive(Default)]
pub struct Attributes(RefCell<Vec<(Keyval, Raw)>>);

impl Attributes {
    fn value(&self, keyval: Keyval) -> Option<Raw> {
        self.0.borrow().iter().find(|(known, _)| *known == keyval).map(|&(_, value)| value)
    }

    pub fn set<H: Handle>(&self, owner: H, keyval: Keyval, value: Target) -> Result<()> {
        keyval.of::<H>()?;
        keyval.retain();
        self.delete(owner, keyval).inspect_err(|_| keyval.release())?;
        self.0.borrow_mut().push((keyval, value.pointer().cast()));
        Ok(())
    }

    pub fn get<H: Handle>(&self, keyval: Keyval, value: Target, flag: Out<Int>) -> Result<()> {
        keyval.of::<H>()?;
        report(self.value(keyval), value, flag)
    }

    pub fn delete<H: Handle>(&self, owner: H, keyval: Keyval) -> Result<()> {
        let (key, Some(value)) = (keyval.of::<H>()?, self.value(keyval)) else { return Ok(()) };
        let (delete, extra) = (key.delete, key.extra);
        // SAFETY: the program gave it as the callback of this key.
        let code = delete
            .map_or(SUCCESS, |delete| outside(|| unsafe { delete(owner.number(), keyval.0, value, extra) }));
        Failure::of_callback(code, "an attribute's delete function")?;
        if self.value(keyval).is_some() {
            self.0.borrow_mut().retain(|(known, _)| *known != keyval);
            keyval.release();
        }
        Ok(())
    }

    /// The last that was set goes first.
    pub fn delete_all<H: Handle>(&self, owner: H) -> Result<()> {
        std::iter::from_fn(|| self.0.borrow().last().copied())
            .try_for_each(|(keyval, _)| self.delete(owner, keyval))
    }

    /// Gives a duplicate those whose keys say so. If a callback fails, the duplicate is freed.
    pub fn copy_to<H: Handle>(&self, owner: H, (made, duplicate): (H, &Self)) -> Result<()> {
        let all = self.0.borrow().clone();
        for (keyval, value) in all {
            let Some((copy, extra)) = keyval.find().and_then(|key| Some((key.copy?, key.extra))) else {
                continue;
            };
            let (mut copied, mut flag) = (value, 1);
            if copy as usize != DUP_FUNCTION {
                // SAFETY: the program gave it as the callback of this key.
                let code = outside(|| unsafe {
                    copy(owner.number(), keyval.0, extra, value, &mut copied, &mut flag)
                });
                Failure::of_callback(code, "an attribute's copy function").inspect_err(|_| {
                    // The first error is the one to report.
                    let _ = duplicate.delete_all(made);
                    made.release();
                })?;
            }
            duplicate.0.borrow_mut().extend((flag != 0).then(|| (keyval.retain(), copied)));
        }
        Ok(())
    }
}

pub fn report(found: Option<Raw>, value: Target, flag: Out<Int>) -> Result<()> {
    flag.put(found.is_some().into())?;
    found.map_or(Ok(()), |found| value.cast().put(found))
}

#[derive(Default)]
pub struct Name(RefCell<Vec<u8>>);

impl Name {
    pub fn new(name: &str) -> Self {
        Self(RefCell::new(name.into()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.borrow()).into()
    }

    pub fn set(&self, name: In<c_char>) -> Result<()> {
        name.bytes().map(|name| *self.0.borrow_mut() = name.trim_ascii_end().into())
    }

    /// Reports the name that `of` finds in an object. The null handle has one too.
    pub fn report<H: Handle>(
        (handle, null_name): (H, &str),
        of: impl FnOnce(&H::Object) -> &Self,
        name: Out<c_char>,
        len: Out<Int>,
    ) -> Result<()> {
        let text = if handle == H::NULL { null_name.into() } else { of(&*handle.get()?).0.borrow().clone() };
        len.put_number(name.put_text(MAX_OBJECT_NAME as usize, &text)?)
    }
}

fn get(comm: Comm, keyval: Keyval, value: Target, flag: Out<Int>) -> Result<()> {
    static VALUES: [AtomicI32; 6] = [const { AtomicI32::new(0) }; 6];
    let (object, rank) = (comm.get()?, rank()?);
    let (place, number) = match keyval.0 {
        TAG_UB => (0, Int::MAX),
        IO => (1, ANY_SOURCE),
        HOST => (2, PROC_NULL),
        WTIME_IS_GLOBAL => (3, (rank.transport() == amlink_am::Transport::Shm).into()),
        APPNUM => (4, COMM_WORLD.get()?.program_number() as Int),
        LASTUSEDCODE => return report(Some(crate::mpi::error::LAST_CLASS.as_ptr().cast()), value, flag),
        UNIVERSE_SIZE => match COMM_WORLD.get()?.universe_size() {
            Some(size) => (5, Int::try_from(size).unwrap_or(Int::MAX)),
            None => return report(None, value, flag),
        },
        _ => return object.attributes.get::<Comm>(keyval, value, flag),
    };
    VALUES[place].store(number, Relaxed);
    report(Some(VALUES[place].as_ptr().cast()), value, flag)
}

functions! {
    fn Comm_create_keyval(copy_fn: CommCopy, delete_fn: CommDelete, keyval: New<Keyval>, extra_state: Target) {
        Keyval::create::<Comm>(copy_fn.0, delete_fn.0, extra_state, keyval)
    }
    fn Comm_free_keyval(keyval: Out<Keyval>) { Keyval::free::<Comm>(keyval) }
    fn Comm_set_attr(comm: Comm, keyval: Keyval, value: Target) on comm { comm.get()?.attributes.set(comm, keyval, value) }
    fn Comm_get_attr(comm: Comm, keyval: Keyval, value: Target, flag: Out<Int>) on comm { get(comm, keyval, value, flag) }
    fn Comm_delete_attr(comm: Comm, keyval: Keyval) on comm { comm.get()?.attributes.delete(comm, keyval) }
    fn Comm_set_name(comm: Comm, name: In<c_char>) on comm { comm.get()?.name.set(name) }
    fn Comm_get_name(comm: Comm, name: Out<c_char>, resultlen: Out<Int>) on comm {
        Name::report((comm, "MPI_COMM_NULL"), |object| &object.name, name, resultlen)
    }

    fn Keyval_create(copy_fn: CommCopy, delete_fn: CommDelete, keyval: New<Keyval>, extra_state: Target) {
        Keyval::create::<Comm>(copy_fn.0, delete_fn.0, extra_state, keyval)
    }
    fn Keyval_free(keyval: Out<Keyval>) { Keyval::free::<Comm>(keyval) }
    fn Attr_put(comm: Comm, keyval: Keyval, value: Target) on comm { comm.get()?.attributes.set(comm, keyval, value) }
    fn Attr_get(comm: Comm, keyval: Keyval, value: Target, flag: Out<Int>) on comm { get(comm, keyval, value, flag) }
    fn Attr_delete(comm: Comm, keyval: Keyval) on comm { comm.get()?.attributes.delete(comm, keyval) }

    fn Type_create_keyval(copy_fn: TypeCopy, delete_fn: TypeDelete, keyval: New<Keyval>, extra_state: Target) {
        Keyval::create::<Datatype>(copy_fn.0, delete_fn.0, extra_state, keyval)
    }
    fn Type_free_keyval(keyval: Out<Keyval>) { Keyval::free::<Datatype>(keyval) }
    fn Type_set_attr(datatype: Datatype, keyval: Keyval, value: Target) {
        datatype.get()?.attributes.set(datatype, keyval, value)
    }
    fn Type_get_attr(datatype: Datatype, keyval: Keyval, value: Target, flag: Out<Int>) {
        datatype.get()?.attributes.get::<Datatype>(keyval, value, flag)
    }
    fn Type_delete_attr(datatype: Datatype, keyval: Keyval) { datatype.get()?.attributes.delete(datatype, keyval) }
    fn Type_set_name(datatype: Datatype, name: In<c_char>) { datatype.get()?.name.set(name) }
    fn Type_get_name(datatype: Datatype, name: Out<c_char>, resultlen: Out<Int>) {
        Name::report((datatype, "MPI_DATATYPE_NULL"), |object| &object.name, name, resultlen)
    }
}
