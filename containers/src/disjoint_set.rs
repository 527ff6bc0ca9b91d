//! A distributed union-find.
//!
//! Keys are put in a random order by their hashes, and a key's parent always comes before it, so no cycle can form. A link between
//! two keys goes to the later one. If that has a parent already, it keeps the earlier of the two candidates, and passes on a link between
//! them. Parents and links in flight together always join exactly what has been united, so unions need no locks and no replies.

use amlink_am::{Context, Deferred, Rank, Result, Serde, SliceHandler};

use crate::encoding::{Buffer, append};
use crate::key::{Received, global_hash, message, owner};
use crate::keyed::{Keyed, keyed_methods, opaque_debug};
use crate::{Answer, AsKey, Key, Visitor};

/// The look-ups that [`DisjointSet::to_local_vec`] keeps outstanding.
const WINDOW: usize = 1024;

/// Keys that are divided into sets, which can be united. The keys are spread over all ranks.
///
/// ```
/// use amlink_containers::{DisjointSet, am};
///
/// am::run(|rank| {
///     let components = DisjointSet::<usize>::new(rank)?;
///     components.union(&rank.id(), &(rank.id() + 1))?;
///     assert_eq!(components.set_count()?, 1);
///     assert_eq!(components.find(&0)?.wait()?, components.find(&rank.ranks())?.wait()?);
///     components.free()
/// })
/// .unwrap();
/// ```
#[doc(alias("union-find", "connected components"))]
pub struct DisjointSet<'r, K> {
    /// Each key with its parent, unless it is the first of its set.
    keyed: Keyed<'r, K, Option<K>>,
    insert: Visitor<K, Option<K>, ()>,
    link: Visitor<K, Option<K>, K>,
    find: SliceHandler<(), [u8], Serde<K>>,
}

/// Whether one of two different keys comes before the other.
fn precedes<K: Key>(first: &K, second: &K) -> bool {
    let encoded = |key| append(key, Vec::new()).ok();
    global_hash(first).cmp(&global_hash(second)).then_with(|| encoded(first).cmp(&encoded(second))).is_lt()
}

/// Collective. Registers the handler that follows parents to the first key of a set, and shortens the path on the way back.
#[track_caller]
fn define_find<K: Key + Clone>(keyed: &Keyed<'_, K, Option<K>>) -> Result<SliceHandler<(), [u8], Serde<K>>> {
    let (find, state) = (keyed.resources.keep(keyed.rank().declare()?)?, keyed.table);
    keyed.rank().try_define_slice(
        find,
        state,
        move |table, (), bytes: &[u8], cx: &mut Context<'_>| -> Result<Deferred<Serde<K>>> {
            let entry = table.entry(Received::last(bytes)?);
            let (key, mut buffer) = (entry.key(), Buffer::new());
            let Some(Some(parent)) = entry.get() else {
                return Ok(cx.defer(|reply, cx| cx.reply(reply, Serde(key))));
            };
            let (to, bytes) = (owner(parent, cx.ranks()), message::<K>(&mut buffer, parent, &())?);
            Ok(cx.defer(|reply, cx| {
                cx.call_slice_then(find, to, (), bytes, state, |table, root, cx| match root {
                    Ok(Serde(root)) => {
                        if let Some(Some(parent)) = table.entry(Received::Other(key)).get_mut()
                            && *parent != root
                            && precedes(&root, parent)
                        {
                            *parent = root.clone();
                        }
                        cx.reply(reply, Serde(root));
                    }
                    Err(error) => cx.reply_error(reply, error),
                })
            }))
        },
    )?;
    Ok(find)
}

impl<'r, K: Key + Clone> DisjointSet<'r, K> {
    /// Collective. Creates an empty disjoint set. Every rank must do so from the same line, in the same order as its other containers.
    #[track_caller]
    pub fn new(rank: &'r Rank) -> Result<Self> {
        Self::named(rank, "")
    }

    /// Collective. [`DisjointSet::new`] with a name that ranks must also agree on, which tells apart those that one line creates.
    #[track_caller]
    pub fn named(rank: &'r Rank, name: &str) -> Result<Self> {
        let keyed = Keyed::<K, Option<K>>::new::<Self>(rank, name)?;
        let link = keyed.recursive_visitor(|link| {
            move |entry, other: K, cx| match entry.or_default() {
                Some(parent) if *parent == other => {}
                Some(parent) => {
                    let later =
                        if precedes(&other, parent) { std::mem::replace(parent, other) } else { other };
                    link.send(cx, &later, parent);
                }
                parent => *parent = Some(other),
            }
        })?;
        Ok(Self {
            insert: keyed.visitor(|entry, (), _| _ = entry.or_default())?,
            link,
            find: define_find(&keyed)?,
            keyed,
        })
    }

    /// Adds a key as a set of its own, unless it is there.
    #[inline]
    #[track_caller]
    pub fn insert(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<()> {
        self.keyed.send(self.insert, key, &())
    }

    /// Unites the sets of two keys, and adds either if it is not there. A union may take several messages, so even this rank is sure
    /// to see it only after a quiescence.
    #[track_caller]
    pub fn union(&self, first: &K, second: &K) -> Result<()> {
        if first == second {
            return self.insert(first);
        }
        let (earlier, later) = if precedes(first, second) { (first, second) } else { (second, first) };
        self.insert(earlier)?;
        self.keyed.send(self.link, later, earlier)
    }

    /// Asks for the key that represents a key's set. Once the job is quiet, that depends only on what the set holds. A key that is not
    /// there represents itself.
    #[track_caller]
    pub fn find(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Answer<'r, K>> {
        self.keyed
            .rank()
            .call_slice(self.find, self.owner(key), (), message(&mut Buffer::new(), key, &())?)
            .map(Answer)
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and returns the number of sets.
    #[track_caller]
    pub fn set_count(&self) -> Result<usize> {
        self.keyed
            .sum(|table| table.entries.iter().filter(|(_, parent)| parent.is_none()).count() as u64)
            .map(|count| count as usize)
    }

    /// Each of this rank's keys with the one that represents its set, in no order.
    #[track_caller]
    pub fn to_local_vec(&self) -> Result<Vec<(K, K)>> {
        let (keys, mut roots) = (self.keyed.to_local_vec(|(key, _)| key.clone())?, Vec::new());
        for keys in keys.chunks(WINDOW) {
            for answer in keys.iter().map(|key| self.find(key)).collect::<Result<Vec<_>>>()? {
                roots.push(answer.wait()?);
            }
        }
        Ok(keys.into_iter().zip(roots).collect())
    }

    keyed_methods!();
}

opaque_debug!(DisjointSet<K>);
