//! Resampling, pooling and unfolding.

use tapegrad_core::ops::pool::{PoolKernels, Windows};
use tapegrad_core::ops::resample::{Axis, Filter, ResampleKernels};
use tapegrad_core::ops::unfold::UnfoldKernels;
use tapegrad_cpu::Cpu;

use super::*;

#[test]
fn resampling() {
    for x in NUMBERS.into_iter().chain([DType::F16]).flat_map(|dtype| layouts(sample(dtype, &[2, 5, 7], 1))) {
        let (reverse, blur) = (Axis::new(2, 7, 7, Filter::Reverse), Axis::new(1, 5, 3, Filter::Straddle { step: 1.5 }));
        let back = Axis::new(2, 14, 7, Filter::Nearest { step: 2.0, centered: false }).transpose();
        same!(k: x => [&[reverse][..], &[reverse, blur], &[back]].map(|axes| k.resample(x, axes).unwrap()));
    }
}

#[test]
fn max_pooling() {
    let sliding = |size, stride, padding, dilation| Windows::Sliding { size, stride, padding, dilation };
    let cases: [(&[Windows], &[usize]); 3] = [
        (&[sliding(3, 2, 1, 2)], &[3]),
        (&[sliding(3, 1, 1, 1), sliding(2, 2, 0, 1)], &[6, 4]),
        (&[Windows::Adaptive; 3], &[2, 4, 3]),
    ];
    for x in REALS.into_iter().flat_map(|dtype| layouts(with_specials(&sample(dtype, &[2, 3, 6, 7], 1)))) {
        for (windows, outputs) in cases {
            same!(k: x => k.max_pool(x, windows, outputs, true).unwrap());
            same!(k: x => k.max_pool(x, windows, outputs, false).unwrap());
            let [_, indices] = Cpu.max_pool(&x, windows, outputs, true).unwrap();
            let (grad, inputs) = (sample(x.dtype, indices.shape(), 2), &x.shape()[4 - windows.len()..]);
            let expected = [Cpu.max_pool_backward(&grad, &indices, windows, inputs).unwrap()];
            check([&grad, &indices], &expected, |[grad, indices]| {
                Ok([grad.context().max_pool_backward(grad, indices, windows, inputs)?])
            });
        }
    }
}

#[test]
fn unfolding() {
    for grad in NUMBERS.into_iter().flat_map(|dtype| layouts(sample(dtype, &[2, 4, 3, 3], 1))) {
        let lengths_and_steps = [(6, 1), (10, 2), (17, 4)];
        same!(k: grad => lengths_and_steps.map(|(len, step)| k.unfold_backward(grad, 1, len, step).unwrap()));
    }
}
