//! Datatypes: descriptions of data that does not lie in one run.

mod array;
pub mod basic;
pub mod external;
pub mod float;
pub mod map;
pub mod shape;

use std::sync::Arc;

pub use array::{Distribution, Order};
use basic::Basic;
use map::Map;
use shape::Shape;

use crate::Result;

/// Says which bytes of a buffer take part in a call, and in what order. It needs no commit, and clones are cheap.
///
/// [`Equivalence::equivalent_datatype`](crate::Equivalence) gives that of an element, and a [`View`](crate::View) applies
/// one to a slice.
///
/// ```
/// use amlink_mpi::{Datatype, Equivalence};
///
/// let column = Datatype::vector(3, 1, 4, &f64::equivalent_datatype())?; // of a matrix with 3 rows of 4
/// assert_eq!(column.size(), 3 * size_of::<f64>());
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
/// Each constructor gives [`Count`](crate::ErrorClass::Count) for a type that no memory could hold.
#[derive(Clone, Debug)]
pub struct Datatype(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    map: Map,
    recipe: Recipe,
    /// What all its elements are, if they are alike.
    basic: Option<Basic>,
    elements: usize,
    /// For the C library, which has several names for one kind of element.
    label: usize,
    /// For an element whose value is shorter in `external32`: its bytes there.
    external_bytes: Option<usize>,
}

/// How a datatype was made. Each variant holds the arguments of the constructor of that name.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the constructors describe them")]
pub enum Recipe {
    /// It is that of an element.
    Named,
    Contiguous {
        count: usize,
        of: Datatype,
    },
    Vector {
        count: usize,
        block: usize,
        stride: isize,
        of: Datatype,
    },
    HeterogeneousVector {
        count: usize,
        block: usize,
        stride: isize,
        of: Datatype,
    },
    Indexed {
        blocks: Vec<(isize, usize)>,
        of: Datatype,
    },
    HeterogeneousIndexed {
        blocks: Vec<(isize, usize)>,
        of: Datatype,
    },
    Structured {
        fields: Vec<(isize, usize, Datatype)>,
    },
    Subarray {
        sizes: Vec<usize>,
        subsizes: Vec<usize>,
        starts: Vec<usize>,
        order: Order,
        of: Datatype,
    },
    DistributedArray {
        rank: usize,
        sizes: Vec<usize>,
        distributions: Vec<Distribution>,
        grid: Vec<usize>,
        order: Order,
        of: Datatype,
    },
    Resized {
        lower_bound: isize,
        extent: isize,
        of: Datatype,
    },
}

impl Recipe {
    /// The one type that it is made of.
    fn of(&self) -> Option<&Datatype> {
        use Recipe::*;
        match self {
            Named | Structured { .. } => None,
            Contiguous { of, .. }
            | Vector { of, .. }
            | HeterogeneousVector { of, .. }
            | Indexed { of, .. }
            | HeterogeneousIndexed { of, .. }
            | Subarray { of, .. }
            | DistributedArray { of, .. }
            | Resized { of, .. } => Some(of),
        }
    }
}

/// The datatype of an element, with a label that [`label`] gives back.
pub fn named(basic: Basic, label: usize) -> Datatype {
    narrowed(basic, label, None)
}

/// The same for an integer that may have fewer bytes in `external32`.
pub fn narrowed(basic: Basic, label: usize, external_bytes: Option<usize>) -> Datatype {
    let (map, elements) = (basic.map().expect("an element is small"), 1 + usize::from(basic.parts().1 > 0));
    Datatype(Arc::new(Inner {
        map,
        recipe: Recipe::Named,
        basic: Some(basic),
        elements,
        label,
        external_bytes,
    }))
}

/// The label of an element's datatype, or 0.
pub fn label(datatype: &Datatype) -> usize {
    datatype.0.label
}

/// The shape of `count` items, one after another.
#[inline(always)]
pub fn shape(datatype: &Datatype, count: usize) -> Result<Shape> {
    datatype.0.map.shape.repeat(count, datatype.extent())
}

impl Datatype {
    /// One element that no operation applies to.
    pub(crate) fn opaque(bytes: usize, alignment: usize) -> Self {
        Self(Arc::new(Inner {
            map: Map::basic(bytes, alignment),
            recipe: Recipe::Named,
            basic: None,
            elements: 1,
            label: 0,
            external_bytes: None,
        }))
    }

    fn derive(map: Map, recipe: Recipe) -> Self {
        let (basic, elements) = match (&recipe, recipe.of()) {
            (Recipe::Structured { fields }, _) => {
                let mut kinds =
                    fields.iter().filter(|(_, count, of)| count * of.size() > 0).map(|(.., of)| of.0.basic);
                let first = kinds.next().flatten();
                let elements = fields.iter().map(|(_, count, of)| count * of.0.elements).sum();
                (first.filter(|_| kinds.all(|kind| kind == first)), elements)
            }
            (_, of) => {
                of.map_or((None, 0), |of| (of.0.basic, map.shape.bytes / of.size().max(1) * of.0.elements))
            }
        };
        Self(Arc::new(Inner { map, recipe, basic, elements, label: 0, external_bytes: None }))
    }

    pub(crate) fn map(&self) -> &Map {
        &self.0.map
    }

    #[inline]
    pub(crate) fn basic(&self) -> Option<Basic> {
        self.0.basic
    }

    /// `count` items, one after another.
    pub fn contiguous(count: usize, of: &Self) -> Result<Self> {
        Ok(Self::derive(of.map().times(count)?, Recipe::Contiguous { count, of: of.clone() }))
    }

    /// `count` blocks of `block` items, whose starts are `stride` items apart.
    pub fn vector(count: usize, block: usize, stride: isize, of: &Self) -> Result<Self> {
        let map = of.map().times(block)?.repeat(count, of.map().extents(stride)?)?;
        Ok(Self::derive(map, Recipe::Vector { count, block, stride, of: of.clone() }))
    }

    /// [`Datatype::vector`] with the stride in bytes.
    pub fn heterogeneous_vector(count: usize, block: usize, stride: isize, of: &Self) -> Result<Self> {
        let map = of.map().times(block)?.repeat(count, stride)?;
        Ok(Self::derive(map, Recipe::HeterogeneousVector { count, block, stride, of: of.clone() }))
    }

    /// Blocks, each given by its start and its length, in items.
    pub fn indexed(blocks: &[(isize, usize)], of: &Self) -> Result<Self> {
        let map =
            Map::join(blocks.iter().map(|&(at, len)| of.map().times(len)?.shift(of.map().extents(at)?)))?;
        Ok(Self::derive(map, Recipe::Indexed { blocks: blocks.into(), of: of.clone() }))
    }

    /// [`Datatype::indexed`] with the starts in bytes.
    pub fn heterogeneous_indexed(blocks: &[(isize, usize)], of: &Self) -> Result<Self> {
        let map = Map::join(blocks.iter().map(|&(at, len)| of.map().times(len)?.shift(at)))?;
        Ok(Self::derive(map, Recipe::HeterogeneousIndexed { blocks: blocks.into(), of: of.clone() }))
    }

    /// Fields, each given by its offset in bytes, its number of items and their type. It is padded as a C structure is.
    pub fn structured(fields: &[(isize, usize, Self)]) -> Result<Self> {
        let map = Map::join(fields.iter().map(|(at, len, of)| of.map().times(*len)?.shift(*at)))?.padded()?;
        Ok(Self::derive(map, Recipe::Structured { fields: fields.into() }))
    }

    /// The box of `subsizes` items from `starts`, in an array of `sizes`.
    ///
    /// # Errors
    /// [`Dims`](crate::ErrorClass::Dims) for lists of different lengths; [`Arg`](crate::ErrorClass::Arg) if the box does not fit.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        of: &Self,
    ) -> Result<Self> {
        let map = array::subarray(sizes, subsizes, starts, order, of.map())?;
        let (sizes, subsizes, starts) = (sizes.into(), subsizes.into(), starts.into());
        Ok(Self::derive(map, Recipe::Subarray { sizes, subsizes, starts, order, of: of.clone() }))
    }

    /// The part of an array of `sizes` that falls to `rank`, in a `grid` of processes that is numbered row by row.
    ///
    /// # Errors
    /// [`Dims`](crate::ErrorClass::Dims) for lists of different lengths; [`Arg`](crate::ErrorClass::Arg) if there is no
    /// such rank, or the blocks do not cover the array.
    pub fn distributed_array(
        rank: usize,
        sizes: &[usize],
        distributions: &[Distribution],
        grid: &[usize],
        order: Order,
        of: &Self,
    ) -> Result<Self> {
        let map = array::distributed(rank, sizes, distributions, grid, order, of.map())?;
        let (sizes, distributions, grid) = (sizes.into(), distributions.into(), grid.into());
        Ok(Self::derive(
            map,
            Recipe::DistributedArray { rank, sizes, distributions, grid, order, of: of.clone() },
        ))
    }

    /// The same bytes, repeating every `extent` bytes.
    pub fn resized(lower_bound: isize, extent: isize, of: &Self) -> Result<Self> {
        let map = of.map().clone().resize(lower_bound, extent)?;
        Ok(Self::derive(map, Recipe::Resized { lower_bound, extent, of: of.clone() }))
    }

    /// How it was made.
    pub fn recipe(&self) -> &Recipe {
        &self.0.recipe
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.map.shape.bytes
    }

    /// The offset at which an item counts as starting.
    pub fn lower_bound(&self) -> isize {
        self.0.map.lower_bound()
    }

    /// The distance in bytes from one item to the next.
    #[inline(always)]
    pub fn extent(&self) -> isize {
        self.0.map.extent()
    }

    /// The offsets from an item's lowest byte of data to just past its highest.
    pub fn true_bounds(&self) -> std::ops::Range<isize> {
        let Shape { start, span, .. } = self.0.map.shape;
        start..start + span as isize
    }

    /// The elements in the first `bytes` of data, unless those end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |datatype| [datatype.size(), datatype.0.elements], false)
    }

    /// The bytes in the first `elements` of data.
    pub fn bytes_in(&self, elements: usize) -> Option<usize> {
        self.convert(elements, |datatype| [datatype.0.elements, datatype.size()], true)
    }

    /// Turns an amount in one unit into the other. `units` gives both for an item.
    fn convert(&self, amount: usize, units: fn(&Self) -> [usize; 2], to_bytes: bool) -> Option<usize> {
        let [from, to] = units(self);
        let Some(items) = amount.checked_div(from) else { return (amount == 0).then_some(0) };
        let (mut rest, mut total) = (amount % from, items.checked_mul(to)?);
        match (self.recipe(), self.recipe().of()) {
            _ if rest == 0 => {}
            (_, Some(of)) => total += of.convert(rest, units, to_bytes)?,
            (Recipe::Structured { fields }, _) => {
                for (_, count, of) in fields {
                    let part = rest.min(count * units(of)[0]);
                    (rest, total) = (rest - part, total + of.convert(part, units, to_bytes)?);
                }
            }
            _ => {
                let (first, _) = self.basic()?.parts();
                total +=
                    if to_bytes { first } else { (self.0.elements == 2 && rest == first).then_some(1)? };
            }
        }
        Some(total)
    }
}
