//! What can be asked of a primitive of any family.

use tapegrad_core::Family;

use super::Primitive;

macro_rules! families {
    ($($variant:ident),*) => {
        /// The pattern of every primitive that belongs to a family.
        macro_rules! any_family {
            () => { $(Primitive::$variant(_))|* };
        }
        pub(crate) use any_family;

        impl Primitive {
            /// Its description, if it belongs to a family.
            pub fn family(&self) -> Option<&dyn Family> {
                match self {
                    $(Self::$variant(op) => Some(op),)*
                    _ => None,
                }
            }

            /// The same, to be changed.
            pub fn family_mut(&mut self) -> Option<&mut dyn Family> {
                match self {
                    $(Self::$variant(op) => Some(op),)*
                    _ => None,
                }
            }
        }
    };
}

families!(
    Scan,
    Search,
    Sort,
    Index,
    Conv,
    Resample,
    Pool,
    UnfoldBackward,
    Triangular,
    Linalg,
    Fft,
    Sparse,
    Quantized,
    Adam,
    Softmax,
    CrossEntropy,
    Norm,
    Attention,
    Rnn,
    Distance
);
