//! The primitives that change only a layout, and so are the same on every device.

use smallvec::SmallVec;
use tapegrad_core::{Layout, Sizes, Span};

/// One span per dimension.
pub type Spans = SmallVec<[Span; 4]>;

/// A way to look at a tensor's elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// The same row-major order under this shape.
    Reshape(Sizes),
    /// Dimension `i` of the result is this list's `i`-th of the input.
    Permute(Sizes),
    /// Broadcast to this shape.
    Expand(Sizes),
    /// One span of each dimension.
    Slice(Spans),
    /// The windows of `size` elements that start every `step` along `dim`. A new last dimension runs along them.
    #[allow(missing_docs, reason = "the variant's comment covers its fields")]
    Unfold { dim: usize, size: usize, step: usize },
    /// The main diagonal of the last two dimensions, which are equally long.
    Diagonal,
}

impl View {
    /// The layout of the view. It is `None` if strides cannot express it, and never for a row-major input.
    pub fn of(&self, layout: &Layout) -> Option<Layout> {
        Some(match self {
            Self::Reshape(shape) => layout.reshape(shape)?,
            Self::Permute(dims) => layout.permute(dims),
            Self::Expand(shape) => layout.broadcast(shape),
            Self::Slice(spans) => layout.slice(spans),
            &Self::Unfold { dim, size, step } => {
                let mut starts =
                    layout.clone().narrow(dim, Span { start: 0, len: (layout.shape[dim] - size) / step + 1, step });
                starts.shape.push(size);
                starts.strides.push(layout.strides[dim]);
                starts
            }
            Self::Diagonal => {
                let mut diagonal = layout.clone();
                diagonal.shape.pop();
                let across = diagonal.strides.pop()?;
                *diagonal.strides.last_mut()? += across;
                diagonal
            }
        })
    }
}

/// The layout that reads the bytes of the last dimension as elements of `to` bytes, not `from`. It is `None` if
/// strides cannot express it, and never for a row-major input at offset 0.
pub(crate) fn bitcast(layout: &Layout, from: usize, to: usize) -> Option<Layout> {
    let mut layout = layout.clone();
    if from != to {
        let last = layout.rank() - 1;
        let rescale = |count: usize| (count * from).is_multiple_of(to).then(|| count * from / to);
        if layout.shape.contains(&0) {
            layout.shape[last] = rescale(layout.shape[last])?;
            return Some(Layout::contiguous(&layout.shape));
        }
        if layout.strides[last] != 1 && layout.shape[last] != 1 {
            return None;
        }
        (layout.shape[last], layout.strides[last]) = (rescale(layout.shape[last])?, 1);
        layout.offset = rescale(layout.offset)?;
        for stride in &mut layout.strides[..last] {
            *stride = rescale(*stride)?;
        }
    }
    Some(layout)
}
