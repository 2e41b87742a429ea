//! The op table. A row drives every kind of test: values and gradients against a recording of PyTorch, gradcheck to
//! first and second order, strided inputs, the transforms, the narrow dtypes and other devices.

mod coverage;

use crate::harness::{self, Row};

/// Declares each family's file, whose `rows` become one test.
macro_rules! families {
    ($($family:ident,)*) => {
        $(
            mod $family;

            #[test]
            fn $family() {
                harness::check($family::rows());
            }
        )*

        pub(crate) fn rows() -> Vec<Row> {
            [$($family::rows()),*].into_iter().flatten().collect()
        }
    };
}

families! {
    activation,
    attention,
    conv,
    creation,
    diagonal,
    distance,
    dropout,
    einsum,
    elementwise,
    fft,
    gather,
    grid,
    grid_sample,
    in_place,
    histogram,
    linalg,
    logic,
    loss,
    lstm,
    matmul,
    norm,
    pad,
    pool,
    product,
    quantized,
    rearrange,
    reduce,
    resample,
    scan,
    search,
    sequence,
    shape,
    softmax,
    sort,
    sparse,
    special,
    split,
    triangular,
    unfold,
    view,
    window,
}
