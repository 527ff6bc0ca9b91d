//! What can be asked for.

use crate::Hosts;

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $type {
            /// All of them, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How people spell it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The one with this name.
            pub fn named(name: &str) -> Option<Self> {
                let name = name.trim().to_ascii_lowercase().replace('_', "-").replace("broadcast", "bcast");
                Self::ALL.iter().copied().find(|one| one.name() == name)
            }
        }
    };
}

named! {
    /// A collective operation.
    Collective {
        Barrier "barrier",
        Bcast "bcast",
        Scatter "scatter",
        Scatterv "scatterv",
        Gather "gather",
        Gatherv "gatherv",
        Allgather "allgather",
        Allgatherv "allgatherv",
        Alltoall "alltoall",
        Alltoallv "alltoallv",
        Reduce "reduce",
        Allreduce "allreduce",
        ReduceScatter "reduce-scatter",
        Scan "scan",
        Exscan "exscan",
    }
}

named! {
    /// A way to carry one out.
    Algorithm {
        Binomial "binomial",
        Linear "linear",
        Dissemination "dissemination",
        ScatterRecursiveDoubling "scatter-recursive-doubling",
        ScatterRing "scatter-ring",
        RecursiveDoubling "recursive-doubling",
        RecursiveHalving "recursive-halving",
        Bruck "bruck",
        Ring "ring",
        Scattered "scattered",
        Pairwise "pairwise",
        Rabenseifner "rabenseifner",
        TwoPhase "two-phase",
    }
}

impl Collective {
    /// The algorithms that it has.
    pub fn algorithms(self) -> &'static [Algorithm] {
        use {Algorithm::*, Collective::*};
        match self {
            Barrier => &[Dissemination, TwoPhase],
            Bcast => &[Binomial, ScatterRecursiveDoubling, ScatterRing, TwoPhase],
            Scatter | Gather => &[Binomial, Linear, TwoPhase],
            Scatterv | Gatherv => &[Linear],
            Allgather | Allgatherv => &[RecursiveDoubling, Bruck, Ring, TwoPhase],
            Alltoall => &[Bruck, Scattered, Pairwise],
            Alltoallv => &[Scattered, Pairwise],
            Reduce => &[Binomial, Rabenseifner, TwoPhase],
            Allreduce => &[RecursiveDoubling, Rabenseifner, TwoPhase],
            ReduceScatter => &[RecursiveHalving, Pairwise, RecursiveDoubling],
            Scan | Exscan => &[RecursiveDoubling],
        }
    }

    /// Whether one rank plays a special part.
    pub fn has_root(self) -> bool {
        use Collective::*;
        matches!(self, Bcast | Scatter | Scatterv | Gather | Gatherv | Reduce)
    }

    /// Whether its data is a block for each rank.
    pub fn has_blocks(self) -> bool {
        use Collective::*;
        !matches!(self, Barrier | Bcast | Reduce | Allreduce | Scan | Exscan)
    }
}

/// The lengths of the ranks' blocks, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts<'a> {
    /// Each has this many. For a collective without blocks, this is the whole length.
    Each(usize),
    /// Where each starts, and then where the last ends.
    Offsets(&'a [usize]),
}

impl Counts<'_> {
    /// The elements before `rank`'s block.
    #[inline]
    pub fn offset(self, rank: usize) -> usize {
        match self {
            Self::Each(count) => rank * count,
            Self::Offsets(offsets) => offsets[rank],
        }
    }

    /// The elements in `rank`'s block.
    #[inline]
    pub fn count(self, rank: usize) -> usize {
        self.offset(rank + 1) - self.offset(rank)
    }
}

/// What is known of a reduction's operation. All are taken to be associative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// One of the library's, which all commute.
    BuiltIn,
    /// A user's that commutes.
    Commutative,
    /// A user's whose operands must stay in the order of the ranks.
    Ordered,
}

/// One collective call, as one rank makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// What is asked for.
    pub collective: Collective,
    /// The number of ranks.
    pub ranks: usize,
    /// The root, or 0.
    pub root: usize,
    /// The length, or the blocks. In `scatterv` and `gatherv`, only the root needs more than its own count.
    pub counts: Counts<'a>,
    /// In `alltoallv`, the blocks that this rank receives; `counts` are those that it sends.
    pub receives: Option<Counts<'a>>,
    /// The size of an element.
    pub element_bytes: usize,
    /// The input is in the output buffer: at this rank's block in a gather or scatter, and otherwise at its start.
    pub in_place: bool,
    /// The reduction.
    pub operation: Operation,
    /// The ranks in each row of the grid that two-phase algorithms use. The last row may be shorter.
    pub row_ranks: usize,
    /// Where the ranks are. Hosts take the place of rows wherever the collective allows.
    pub hosts: Option<&'a Hosts>,
}

impl<'a> Call<'a> {
    /// Out of place, with root 0, a built-in operation and a grid that is about square.
    #[inline]
    pub fn new(collective: Collective, ranks: usize, counts: Counts<'a>, element_bytes: usize) -> Self {
        let (operation, row_ranks) = (Operation::BuiltIn, ranks.isqrt().max(1));
        Self {
            collective,
            ranks,
            root: 0,
            counts,
            receives: None,
            element_bytes,
            in_place: false,
            operation,
            row_ranks,
            hosts: None,
        }
    }

    /// The hosts, if a two-phase algorithm can follow them. Blocks need a grid, and ordered operands their order.
    pub fn usable_hosts(&self) -> Option<&'a Hosts> {
        self.hosts.filter(|hosts| match self.collective.has_blocks() {
            true => hosts.width().is_some(),
            false => self.operation != Operation::Ordered || hosts.in_order(),
        })
    }

    /// The elements in all blocks together, or the whole length.
    #[inline]
    pub fn len(&self) -> usize {
        self.counts.offset(if self.collective.has_blocks() { self.ranks } else { 1 })
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same in bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len() * self.element_bytes
    }

    /// The elements that `rank` needs in its input and output buffers.
    #[inline]
    pub fn buffer_lens(&self, rank: usize) -> [usize; 2] {
        use Collective::*;
        let (all, own) = (self.len(), if self.collective.has_blocks() { self.counts.count(rank) } else { 0 });
        let at_root = if rank == self.root { all } else { 0 };
        let [input, output] = match self.collective {
            Barrier | Bcast => [0, all],
            Scatter | Scatterv => [at_root, own],
            Gather | Gatherv => [own, at_root],
            Allgather | Allgatherv => [own, all],
            Alltoall | Alltoallv => [all, self.receives.unwrap_or(self.counts).offset(self.ranks)],
            Reduce => [all, at_root],
            ReduceScatter => [all, own],
            Allreduce | Scan | Exscan => [all, all],
        };
        if self.in_place { [0, input.max(output)] } else { [input, output] }
    }
}
