//! Element-wise ops: one kernel for each op of the shared table.

use std::sync::LazyLock;

use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{DType, Layout, Result, broadcast};

use crate::{Array, Context, Operand};

/// Applies `op` in `dtype`. Operands broadcast, and those of another dtype are converted as they are read.
pub fn map(context: &'static Context, op: Op, dtype: DType, operands: &[Operand<'_>]) -> Result<Array> {
    let layouts = operands.iter().filter_map(Operand::array).map(|array| &array.layout);
    let shape = broadcast(layouts.clone().map(|layout| &layout.shape[..])).expect("the operands broadcast");
    let out = context.allocate(op.output(dtype), Layout::of_map(&shape, layouts))?;
    map_into(op, dtype, operands, &out)?;
    Ok(out)
}

/// The same, written over `out`, which must be the caller's own and may be one of the operands.
pub fn map_into(op: Op, dtype: DType, operands: &[Operand<'_>], out: &Array) -> Result<()> {
    let run = match operands.len() {
        1 => crate::map::map::<2>,
        2 => crate::map::map::<3>,
        _ => crate::map::map::<4>,
    };
    run(kernel_name(op), dtype, operands, out)
}

/// The name of an op's kernel, which is that of its variant.
pub fn kernel_name(op: Op) -> &'static str {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| Op::ALL.iter().map(|op| format!("{op:?}")).collect());
    &NAMES[op as usize]
}
