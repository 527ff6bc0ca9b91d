//! What an access names, and what it is checked against.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// What a segment's elements can be.
pub trait Element {
    /// What a caller's buffer holds.
    type Item: Pod;
}

impl<T: Pod> Element for T {
    type Item = T;
}

/// An element of an untyped segment, which is a byte. Its size is [`amlink_nic::UNTYPED`], so it fits no other segment.
pub struct Untyped;

impl Element for Untyped {
    type Item = u8;
}

/// An element of type `T` in a segment at some rank. Nothing about it has been checked.
pub struct Address<T> {
    pub segment: u32,
    pub rank: u32,
    pub index: u64,
    pub element: PhantomData<fn() -> T>,
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

impl<T> Address<T> {
    /// The bytes from one element to the next.
    pub const STRIDE: usize = if size_of::<T>() == 0 { 1 } else { size_of::<T>() };

    /// The bytes before it in its part.
    #[inline(always)]
    pub fn offset(self) -> u64 {
        self.index * Self::STRIDE as u64
    }

    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// The `count` elements from here.
    #[inline(always)]
    pub fn target(self, count: usize) -> Target {
        Target {
            segment: self.segment,
            rank: self.rank,
            index: self.index(),
            count,
            element_bytes: size_of::<T>(),
        }
    }
}

/// Some elements from an [`Address`], without their type.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Target {
    pub segment: u32,
    pub rank: u32,
    pub index: usize,
    pub count: usize,
    pub element_bytes: usize,
}

impl Target {
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank as usize
    }
}

/// What an access needs, or what a segment allows. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    #[default]
    None,
    Read,
    Write,
}

/// The ranks that have a part of a segment, and what each of those parts holds.
#[derive(Clone)]
pub struct Shape {
    pub owners: Range<usize>,
    pub len: usize,
    pub element_bytes: usize,
}

impl Shape {
    pub fn holds(&self, target: Target) -> bool {
        self.owners.contains(&target.rank())
            && self.element_bytes == target.element_bytes
            && target.index.checked_add(target.count).is_some_and(|end| end <= self.len)
    }
}
