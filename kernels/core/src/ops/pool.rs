//! The windows of pooling.

use crate::Span;

/// Where the windows of one dimension lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Window `i` holds the positions `i * stride - padding + k * dilation`, for `k` below `size`, that exist.
    #[allow(missing_docs)]
    Sliding { size: usize, stride: usize, padding: usize, dilation: usize },
    /// Window `i` runs from `floor(i * inputs / outputs)` to `ceil((i + 1) * inputs / outputs)`.
    Adaptive,
}

impl Windows {
    /// The input positions in window `at` of `outputs`. Dilation can leave a window empty.
    pub fn span(self, at: usize, inputs: usize, outputs: usize) -> Span {
        match self {
            Self::Sliding { size, stride, padding, dilation } => {
                let before = |padded: usize| padded.saturating_sub(at * stride).div_ceil(dilation).min(size);
                let skipped = before(padding);
                let end = before(padding + inputs);
                let start = if skipped < end { at * stride + skipped * dilation - padding } else { 0 };
                Span { start, len: end - skipped, step: dilation }
            }
            Self::Adaptive => {
                let at = at as u128;
                let inputs = inputs as u128;
                let outputs = outputs as u128;
                let start = at * inputs / outputs;
                let end = ((at + 1) * inputs).div_ceil(outputs);
                Span::new(start as usize, (end - start) as usize)
            }
        }
    }
}
