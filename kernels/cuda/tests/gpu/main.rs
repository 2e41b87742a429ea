//! Each kernel against the CPU's, on sizes that cross its tiles, teams and chunks. They run on a GPU or on its
//! stand-in, once with NVIDIA's libraries and once without.

use num_complex::Complex64;
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::{Backend, DType, Layout, Memory, Result, Span};
use tapegrad_cpu::Array;
use tapegrad_cpu::random::fill;
use tapegrad_cuda::{Context, OnDevice, Path};

/// Evaluates `$body` with `$backend` naming the CPU and then each device, and the `$input`s in its memory, and compares
/// the lists of results.
macro_rules! same {
    ($backend:tt: $($input:ident),* => $body:expr) => {{
        let expected = { let $backend = tapegrad_cpu::Cpu; $(let $input = &$input;)* $body };
        for device in $crate::devices() {
            let $backend = device;
            $(let $input = &$crate::mirror(device, &$input);)*
            let found = $body;
            assert_eq!(found.len(), expected.len());
            found.iter().zip(&expected).for_each(|(found, expected)| $crate::assert_close(found, expected));
        }
    }};
}

mod basic;
mod dense;
mod faults;
mod fused;
mod graphs;
mod index;
mod large;
mod libraries;
mod linalg;
mod nccl;
mod spatial;

/// One dtype for each type that arithmetic is done in, and those with a fast path of their own.
const FLOATS: [DType; 3] = [DType::F32, DType::F64, DType::BF16];
const REALS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::I32];
const NUMBERS: [DType; 4] = [DType::F32, DType::F64, DType::I64, DType::Complex64];

fn devices() -> [&'static Context; 2] {
    tapegrad_cuda::testing::contexts().unwrap()
}

/// How often `work` takes a path on each of the [`devices`].
fn counted(path: Path, work: impl FnOnce()) -> [usize; 2] {
    let before = devices().map(|device| device.count_of(path));
    work();
    [0, 1].map(|index| devices()[index].count_of(path) - before[index])
}

/// `x` on a device, with its very strides and offset.
fn mirror(device: &'static Context, x: &Array) -> tapegrad_cuda::Array {
    let len = x.buffer.as_slice::<u8>().len() / x.dtype.size();
    device.upload(&x.view(Layout::contiguous(&[len]))).unwrap().view(x.layout.clone())
}

/// Seeded values between -2 and 2, or integers between -9 and 9.
fn sample(dtype: DType, shape: &[usize], seed: u64) -> Array {
    let (stream, limit) = (Stream { key: seed, counter: 0 }, if dtype.is_inexact() { 2.0 } else { 10.0 });
    let pairs = [shape, &[2]].concat();
    let parts = fill(Distribution::Uniform { low: -limit, high: limit }, stream, DType::F64, &pairs).unwrap();
    let values = Array { dtype: DType::Complex128, ..parts.view(Layout::contiguous(shape)) };
    if dtype.is_inexact() { values } else { values.cast(DType::I64).unwrap() }.cast(dtype).unwrap()
}

/// Positions below `size`.
fn positions(size: usize, shape: &[usize], seed: u64) -> Array {
    let range = Distribution::Integers { low: 0, high: size as i64 - 1 };
    fill(range, Stream { key: seed, counter: 0 }, DType::I64, shape).unwrap()
}

/// The values of `x` in column-major order, with gaps and an odd offset.
fn scattered(x: &Array) -> Array {
    let (shape, order): (Vec<_>, Vec<_>) =
        (x.shape().iter().map(|size| size + 1).collect(), (0..x.layout.rank()).rev().collect());
    let mut room = Array::allocate(x.dtype, Layout::ordered(&shape, &order), true).unwrap();
    let spans: Vec<_> = x.shape().iter().map(|&size| Span::new(1, size)).collect();
    tapegrad_cpu::copy::assign(&mut room, &spans, x).unwrap();
    room.view(room.layout.slice(&spans))
}

/// `x` row-major, and scattered.
fn layouts(x: Array) -> [Array; 2] {
    [x.clone(), scattered(&x)]
}

/// `x` with NaN, infinities, zeros and a tie here and there.
fn with_specials(x: &Array) -> Array {
    let mut values = x.to_vec::<f64>().unwrap();
    let specials = [f64::NAN, 0.0, f64::INFINITY, -0.0, f64::NEG_INFINITY, f64::NAN, f64::INFINITY];
    values.iter_mut().skip(2).step_by(3).zip(specials).for_each(|(value, special)| *value = special);
    Array::from_slice(&values, x.shape()).unwrap().cast(x.dtype).unwrap()
}

/// What the error of a float is measured against, if that is more than one.
#[derive(PartialEq)]
enum Scale {
    Own,
    /// The largest value of the array, for sums that are taken in another order.
    Largest,
}

fn difference(found: &tapegrad_cuda::Array, expected: &Array, scale: Scale) -> Result<Option<String>> {
    assert_eq!((found.dtype, found.shape()), (expected.dtype, expected.shape()));
    let tolerance = match expected.dtype.to_real() {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 2e-2,
        _ => {
            let (found, expected) = (found.download()?.to_vec::<i64>()?, expected.to_vec::<i64>()?);
            let at = found.iter().zip(&expected).position(|(a, b)| a != b);
            return Ok(at.map(|at| format!("element {at} is {}, not {}", found[at], expected[at])));
        }
    };
    let (found, expected) = (found.download()?.to_vec::<Complex64>()?, expected.to_vec::<Complex64>()?);
    let largest = expected.iter().map(|value| value.norm()).filter(|size| size.is_finite()).fold(1.0, f64::max);
    let allowed = |b: &Complex64| tolerance * if scale == Scale::Own { b.norm().clamp(1.0, largest) } else { largest };
    let agree = |a: &Complex64, b: &Complex64| a == b || (a.is_nan() && b.is_nan()) || (a - b).norm() <= allowed(b);
    let at = found.iter().zip(&expected).position(|(a, b)| !agree(a, b));
    Ok(at.map(|at| format!("element {at} is {}, not {}", found[at], expected[at])))
}

#[track_caller]
fn assert_close(found: &tapegrad_cuda::Array, expected: &Array) {
    if let Some(difference) = difference(found, expected, Scale::Largest).unwrap() {
        panic!("{} {:?}: {difference}", expected.dtype, expected.shape());
    }
}

/// Compares the results of a closure on each device with the CPU's.
#[track_caller]
fn check<const N: usize, const M: usize>(
    inputs: [&Array; N],
    expected: &[Array; M],
    run: impl Fn([&tapegrad_cuda::Array; N]) -> Result<[tapegrad_cuda::Array; M]>,
) {
    for device in devices() {
        check_on(device, inputs, expected, &run);
    }
}

#[track_caller]
fn check_on<const N: usize, const M: usize>(
    device: &'static Context,
    inputs: [&Array; N],
    expected: &[Array; M],
    run: impl Fn([&tapegrad_cuda::Array; N]) -> Result<[tapegrad_cuda::Array; M]>,
) {
    for (found, expected) in run(inputs.map(|x| mirror(device, x)).each_ref()).unwrap().iter().zip(expected) {
        assert_close(found, expected);
    }
}
