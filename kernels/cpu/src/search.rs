//! The positions of extremes, and of the elements that are not zero.

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::ops::search::SearchKernels;

use crate::combine::{Combine, Number};
use crate::element::with_wide;
use crate::{Array, Bool, Buffer, Cpu, DType, Result, lanes};

impl SearchKernels<Buffer> for Cpu {
    fn arg_extreme(self, x: &Array, dim: usize, largest: bool) -> Result<Array> {
        with_wide!(x.dtype, W => arg_extreme_as::<W>(x, dim, if largest { Op::Max } else { Op::Min }))
    }

    fn nonzero(self, x: &Array) -> Result<Array> {
        let mask = x.cast(DType::Bool)?.contiguous()?;
        let flags = &mask.data::<Bool>()[..mask.numel()];
        let count = flags.iter().filter(|flag| flag.0 != 0).count();
        let mut out = Array::empty(DType::I64, &[count])?;
        let positions = &mut out.data_mut::<i64>()[..count];
        let mut found = 0;
        for (position, flag) in flags.iter().enumerate() {
            // Writing always, and moving on only after a hit, leaves no branch on the data to mispredict.
            let Some(slot) = positions.get_mut(found) else { break };
            *slot = position as i64;
            found += usize::from(flag.0 != 0);
        }
        Ok(out)
    }
}

fn arg_extreme_as<W: Number>(x: &Array, dim: usize, op: Op) -> Result<Array> {
    // Extremes vectorise, and positions do not: so find the best block first, and search only that.
    // A longer block would make the first step quicker and the second slower.
    const BLOCK: usize = 256;
    let len = x.shape()[dim];
    lanes::map::<W, i64>(x, dim, 1, |lanes, results| {
        for (lane, result) in lanes.chunks(len).zip(results) {
            let mut best = lane[0];
            let mut start = 0;
            for (block, values) in lane.chunks(BLOCK).enumerate() {
                let mut extreme = [best];
                op.fold_rows(&mut extreme, values, BLOCK);
                if !best.is_unordered() && op.apply(best, extreme[0]) != best {
                    best = extreme[0];
                    start = block * BLOCK;
                }
            }
            let within = lane[start..].iter().take_while(|&&value| value != best && !value.is_unordered()).count();
            *result = (start + within) as i64;
        }
        Ok(())
    })
}
