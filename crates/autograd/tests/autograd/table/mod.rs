//! The op table. A row drives gradcheck to first and second order, strided inputs, and the narrow dtypes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use strum::VariantNames;
use tapegrad_tensor::DType;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::{self, Event, Primitive};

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
    diagonal,
    distance,
    einsum,
    elementwise,
    fft,
    gather,
    grid,
    grid_sample,
    linalg,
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
}

#[test]
fn every_primitive_is_reached_by_a_row() {
    let name_of = |op: &Op| format!("Elementwise({op:?})");
    let all = Primitive::VARIANTS.iter().map(|name| name.to_string()).chain(Op::ALL.iter().map(name_of));
    // Only the runs on another device leave the CPU.
    let all = all.filter(|name| name != "Fft" || cfg!(feature = "spectral"));
    let missing = Rc::new(RefCell::new(all.filter(|name| name != "Transfer").collect::<BTreeSet<_>>()));
    let unseen = Rc::clone(&missing);
    let tick_off = move |event: &Event<'_>| {
        unseen.borrow_mut().remove::<str>(event.call.primitive.into());
        if let Primitive::Elementwise { op, .. } = event.call.primitive {
            unseen.borrow_mut().remove(&name_of(op));
        }
    };
    seam::observe(Rc::new(tick_off), || {
        for row in rows() {
            let dtype = if row.complex { DType::Complex128 } else { DType::F64 };
            for (sample, dtype) in row.samples.iter().flat_map(|sample| [(sample, DType::F32), (sample, dtype)]) {
                harness::evaluate(&row, &row.inputs(sample, dtype).unwrap()).unwrap();
            }
        }
    });
    assert!(missing.borrow().is_empty(), "no row reaches {:?}", missing.borrow());
}
