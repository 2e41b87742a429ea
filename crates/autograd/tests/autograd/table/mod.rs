//! The op table. A row drives every kind of test: values and gradients against a recording of PyTorch, gradcheck to
//! first and second order, strided inputs, the transforms, the narrow dtypes and other devices.

use crate::harness::Row;

/// Makes one test of the `rows` of each file in a folder, and gathers them as the folder's own `rows`.
macro_rules! families {
    ($($family:ident),*) => {
        $(
            #[test]
            fn $family() {
                crate::harness::check($family::rows());
            }
        )*

        pub(super) fn rows() -> Vec<crate::harness::Row> {
            [$($family::rows()),*].into_iter().flatten().collect()
        }
    };
}

mod coverage;
mod create;
mod elementwise;
mod index;
mod linalg;
mod nn;
mod reduce;
mod shape;
mod signal;

fn rows() -> Vec<Row> {
    let folders = [
        create::rows(),
        elementwise::rows(),
        index::rows(),
        linalg::rows(),
        nn::rows(),
        reduce::rows(),
        shape::rows(),
        signal::rows(),
    ];
    folders.into_iter().flatten().collect()
}
