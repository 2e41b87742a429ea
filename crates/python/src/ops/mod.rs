//! The tables of bindings, in the folders that the ops have.

/// What every table needs.
mod prelude {
    pub(super) use tapegrad_tensor::*;

    pub(super) use crate::argument::{Argument, Ints, Mut, Operand, Rest, arguments, choices, dims};
    pub(super) use crate::binding::{bindings, given};
    pub(super) use crate::outcome::{Outcome, fields};
    pub(super) use crate::value::Value;
}

/// Declares modules, and a `bindings` that adds all of theirs to a table.
macro_rules! families {
    ($($family:ident,)*) => {
        $(mod $family;)*

        pub(crate) fn bindings(table: &mut Vec<$crate::binding::Binding>) {
            $($family::bindings(table);)*
        }
    };
}

use families;

families! {
    create,
    elementwise,
    shape,
    index,
    reduce,
    linalg,
    nn,
    signal,
}
