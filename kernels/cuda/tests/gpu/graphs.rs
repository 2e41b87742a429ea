//! Work that is held back, and launched as a CUDA graph once it repeats.

use tapegrad_core::Constant;
use tapegrad_core::ops::elementwise::Op;
use tapegrad_cuda::{Operand, elementwise, hold, matmul, random};

use super::*;

/// A step whose input, constant and random draws all change with its number.
fn step(device: &'static Context, number: u64) -> Result<tapegrad_cuda::Array> {
    let x = device.upload(&sample(DType::F32, &[8, 8], number))?;
    let normal = Distribution::Normal { mean: 0.0, std: 1.0 };
    let noise = random::fill(device, normal, Stream { key: 1, counter: 16 * number }, DType::F32, &[8, 8])?;
    let rate = Operand::Constant(Constant { number: (1.0 + number as f64).into(), integer: 0 });
    let scaled = elementwise::map(device, Op::Mul, DType::F32, &[Operand::Array(&noise), rate])?;
    let product = matmul::matmul(&x, &scaled, None)?;
    elementwise::map(device, Op::Tanh, DType::F32, &[Operand::Array(&product)])
}

#[test]
fn a_step_that_repeats_is_one_graph_with_each_time_s_own_arguments() {
    for (index, device) in devices().into_iter().enumerate() {
        let mut results = Vec::new();
        let graphs = counted(Path::Graph, || results.extend((0..5).map(|number| hold(|| step(device, number)))));
        // The first step is launched kernel by kernel.
        assert_eq!(graphs[index], 4);
        for ((found, issued), number) in results.into_iter().zip(0..) {
            let [found, expected] = [found, step(device, number)].map(|x| x.unwrap().download().unwrap());
            assert_eq!((issued, found.bytes()), (Ok(()), expected.bytes()));
        }
    }
}

#[test]
fn held_work_is_issued_by_whoever_needs_it() {
    let device = devices()[0];
    let expected = step(device, 9).unwrap().download().unwrap();
    let (found, issued) = hold(|| {
        let held = step(device, 9).unwrap();
        std::thread::spawn(move || held.download().unwrap()).join().unwrap()
    });
    assert_eq!((issued, found.bytes()), (Ok(()), expected.bytes()));

    let mut escaped = None;
    let fail = std::panic::AssertUnwindSafe(|| hold(|| escaped.insert(step(device, 9).unwrap()).shape()[2]));
    assert!(std::panic::catch_unwind(fail).is_err());
    assert_eq!(escaped.unwrap().download().unwrap().bytes(), expected.bytes());
}
