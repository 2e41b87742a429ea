//! The table must be complete: every op has a row, every row a recording, and every primitive is reached.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use strum::VariantNames;
use tapegrad_tensor::DType;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::{self, Event, Primitive};

use super::rows;
use crate::harness::{self, recording, source};

/// A seed gives other numbers than in PyTorch, so the tests of `tapegrad-tensor` check these ops' distributions.
const RANDOM: &str = "
    rand rand_like randn randn_like randint randint_like randperm
    bernoulli binomial cauchy exponential geometric log_normal normal poisson random uniform
    multinomial top_p_sampling gumbel_softmax
    dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout";

/// These say where and how the elements are stored, in which tapegrad is free to differ from PyTorch.
const ABOUT_STORAGE: &str = "
    data_ptr shares_storage is_set_to stride storage_offset is_contiguous is_fortran_contiguous device format";

#[test]
fn every_op_has_a_row() {
    if harness::on_device() {
        return;
    }
    let ops = source::declared_ops("../tensor/src");
    let in_rows = source::called_ops("tests/autograd/table");
    let exempt: BTreeSet<&str> = RANDOM.split_whitespace().chain(ABOUT_STORAGE.split_whitespace()).collect();
    let missing: Vec<_> = ops.iter().filter(|op| !in_rows.contains(*op) && !exempt.contains(op.as_str())).collect();
    assert!(
        missing.is_empty(),
        "no row calls {missing:?}. Add one in crates/autograd/tests/autograd/table, and run `{}`",
        recording::COMMAND
    );
    let unknown: Vec<_> = exempt.iter().filter(|op| !ops.contains(**op)).collect();
    assert!(unknown.is_empty(), "{unknown:?} are exempt from having a row, but are not ops");
}

#[test]
fn every_random_op_has_a_statistical_test() {
    if harness::on_device() {
        return;
    }
    let random: BTreeSet<&str> = RANDOM.split_whitespace().collect();
    for row in rows().iter().filter(|row| row.torch.is_none()) {
        assert!(random.contains(row.name), "the row {} is random, but is not in the list of random ops", row.name);
    }
    let tested = source::called_ops("../tensor/tests");
    let missing: Vec<_> = random.iter().filter(|op| !tested.contains(**op)).collect();
    assert!(missing.is_empty(), "no test in crates/tensor/tests calls {missing:?}");
}

/// `scripts/record_ops.py` runs this test with `TAPEGRAD_CASES` set, to learn what it has to record.
#[test]
fn the_recording_matches_the_rows() {
    if let Some(path) = std::env::var_os("TAPEGRAD_CASES") {
        std::fs::write(path, recording::request(&rows())).unwrap();
    } else if !harness::on_device() && cfg!(feature = "spectral") {
        let unused = recording::unused(&rows());
        assert!(unused.is_empty(), "no row has these recorded cases. Run `{}`.\n{unused:#?}", recording::COMMAND);
    }
}

/// The families that have several primitives.
const FAMILIES: &[(&str, &[&str])] = &[
    ("Scan", seam::ScanOp::VARIANTS),
    ("Search", seam::SearchOp::VARIANTS),
    ("Sort", seam::SortOp::VARIANTS),
    ("Index", seam::IndexOp::VARIANTS),
    ("Pool", seam::PoolOp::VARIANTS),
    ("Triangular", seam::TriangularOp::VARIANTS),
    ("Sparse", seam::SparseOp::VARIANTS),
    ("Quantized", seam::QuantizedOp::VARIANTS),
    ("Softmax", seam::SoftmaxOp::VARIANTS),
    ("CrossEntropy", seam::CrossEntropyOp::VARIANTS),
    ("Norm", seam::NormOp::VARIANTS),
    ("Attention", seam::AttentionOp::VARIANTS),
    ("Rnn", seam::RnnOp::VARIANTS),
    ("Distance", seam::DistanceOp::VARIANTS),
];

#[test]
fn every_primitive_is_reached_by_a_row() {
    let name_of = |op: &Op| format!("Elementwise({op:?})");
    let all = Primitive::VARIANTS.iter().map(|name| name.to_string()).chain(Op::ALL.iter().map(name_of));
    let all = all.chain(FAMILIES.iter().flat_map(|(family, ops)| ops.iter().map(move |op| format!("{family}({op}"))));
    // Only the runs on another device leave the CPU.
    let all = all.filter(|name| name != "Fft" || cfg!(feature = "spectral"));
    // Only an optimizer runs `Adam`.
    let missing =
        Rc::new(RefCell::new(all.filter(|name| name != "Transfer" && name != "Adam").collect::<BTreeSet<_>>()));
    let unseen = Rc::clone(&missing);
    let tick_off = move |event: &Event<'_>| {
        unseen.borrow_mut().remove::<str>(event.call.primitive.into());
        if let Primitive::Elementwise { op, .. } = event.call.primitive {
            unseen.borrow_mut().remove(&name_of(op));
        } else if event.call.primitive.family().is_some() {
            let printed = format!("{:?}", event.call.primitive);
            let words: Vec<&str> = printed.split(|c: char| !c.is_alphanumeric()).take(2).collect();
            unseen.borrow_mut().remove(&words.join("("));
        }
    };
    seam::observe(Rc::new(tick_off), || {
        for row in rows().into_iter().filter(|row| !row.values_only) {
            let dtype = if row.complex { DType::Complex128 } else { DType::F64 };
            for (sample, dtype) in row.samples.iter().flat_map(|sample| [(sample, DType::F32), (sample, dtype)]) {
                harness::evaluate(&row, &row.inputs(sample, dtype).unwrap()).unwrap();
            }
        }
    });
    assert!(missing.borrow().is_empty(), "no row reaches {:?}", missing.borrow());
}
