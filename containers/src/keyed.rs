//! What all containers with keys are made of: a table at each rank, and visitors that run on its entries.

use std::any::type_name;
use std::marker::PhantomData;

use amlink_am::{Context, HandlerBody, Rank, Resources, Result, Serde, State, Sum};

use crate::encoding::{Buffer, append, take};
use crate::key::{Received, message, owner};
use crate::table::Table;
use crate::{Answer, AsKey, Entry, Key, Value, Visitor};

pub struct Keyed<'r, K, V> {
    pub resources: Resources<'r>,
    pub table: State<Table<K, V>>,
}

/// Collective. The resources of a container of type `C`.
#[track_caller]
pub fn resources<'r, C>(rank: &'r Rank, name: &str) -> Result<Resources<'r>> {
    let kind = type_name::<C>().splitn(3, "::").last().unwrap_or_default();
    rank.resources(format!("a `{kind}` {name}").trim_end())
}

impl<'r, K: Key, V: Send + 'static> Keyed<'r, K, V> {
    /// Collective. `C` is the container's own type.
    #[track_caller]
    pub fn new<C>(rank: &'r Rank, name: &str) -> Result<Self> {
        let resources = resources::<C>(rank, name)?;
        Ok(Self { table: resources.state(Table::new())?, resources })
    }

    #[inline(always)]
    pub fn rank(&self) -> &'r Rank {
        self.resources.rank()
    }

    /// Collective. `make` is given the visitor itself, and returns its body.
    #[track_caller]
    pub fn recursive_visitor<A: Value, R: Value, F>(
        &self,
        make: impl FnOnce(Visitor<K, V, A, R>) -> F,
    ) -> Result<Visitor<K, V, A, R>>
    where
        F: FnMut(Entry<'_, K, V>, A, &mut Context<'_>) -> R + HandlerBody,
    {
        let handler = self.resources.keep(self.rank().declare()?)?;
        let visitor = Visitor { handler, table: self.table, _argument: PhantomData };
        let mut body = make(visitor);
        self.rank().try_define_slice(
            handler,
            self.table,
            #[inline(always)]
            move |table, (), mut bytes: &[u8], cx| {
                let (argument, key) = (take(&mut bytes)?, Received::last(bytes)?);
                Ok(Serde(body(table.entry(key), argument, cx)))
            },
        )?;
        Ok(visitor)
    }

    /// Collective.
    #[track_caller]
    pub fn visitor<A: Value, R: Value>(
        &self,
        body: impl FnMut(Entry<'_, K, V>, A, &mut Context<'_>) -> R + HandlerBody,
    ) -> Result<Visitor<K, V, A, R>> {
        self.recursive_visitor(|_| body)
    }

    #[inline(always)]
    pub fn owner(&self, key: &(impl AsKey<K> + ?Sized)) -> usize {
        owner(key, self.rank().ranks())
    }

    #[inline(always)]
    #[track_caller]
    pub fn send<A: Value, R>(
        &self,
        visitor: Visitor<K, V, A, R>,
        key: &(impl AsKey<K> + ?Sized),
        argument: &A,
    ) -> Result<()> {
        self.rank().send_slice(
            visitor.handler,
            self.owner(key),
            (),
            message(&mut Buffer::new(), key, argument)?,
        )
    }

    #[inline(always)]
    #[track_caller]
    pub fn call<A: Value, R: Value>(
        &self,
        visitor: Visitor<K, V, A, R>,
        key: &(impl AsKey<K> + ?Sized),
        argument: &A,
    ) -> Result<Answer<'r, R>> {
        self.rank()
            .call_slice(visitor.handler, self.owner(key), (), message(&mut Buffer::new(), key, argument)?)
            .map(Answer)
    }

    /// Collective. Once the job is quiet, the sum over all ranks of what `count` finds in their tables.
    #[track_caller]
    pub fn sum(&self, count: impl FnOnce(&mut Table<K, V>) -> u64) -> Result<u64> {
        self.rank().world().allreduce_one(self.rank().quiesce_with(self.table, count)?, Sum)
    }

    pub fn to_local_vec<T>(&self, copy: impl FnMut(&(K, V)) -> T) -> Result<Vec<T>> {
        self.rank().with(self.table, |table| table.entries.iter().map(copy).collect())
    }

    /// Handlers run between the visits, and may rearrange the table. So this lists the keys first, and looks each up in its turn.
    #[track_caller]
    pub fn for_each(&self, mut visit: impl FnMut(&K, &mut V) -> Result<()>) -> Result<()> {
        let list = |table: &mut Table<K, V>| {
            let keys = table.entries.iter().try_fold(Vec::new(), |keys, (key, _)| append(key, keys));
            keys.map(|keys| (keys, table.entries.len()))
        };
        let (keys, len) = self.rank().with(self.table, list)??;
        let mut keys = &keys[..];
        self.rank().for_each(self.table, 0..len, |table, _| {
            table.entry(Received::take(&mut keys)?).stored().map_or(Ok(()), |(key, value)| visit(key, value))
        })
    }
}

/// The methods that every container with keys has. It must have a field `keyed`.
macro_rules! keyed_methods {
    () => {
        /// The rank that holds a key.
        #[inline]
        pub fn owner(&self, key: &(impl AsKey<K> + ?Sized)) -> usize {
            self.keyed.owner(key)
        }

        /// Collective. Waits as [`Rank::quiesce`] does, and returns the number of different keys at all ranks.
        #[track_caller]
        pub fn len(&self) -> Result<usize> {
            self.keyed.sum(|table| table.entries.len() as u64).map(|len| len as usize)
        }

        /// Collective. Whether [`Self::len`] is 0.
        #[track_caller]
        pub fn is_empty(&self) -> Result<bool> {
            Ok(self.len()? == 0)
        }

        /// The number of different keys at this rank now.
        pub fn local_len(&self) -> Result<usize> {
            self.keyed.rank().with(self.keyed.table, |table| table.entries.len())
        }

        /// Collective. Waits as [`Rank::quiesce`] does, and removes everything.
        #[track_caller]
        pub fn clear(&self) -> Result<()> {
            self.keyed.rank().quiesce_with(self.keyed.table, |table| table.entries.clear())
        }

        /// Collective. Waits as [`Rank::quiesce`] does, and releases the container.
        #[track_caller]
        pub fn free(self) -> Result<()> {
            self.keyed.resources.free()
        }
    };
}
pub(crate) use keyed_methods;

/// A container shows only its kind, because its contents are with the handlers.
macro_rules! opaque_debug {
    ($name:ident<$($parameter:ident),*>) => {
        impl<$($parameter),*> std::fmt::Debug for $name<'_, $($parameter),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
