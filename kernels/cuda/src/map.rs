//! Launches element-wise kernels: the Rust side of `map.cuh`.

use tapegrad_core::{Constant, DType, Layout, Result, Sizes};

use crate::launch::{Param, Walk, Words};
use crate::variant::Access;
use crate::{Array, Buffer, OnDevice};

/// An input of an element-wise kernel. A constant travels with the launch.
pub type Operand<'a> = tapegrad_core::Operand<'a, Buffer>;

impl Param for Operand<'_> {
    fn write(&self, words: &mut Words) {
        self.array().write(words);
        match *self {
            Self::Array(_) => words.extend([0; 3]),
            Self::Constant(Constant { number, integer }) => {
                words.extend([number.re.to_bits(), number.im.to_bits(), integer as u64])
            }
        }
    }
}

/// Fills `output` by the kernel `name`, which computes on values of `dtype`. `M` counts the inputs and the output.
/// An input may be the output itself.
pub(crate) fn map<const M: usize>(
    name: &'static str,
    dtype: DType,
    inputs: &[Operand<'_>],
    output: &Array,
) -> Result<()> {
    let shape = output.shape();
    let order = output.layout.order();
    let arrays: [_; M] = std::array::from_fn(|k| inputs.get(k).map_or(Some(output), Operand::array));
    let arranged = |layout: &Layout| layout.broadcast(shape).permute(&order).strides;
    let strides = arrays.map(|array| array.map_or(Sizes::from_elem(0, shape.len()), |array| arranged(&array.layout)));
    let walk = Walk::new(&output.layout.permute(&order).shape, strides.each_ref().map(|strides| &strides[..]))?;
    let access = Access::in_packs(output.numel(), arrays.into_iter().flatten()).along(&walk);
    output.context().launch(name, dtype, access.threads(), &[&Map { inputs, output, walk }])
}

struct Map<'a, const M: usize> {
    inputs: &'a [Operand<'a>],
    output: &'a Array,
    walk: Walk<M>,
}

impl<const M: usize> Param for Map<'_, M> {
    fn write(&self, words: &mut Words) {
        self.inputs.iter().for_each(|input| input.write(words));
        self.output.write(words);
        self.walk.write(words);
    }
}
