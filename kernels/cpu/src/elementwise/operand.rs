//! An operand of an element-wise op, read in the memory order of the result.

use crate::iterate::{Reader, widener};
use crate::threads::GRAIN;
use crate::{Array, Buffer, Layout, Result, Wide};

/// Elements per tile. Choosing the op's loop costs as much as running it over a few hundred.
pub(crate) const TILE: usize = 1024;
/// The longest pattern that is written out once, rather than gathered for each tile.
const LONGEST_PERIOD: usize = 4 * TILE;

pub(super) enum Operand<'a, W> {
    /// It lies as the result does, and is of the wide type.
    Adjacent(&'a [W]),
    /// It repeats, as a scalar or a bias does. Here is one period, and a tile more.
    Periodic(Buffer, usize),
    /// It [lay across](lies_across) the result. Here is a copy that lies as the result does.
    Rearranged(Box<Array>),
    Gathered(Box<Reader<'a, W>>),
}

/// Whether all of `x` is one stored element.
#[inline]
pub(crate) fn is_single(x: &Array) -> bool {
    x.layout.shape.iter().zip(&x.layout.strides).all(|(&size, &step)| size == 1 || step == 0)
}

/// The bytes of the first element of `x`.
#[inline]
pub(super) fn single_bytes(x: &Array) -> &[u8] {
    let size = x.dtype.size();
    &x.buffer.as_slice()[x.layout.offset * size..][..size]
}

/// The first element of `x`, as `W`.
#[inline]
pub(crate) fn single_value<W: Wide>(x: &Array) -> W {
    let mut value = [W::zero()];
    widener::<W>(x.dtype)(single_bytes(x), &mut value);
    value[0]
}

/// Whether `x` is a large transpose of the `result`. Gathering it would fetch a cache line for each element, so it is
/// quicker to copy it first, square by square.
fn lies_across(x: &Layout, result: &Layout) -> bool {
    /// With a shorter stride, neighbouring elements mostly share a cache line.
    const SHORTEST_STRIDE: usize = 16;

    let innermost = |layout: &Layout| (0..layout.rank()).find(|&dim| layout.strides[dim] == 1 && layout.shape[dim] > 1);
    result.numel() >= GRAIN
        && x.shape == result.shape
        && innermost(x).is_some_and(|dim| x.shape[dim] >= SHORTEST_STRIDE)
        && innermost(result).is_some_and(|dim| x.strides[dim] >= SHORTEST_STRIDE)
}

impl<'a, W: Wide> Operand<'a, W> {
    #[inline]
    pub(super) fn new(x: &'a Array, result: &Layout) -> Result<Self> {
        if x.dtype == W::DTYPE && x.layout.lies_like(result) {
            Ok(Self::Adjacent(x.data()))
        } else {
            Self::spread(x, result)
        }
    }

    fn spread(x: &'a Array, result: &Layout) -> Result<Self> {
        let count = result.numel();
        if is_single(x) {
            let mut tile = Buffer::scratch::<W>(count.min(TILE))?;
            tile.as_mut_slice().fill(single_value::<W>(x));
            return Ok(Self::Periodic(tile, 1));
        }
        if lies_across(&x.layout, result) {
            return Ok(Self::Rearranged(Box::new(x.arranged(x.dtype, &result.order())?)));
        }
        let layout = x.layout.broadcast(&result.shape).permute(&result.order());
        let changing = layout.shape.iter().zip(&layout.strides).skip_while(|&(&size, &step)| size == 1 || step == 0);
        let period = changing.map(|(size, _)| size).product();
        let reader = Reader::new(x, &layout);
        if period > LONGEST_PERIOD || period == count {
            return Ok(Self::Gathered(Box::new(reader)));
        }
        let mut values = Buffer::scratch::<W>(count.min(period + TILE))?;
        reader.fill(0, values.as_mut_slice());
        Ok(Self::Periodic(values, period))
    }

    /// A task's own copy of an operand that has a short period. Writing that out again takes less time than fetching all
    /// of it from the core that wrote it first.
    #[inline(never)]
    pub(super) fn for_task(&self) -> Result<Option<Self>> {
        let Self::Periodic(values, period @ ..TILE) = self else { return Ok(None) };
        let values = values.as_slice::<W>();
        let mut copy = Buffer::scratch::<W>(values.len())?;
        let own = copy.as_mut_slice::<W>();
        own[..*period].copy_from_slice(&values[..*period]);
        let mut done = *period;
        while done < own.len() {
            own.copy_within(..done.min(own.len() - done), done);
            done *= 2;
        }
        Ok(Some(Self::Periodic(copy, *period)))
    }

    /// How many of `len` elements from position `start` are best read at once.
    #[inline(always)]
    pub(super) fn reach(&self, start: usize, len: usize) -> usize {
        if let Self::Gathered(reader) = self { reader.reach(start, len) } else { len }
    }

    /// `len` elements from position `start`. Unless they are adjacent, `tile` has room for just as many.
    #[inline(always)]
    pub(super) fn read<'t>(&'t self, start: usize, len: usize, tile: &'t mut [W]) -> &'t [W] {
        match self {
            Self::Adjacent(values) => &values[start..][..len],
            Self::Periodic(values, 1) => &values.as_slice()[..len],
            Self::Periodic(values, period) => &values.as_slice()[start % period..][..len],
            Self::Rearranged(copy) if copy.dtype == W::DTYPE => &copy.data()[start..][..len],
            Self::Rearranged(copy) => {
                let size = copy.dtype.size();
                widener::<W>(copy.dtype)(&copy.bytes()[start * size..][..len * size], tile);
                tile
            }
            Self::Gathered(reader) => reader.read(start, tile),
        }
    }
}
