//! Adam and AdamW: one launch for all parameters, which a table describes.

use tapegrad_core::ops::adam::{AdamKernels, Update};
use tapegrad_core::{DType, Result};

use crate::catalog::wide;
use crate::launch::{Param, Words, Work};
use crate::{Array, Buffer, Context, copy};

/// The elements that a block updates.
const PIECE: usize = 2048;

impl AdamKernels<Buffer> for &'static Context {
    fn adam(self, updates: &mut [Update<'_, Array>], condition: Option<&Array>) -> Result<()> {
        for dtype in [DType::F32, DType::F64] {
            let mut table = Words::default();
            let mut grads = Vec::new();
            let mut pieces = 0;
            for update in updates.iter_mut().filter(|update| wide(update.grad.dtype) == dtype) {
                let order = update.state[0].layout.order();
                for array in &mut update.state {
                    if !(array.is_writable() && array.layout.is_ordered(&order)) {
                        **array = copy::copy(array, array.dtype, &order)?;
                    }
                }
                let grad = update.grad.arranged(update.grad.dtype, &order)?;
                let c = update.coefficients;
                (0..4).for_each(|k| update.state.get(k).map(|array| &**array).write(&mut table));
                grad.write(&mut table);
                [grad.numel(), pieces].write(&mut table);
                [c.grad_scale, c.coupled_decay, c.shrink, c.betas[0], c.betas[1], c.step_size, c.root_scale, c.eps]
                    .write(&mut table);
                pieces += grad.numel().div_ceil(PIECE);
                grads.push(grad);
            }
            if !grads.is_empty() {
                let table = self.table(table.values.iter().map(|&word| word as i64))?;
                self.launch("adam", dtype, Work::whole_blocks(pieces), &[&table, &grads.len(), &condition])?;
            }
        }
        Ok(())
    }
}
