//! Reductions, scans, sorting, gathering and sparse products.

use tapegrad_core::ops::gather::IndexKernels;
use tapegrad_core::ops::scan::ScanKernels;
use tapegrad_core::ops::search::SearchKernels;
use tapegrad_core::ops::sort::SortKernels;
use tapegrad_core::ops::sparse::SparseKernels;
use tapegrad_core::ops::{reduce, scan};
use tapegrad_cpu::Cpu;

use super::*;

/// Lines for a thread, a warp, a block and several chunks.
const SHAPES: [[usize; 2]; 5] = [[3, 5], [4, 70], [2, 1100], [1, 9000], [0, 3]];

#[test]
fn reductions() {
    for dtype in NUMBERS {
        for x in SHAPES.into_iter().flat_map(|shape| layouts(sample(dtype, &shape, 1))) {
            (0..4).for_each(|dims| same!(k: x => [k.reduce(reduce::Op::Sum, x, dims, x.dtype).unwrap()]));
        }
        let x = sample(dtype, &[3, 4, 5], 2);
        (0..8).for_each(|dims| same!(k: x => [k.reduce(reduce::Op::Prod, x, dims & 5, x.dtype).unwrap()]));
    }
    for (dtype, op) in REALS.into_iter().zip([reduce::Op::Max, reduce::Op::Min].into_iter().cycle()) {
        let x = with_specials(&sample(dtype, &[9, 12], 3));
        (1..4).for_each(|dims| same!(k: x => [k.reduce(op, x, dims, x.dtype).unwrap()]));
    }
    let columns = sample(DType::F32, &[2100, 64], 4);
    same!(k: columns => [k.reduce(reduce::Op::Sum, columns, 1, columns.dtype).unwrap()]);
}

#[test]
fn scans() {
    for x in NUMBERS.into_iter().flat_map(|dtype| SHAPES.map(|shape| sample(dtype, &shape, 1))).flat_map(layouts) {
        same!(k: x => [false, true].map(|reverse| k.scan(scan::Op::Sum, x, 1, reverse).unwrap()));
    }
    for dtype in NUMBERS {
        let x = sample(dtype, &[12, 3], 2);
        same!(k: x => [false, true].map(|reverse| k.scan(scan::Op::Prod, x, 0, reverse).unwrap()));
        if dtype.is_inexact() {
            same!(k: x => [k.scan(scan::Op::LogSumExp, x, 1, false).unwrap()]);
            let factors = scattered(&sample(dtype, &[11, 3], 5));
            same!(k: factors, x => [false, true].map(|reverse| k.recurrence(factors, x, 0, reverse).unwrap()));
        }
    }
    for x in
        REALS.into_iter().flat_map(|dtype| [with_specials(&sample(dtype, &[4, 9], 3)), sample(dtype, &[1, 4200], 4)])
    {
        same!(k: x => [scan::Op::ArgMax, scan::Op::ArgMin].map(|op| k.scan(op, x, 1, false).unwrap()));
    }
}

#[test]
fn sorting_and_searching() {
    for dtype in REALS {
        let plain = SHAPES[..3].iter().map(|shape| sample(dtype, shape, 1));
        for x in plain.chain([with_specials(&sample(dtype, &[4, 9], 2))]).flat_map(layouts) {
            for (dim, down) in [(0, false), (1, false), (1, true)] {
                let len = x.shape()[dim];
                same!(k: x => [0..len, 1..2, 0..len.min(40)].map(|ranks| k.argsort(x, dim, down, ranks).unwrap()));
                same!(k: x => [k.arg_extreme(x, dim, down).unwrap()]);
            }
            let sorted = Cpu.gather(&x, 1, &Cpu.argsort(&x, 1, false, 0..x.shape()[1]).unwrap()).unwrap();
            same!(k: sorted, x => [false, true].map(|right| k.searchsorted(sorted, x, right).unwrap()));
            same!(k: x => [k.nonzero(x).unwrap()]);
        }
        let long = sample(dtype, &[2, 20_000], 3);
        same!(k: long => [false, true].map(|largest| k.arg_extreme(long, 1, largest).unwrap()));
    }
}

#[test]
fn gather_and_scatter() {
    for (dtype, len) in NUMBERS.into_iter().flat_map(|dtype| [(dtype, 1), (dtype, 150), (dtype, 700)]) {
        let rows = positions(7, &[len, 1], 2);
        for index in [scattered(&positions(7, &[len, 5], 1)), rows.view(rows.layout.broadcast(&[len, 5]))] {
            for (x, source) in layouts(sample(dtype, &[7, 5], 3)).into_iter().zip(layouts(sample(dtype, &[len, 5], 4)))
            {
                same!(k: x, index => [k.gather(x, 0, index).unwrap()]);
                let ops = [None, Some(reduce::Op::Sum), (!dtype.is_complex()).then_some(reduce::Op::Max)];
                same!(k: x, index, source => ops.map(|op| {
                    let mut target = x.clone();
                    k.scatter(&mut target, 0, index, source, op).unwrap();
                    target
                }));
            }
        }
    }
}

#[test]
fn sparse_products() {
    for (dtype, count) in NUMBERS.into_iter().flat_map(|dtype| [(dtype, 0), (dtype, 90)]) {
        let (rows, columns, values) =
            (positions(9, &[count], 1), positions(6, &[count], 2), sample(dtype, &[count], 3));
        let (a, b) = (sample(dtype, &[9, 40], 4), scattered(&sample(dtype, &[6, 40], 5)));
        same!(k: rows, columns, values, b => [k.sparse_product(rows, columns, values, b, 9).unwrap()]);
        same!(k: rows, columns, a, b => [k.sampled_product(rows, columns, a, b).unwrap()]);
    }
}
