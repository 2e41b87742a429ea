//! The tables of bindings, one file per op family.

use crate::binding::Binding;

/// What every table needs.
mod prelude {
    pub(super) use tapegrad_tensor::*;

    pub(super) use crate::argument::{Argument, Ints, Mut, Operand, Rest, arguments, choices, dims};
    pub(super) use crate::binding::{bindings, given};
    pub(super) use crate::outcome::{Outcome, fields};
    pub(super) use crate::value::Value;
}

macro_rules! families {
    ($($family:ident,)*) => {
        $(mod $family;)*

        pub(crate) fn bindings() -> Vec<Binding> {
            let mut table = Vec::new();
            $($family::bindings(&mut table);)*
            table
        }
    };
}

families! {
    activation,
    arithmetic,
    conv,
    convert,
    creation,
    elementwise,
    fused,
    fft,
    indexing,
    loss,
    inspect,
    linalg,
    operators,
    random,
    matmul,
    reduce,
    sort,
    diagonal,
    einsum,
    grid,
    grid_sample,
    pad,
    pool,
    product,
    rearrange,
    resample,
    shape,
    split,
    unfold,
    view,
}
