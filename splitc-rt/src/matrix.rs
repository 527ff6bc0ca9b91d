//! Two-dimensional spread arrays. Every tiling is a block-cyclic array of whole tiles.

use amlink_am::{Error, ErrorKind, GlobalPtr, Pod, Result};

use crate::layout::{Deal, Divisor, Layout};
use crate::{SplitC, Spread};

/// How a matrix is cut into tiles. Tiles are dealt out to the ranks in turn, row by row, and each lies in one piece,
/// row by row. Those at the edges are padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tiling {
    /// Single elements.
    Cyclic,
    /// Whole rows, dealt out as the layout says.
    Rows(Layout),
    /// Whole columns, dealt out as the layout says.
    Columns(Layout),
    /// Tiles of this height and width.
    Tiles(usize, usize),
}

/// A two-dimensional array spread over all ranks. This is a handle, as [`Spread`] is.
///
/// ```
/// use splitc_rt::Tiling;
///
/// splitc_rt::run(|sc| {
///     let products = sc.matrix::<usize>(8, 8, Tiling::Tiles(2, 2))?; // collective
///     for (row, column) in products.mine() {
///         sc.write(products.at(row, column), row * column)?;
///     }
///     sc.barrier()?;
///     assert_eq!(sc.read(products.at(6, 7))?, 42);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Matrix<T> {
    tiles: Spread<T>,
    shape: [usize; 2],
    tile: [Divisor; 2],
    tiles_across: Divisor,
}

impl<T> AsRef<Spread<T>> for Matrix<T> {
    fn as_ref(&self) -> &Spread<T> {
        &self.tiles
    }
}

impl<T> Matrix<T> {
    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        self.shape.into()
    }

    /// The height and the width of a tile.
    pub fn tile_shape(&self) -> (usize, usize) {
        self.tile.map(Divisor::get).into()
    }

    /// Points at an element. If there is none, any access through the pointer gives an error.
    #[inline]
    pub fn at(&self, row: usize, column: usize) -> GlobalPtr<T> {
        if row >= self.shape[0] || column >= self.shape[1] {
            return self
                .tiles
                .at(row.saturating_mul(self.shape[1]).saturating_add(column).max(self.tiles.len()));
        }
        let ([height, width], across) = (self.tile, self.tiles_across.get());
        let ((tile_row, y), (tile_column, x)) = (height.split(row), width.split(column));
        self.tiles.at(((tile_row * across + tile_column) * height.get() + y) * width.get() + x)
    }

    /// The first row and column of each tile that this rank owns, in the order in which its part holds them.
    pub fn my_tiles(&self) -> impl Iterator<Item = (usize, usize)> + Clone + use<T> {
        let ((height, width), across, Spread { deal, me, .. }) =
            (self.tile_shape(), self.tiles_across, &self.tiles);
        let tiles = (*me..deal.len / (height * width)).step_by(deal.ranks.get());
        tiles.map(move |tile| across.split(tile)).map(move |(down, along)| (down * height, along * width))
    }

    /// The row and column of each element that this rank owns: Split-C's `for_my_2D`. An element's place in the rank's
    /// part is the [`GlobalPtr::index`] of its pointer.
    pub fn mine(&self) -> impl Iterator<Item = (usize, usize)> + Clone + use<T> {
        let ((height, width), (rows, columns)) = (self.tile_shape(), self.shape());
        self.my_tiles().flat_map(move |(top, left)| {
            (top..rows.min(top + height))
                .flat_map(move |row| (left..columns.min(left + width)).map(move |column| (row, column)))
        })
    }
}

/// # Matrices
impl SplitC<'_> {
    /// Collective. Allocates a matrix of zeroed elements.
    ///
    /// # Errors
    /// As [`SplitC::spread`].
    #[track_caller]
    pub fn matrix<T: Pod>(&self, rows: usize, columns: usize, tiling: Tiling) -> Result<Matrix<T>> {
        let block = |len, layout| Deal::new(len, layout, self.ranks()).map(|deal| deal.block.get());
        let [height, width] = match tiling {
            Tiling::Cyclic => [1, 1],
            Tiling::Rows(layout) => [block(rows, layout)?, columns.max(1)],
            Tiling::Columns(layout) => [rows.max(1), block(columns, layout)?],
            Tiling::Tiles(height, width) => [height, width],
        };
        let shape = format!("{rows} by {columns} elements in tiles of {height} by {width}");
        if height == 0 || width == 0 {
            return Err(Error::new(ErrorKind::OutOfRange, format!("there cannot be {shape}")));
        }
        let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
        let Some(len) = [width, down, across].into_iter().try_fold(height, usize::checked_mul) else {
            return Err(Error::new(ErrorKind::Limit, format!("{shape} do not fit any memory")));
        };
        let tiles =
            self.deal_out(Deal::new(len, Layout::BlockCyclic(height * width), self.ranks())?, &shape)?;
        Ok(Matrix {
            tiles,
            shape: [rows, columns],
            tile: [height, width].map(Divisor::new),
            tiles_across: Divisor::new(across),
        })
    }
}
