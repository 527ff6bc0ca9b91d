//! Values that a library keeps on the communicators that it is given.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Communicator;

/// Names an attribute of type `T`.
#[derive(Debug)]
pub struct Key<T> {
    number: u64,
    is_inherited: bool,
    _type: PhantomData<fn(T) -> T>,
}

impl<T> Key<T> {
    fn with(is_inherited: bool) -> Self {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        Self { number: KEYS.fetch_add(1, Relaxed), is_inherited, _type: PhantomData }
    }

    /// A key whose values stay with the communicator that they were set on.
    pub fn new() -> Self {
        Self::with(false)
    }

    /// A key whose values are shared with each duplicate.
    pub fn inherited() -> Self {
        Self::with(true)
    }
}

impl<T> Default for Key<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone)]
struct Attribute {
    number: u64,
    is_inherited: bool,
    value: Rc<dyn Any>,
}

#[derive(Default)]
pub struct Attributes(RefCell<Vec<Attribute>>);

impl Attributes {
    pub fn inherited(&self) -> Self {
        Self(RefCell::new(
            self.0.borrow().iter().filter(|attribute| attribute.is_inherited).cloned().collect(),
        ))
    }
}

/// # Attributes
///
/// A value is dropped with the last communicator that has it.
impl Communicator<'_> {
    /// Sets an attribute, and returns its old value.
    pub fn set_attribute<T: 'static>(&self, key: &Key<T>, value: T) -> Option<Rc<T>> {
        let (old, &Key { number, is_inherited, .. }) = (self.delete_attribute(key), key);
        self.attributes.0.borrow_mut().push(Attribute { number, is_inherited, value: Rc::new(value) });
        old
    }

    /// An attribute's value.
    pub fn attribute<T: 'static>(&self, key: &Key<T>) -> Option<Rc<T>> {
        let all = self.attributes.0.borrow();
        all.iter().find(|attribute| attribute.number == key.number)?.value.clone().downcast().ok()
    }

    /// Removes an attribute, and returns its value.
    pub fn delete_attribute<T: 'static>(&self, key: &Key<T>) -> Option<Rc<T>> {
        let mut all = self.attributes.0.borrow_mut();
        let place = all.iter().position(|attribute| attribute.number == key.number)?;
        all.remove(place).value.downcast().ok()
    }
}
