//! The specialised variants of the kernels, which only large arrays get.

use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::ops::gather::IndexKernels;
use tapegrad_core::ops::norm::{Norm, NormKernels, Over};
use tapegrad_core::ops::pool::{PoolKernels, Windows};
use tapegrad_core::ops::quantized::{Product, QFormat, QuantizedKernels};
use tapegrad_core::ops::reduce;
use tapegrad_core::ops::softmax::SoftmaxKernels;
use tapegrad_cpu::Cpu;

use super::fused::{check_cross_entropy, check_norm};
use super::*;

/// Their packs have four and eight elements.
const PACKED: [DType; 2] = [DType::F32, DType::BF16];

/// Runs a check, which must launch a specialised kernel on both devices.
#[track_caller]
fn specialised(check: impl FnOnce()) {
    assert!(counted(Path::SpecialisedKernel, check).iter().all(|&count| count > 0));
}

fn channels_last(x: &Array) -> Array {
    x.arranged(x.dtype, &tapegrad_core::Layout::channels_last_order(x.layout.rank())).unwrap()
}

/// The columns of `x` from `first` on.
fn from_column(x: &Array, first: usize) -> Array {
    x.view(x.layout.clone().narrow(1, Span::new(first, x.shape()[1] - first)))
}

#[test]
fn element_wise_ops_and_copies() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64, DType::I16] {
        let whole = sample(dtype, &[300, 232], 1);
        // Packs of each length, and none.
        for x in [8, 2, 1].map(|first| from_column(&whole, first)) {
            let [row, column] = [&[x.shape()[1]][..], &[300, 1]].map(|shape| sample(dtype, shape, 2));
            let condition = sample(DType::I32, x.shape(), 3).cast(DType::Bool).unwrap();
            for (op, operands) in
                [(Op::Mul, vec![&x, &row]), (Op::Lt, vec![&column, &x]), (Op::Where, vec![&condition, &x, &row])]
            {
                let expected = tapegrad_cpu::elementwise::map(op, dtype, &operands).unwrap();
                specialised(|| {
                    for device in devices() {
                        let arrays: Vec<_> = operands.iter().map(|x| mirror(device, x)).collect();
                        let operands: Vec<_> = arrays.iter().map(tapegrad_cuda::Operand::Array).collect();
                        assert_close(
                            &tapegrad_cuda::elementwise::map(device, op, dtype, &operands).unwrap(),
                            &expected,
                        );
                    }
                });
            }
        }
        for (to, order) in [(DType::F32, [0, 1]), (dtype, [0, 1]), (dtype, [1, 0])] {
            specialised(|| same!(_: whole => [Memory::copy(whole, to, &order).unwrap()]));
        }
    }
}

#[test]
fn reductions() {
    let cases: [(&[usize], u64); 5] =
        [(&[70_001], 1), (&[140_000], 1), (&[90, 776], 2), (&[4200, 40], 1), (&[33, 16, 136], 5)];
    for (dtype, (shape, dims)) in
        PACKED.into_iter().chain([DType::I64]).flat_map(|dtype| cases.map(|case| (dtype, case)))
    {
        let x = sample(dtype, shape, 1);
        specialised(
            || same!(k: x => [reduce::Op::Sum, reduce::Op::Max].map(|op| k.reduce(op, x, dims, x.dtype).unwrap())),
        );
    }
}

#[test]
fn norms() {
    for dtype in PACKED {
        let norm = |over, centred| Norm { over, centred, eps: 1e-5 };
        let images = sample(dtype, &[9, 32, 520], 4);
        for x in [channels_last(&images), images] {
            for over in [Over::Batch, Over::Groups(2), Over::Groups(32)] {
                specialised(|| check_norm(norm(over, true), &x, true));
            }
        }
        for centred in [true, false] {
            specialised(|| check_norm(norm(Over::Groups(1), centred), &sample(dtype, &[180, 776, 1], 4), centred));
        }
    }
}

#[test]
fn a_variance_keeps_its_digits_beside_a_large_mean() {
    let values: Vec<f32> = (0..160_000).map(|at| 30_000.0 + (at / 16 % 2) as f32).collect();
    let x = Array::from_slice(&values, &[10_000, 16, 1]).unwrap();
    let norm = Norm { over: Over::Batch, centred: true, eps: 0.0 };
    let [.., variances] = devices()[0].norm(&norm, &mirror(devices()[0], &x), None, None).unwrap();
    assert!(variances.download().unwrap().data::<f32>().iter().all(|variance| (variance - 0.25).abs() < 1e-3));
}

#[test]
fn softmax_and_cross_entropy() {
    for (dtype, shape) in PACKED.into_iter().flat_map(|dtype| [[8, 9000], [700, 101]].map(|shape| (dtype, shape))) {
        let [x, grad] = [1, 2].map(|seed| sample(dtype, &shape, seed));
        specialised(|| check_cross_entropy(&x));
        for (dim, log) in [(1, true), (1, false), (0, false)] {
            let y = Cpu.softmax(&x, dim, log).unwrap();
            specialised(|| same!(k: x => [k.softmax(x, dim, log).unwrap()]));
            specialised(|| same!(k: grad, y => [k.softmax_backward(grad, y, dim, log).unwrap()]));
        }
    }
}

#[test]
fn max_pooling() {
    let windows = [Windows::Sliding { size: 3, stride: 2, padding: 1, dilation: 1 }; 2];
    for images in PACKED.map(|dtype| with_specials(&sample(dtype, &[5, 32, 42, 41], 1))) {
        for x in [channels_last(&images), images] {
            specialised(|| same!(k: x => k.max_pool(x, &windows, &[21, 21], true).unwrap()));
            let [grad, indices] = Cpu.max_pool(&x, &windows, &[21, 21], true).unwrap();
            let expected = [Cpu.max_pool_backward(&grad, &indices, &windows, &[42, 41]).unwrap()];
            check([&grad, &indices], &expected, |[grad, indices]| {
                Ok([grad.context().max_pool_backward(grad, indices, &windows, &[42, 41])?])
            });
        }
    }
}

#[test]
fn an_embedding_with_a_frequent_index() {
    // Two of every three are zero, as padding is.
    let mut ids = positions(50, &[2100], 1).to_vec::<i64>().unwrap();
    ids.chunks_mut(3).for_each(|three| three[1..].fill(0));
    let ids = Array::from_slice(&ids, &[2100, 1]).unwrap();
    let index = ids.view(ids.layout.broadcast(&[2100, 32]));
    for dtype in [DType::F32, DType::F64] {
        let (table, rows) = (sample(dtype, &[50, 32], 2), sample(dtype, &[2100, 32], 3));
        specialised(|| same!(k: table, index => [k.gather(table, 0, index).unwrap()]));
        specialised(|| {
            same!(k: table, index, rows => [None, Some(reduce::Op::Sum)].map(|op| {
                let mut target = table.clone();
                k.scatter(&mut target, 0, index, rows, op).unwrap();
                target
            }))
        });
    }
}

#[test]
fn quantized_rows() {
    for &format in QFormat::ALL {
        let blocks = tapegrad_cpu::quantized::quantize(&sample(DType::F32, &[87, 768], 1), format).unwrap();
        let x = sample(DType::F32, &[1, 768], 2);
        let product = Product { format, transposed: true, may_round: false };
        specialised(|| same!(k: x, blocks => [k.quantized_matmul(x, blocks, product).unwrap()]));
    }
}
