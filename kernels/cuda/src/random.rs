//! Random arrays, from the same words as on the CPU.

use tapegrad_core::ops::random::{Distribution, Stream, uniform_limit};
use tapegrad_core::{DType, Result};

use crate::launch::{Param, Words, Work};
use crate::{Array, Context};

impl Param for Stream {
    fn write(&self, words: &mut Words) {
        words.extend([self.key, self.counter]);
    }
}

/// The share `p` of all words lies below this.
pub(crate) fn threshold(p: f64) -> u64 {
    (p * (1u64 << 32) as f64) as u64
}

/// A row-major array of independent draws.
pub fn fill(
    context: &'static Context,
    distribution: Distribution,
    stream: Stream,
    dtype: DType,
    shape: &[usize],
) -> Result<Array> {
    let out = context.empty(dtype, shape)?;
    let len = out.numel();
    let real = if dtype.to_real() == DType::F64 { DType::F64 } else { DType::F32 };
    let work = Work::threads(distribution.blocks(dtype, len) as usize);
    match distribution {
        Distribution::Uniform { low, high } => {
            let limit = uniform_limit(low, high, dtype);
            context.launch("uniform", real, work, &[&stream, &out, &len, &low, &(high - low), &limit])
        }
        Distribution::Normal { mean, std } => context.launch("normal", real, work, &[&stream, &out, &len, &mean, &std]),
        Distribution::Bernoulli { p, value } => {
            context.launch("bernoulli", real, work, &[&stream, &out, &len, &threshold(p), &value])
        }
        Distribution::Integers { low, high } => {
            let count = high.abs_diff(low).wrapping_add(1);
            context.launch("integers", DType::I64, work, &[&stream, &out, &len, &low, &count])
        }
    }?;
    Ok(out)
}
