//! New tensors of evenly spaced values, and the identity matrix.

use tapegrad_core::Span;

use crate::ops::elementwise::promotion::result_type;
use crate::primitive::Source;
use crate::{AsTensor, CreationOptions, DType, Device, Int, Result, Scalar, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::arange_with`].
    ArangeOptions {
        /// The first value.
        start: Scalar = 0,
        /// The difference between neighbours.
        step: Scalar = 1,
        /// Whether `end` is included if a step lands on it, as in `torch.range`.
        inclusive: bool = false,
        /// The dtype. The default is f32 if any of the three numbers is a float, and otherwise i64.
        dtype: Option<DType>,
        /// The device. The default is the CPU.
        device: Option<Device>,
    }

    /// The options of [`Tensor::logspace_with`].
    LogspaceOptions {
        /// What is raised to the powers.
        base: f64 = 10.0,
        /// The dtype. The default is f32, or complex64 if an end is complex.
        dtype: Option<DType>,
        /// The device. The default is that of the ends.
        device: Option<Device>,
    }

    /// The options of [`Tensor::eye_with`].
    EyeOptions {
        /// The number of columns. Without it, the matrix is square.
        m: Option<i64>,
        /// The dtype. The default is f32.
        dtype: Option<DType>,
        /// The device. The default is the CPU.
        device: Option<Device>,
    }
}

super::creation::like!(ArangeOptions, LogspaceOptions, EyeOptions);

/// # Ranges and identity matrices
impl Tensor {
    /// `0, 1, 2, ..` up to but not including `end`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::arange(3)?.to_vec::<i64>()?, [0, 1, 2]);
    /// assert_eq!(Tensor::arange_with(0, |o| o.start(1).step(-0.5))?.to_vec::<f32>()?, [1.0, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("range"))]
    #[track_caller]
    pub fn arange(end: impl Into<Scalar>) -> Result<Tensor> {
        Self::arange_with(end, |o| o)
    }

    /// `start, start + step, ..` up to but not including `end`.
    #[track_caller]
    pub fn arange_with(end: impl Into<Scalar>, options: impl FnOnce(ArangeOptions) -> ArangeOptions) -> Result<Tensor> {
        range(end.into(), options(Default::default()))
    }

    /// `steps` evenly spaced values from `start` to `end`, both included. The ends are numbers or zero-dim tensors.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::linspace(0, 1, 5)?.to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn linspace(start: impl AsTensor, end: impl AsTensor, steps: impl Int) -> Result<Tensor> {
        Self::linspace_with(start, end, steps, |o| o)
    }

    /// [`linspace`](Self::linspace) of a given dtype or device. For an integer dtype, the ends are truncated first.
    #[track_caller]
    pub fn linspace_with(
        start: impl AsTensor,
        end: impl AsTensor,
        steps: impl Int,
        options: impl FnOnce(CreationOptions) -> CreationOptions,
    ) -> Result<Tensor> {
        let ends = [start.to_tensor()?, end.to_tensor()?];
        let (values, dtype) = spaced("linspace", ends.clone(), steps.to_i64(), options(Default::default()))?;
        for end in ends {
            end.require_fits("linspace", dtype)?;
        }
        values.to(dtype)
    }

    /// 10 to the powers that [`linspace`](Self::linspace) gives.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::logspace(0, 2, 3)?;
    /// assert!(y.allclose_with(Tensor::new([1.0, 10.0, 100.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logspace(start: impl AsTensor, end: impl AsTensor, steps: impl Int) -> Result<Tensor> {
        Self::logspace_with(start, end, steps, |o| o)
    }

    /// [`logspace`](Self::logspace) with another base, dtype or device.
    #[track_caller]
    pub fn logspace_with(
        start: impl AsTensor,
        end: impl AsTensor,
        steps: impl Int,
        options: impl FnOnce(LogspaceOptions) -> LogspaceOptions,
    ) -> Result<Tensor> {
        let LogspaceOptions { base, dtype, device } = options(Default::default());
        let ends = [start.to_tensor()?, end.to_tensor()?];
        let (powers, dtype) = spaced("logspace", ends, steps.to_i64(), CreationOptions { dtype, device })?;
        base.to_tensor()?.pow(powers)?.to(dtype)
    }

    /// The identity matrix with `n` rows.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::eye(2)?.to_vec::<f32>()?, [1.0, 0.0, 0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn eye(n: impl Int) -> Result<Tensor> {
        Self::eye_with(n, |o| o)
    }

    /// [`eye`](Self::eye) of a given width, dtype or device.
    #[track_caller]
    pub fn eye_with(n: impl Int, options: impl FnOnce(EyeOptions) -> EyeOptions) -> Result<Tensor> {
        let n = n.to_i64();
        let EyeOptions { m, dtype, device } = options(Default::default());
        let m = m.unwrap_or(n);
        let placement = CreationOptions { dtype, device };
        let mut flat = placement.create("eye", Source::Fill(0.into()), (n, m), DType::F32)?.reshape(-1)?;
        if !flat.is_empty() {
            let diagonal = Span { start: 0, len: n.min(m) as usize, step: m as usize + 1 };
            let ones = flat.new_ones(diagonal.len)?;
            flat = flat.scattered("eye", 0, diagonal, ones)?;
        }
        flat.reshape((n, m))
    }
}

#[track_caller]
fn range(end: Scalar, ArangeOptions { start, step, inclusive, dtype, device }: ArangeOptions) -> Result<Tensor> {
    let numbers = [start.to_tensor()?, end.to_tensor()?, step.to_tensor()?];
    let inferred = result_type(&numbers).promote(DType::I64);
    let dtype = dtype.unwrap_or(inferred);
    ensure!(
        !inferred.is_complex() && dtype != DType::Bool,
        DType,
        "arange",
        "cannot count from {inferred} numbers in {dtype}"
    );
    let [first, last, stride] = &numbers;
    let a = first.item::<f64>()?;
    let b = last.item::<f64>()?;
    let d = stride.item::<f64>()?;
    if !(a.is_finite() && b.is_finite() && d != 0.0 && (b - a) * d.signum() >= 0.0) {
        bail!(Argument, "arange", "steps of {d} do not lead from {a} to {b}");
    }
    let count = match inferred {
        DType::I64 => {
            let span = last.item::<i64>()?.abs_diff(first.item()?).saturating_add(inclusive.into());
            span.div_ceil(stride.item::<i64>()?.unsigned_abs()) as usize
        }
        _ if inclusive => ((b - a) / d + 1.0) as usize,
        _ => ((b - a) / d).ceil() as usize,
    };
    let placement = CreationOptions { dtype: None, device };
    if (a, d) == (0.0, 1.0) {
        return placement.create("arange", Source::Count, count, dtype);
    }
    let exact = if dtype.is_inexact() { DType::F64 } else { DType::I64 };
    let [first, stride] = [first.to(exact)?.into_number(), stride.to(exact)?.into_number()];
    first.addcmul(placement.create("arange", Source::Count, count, exact)?, stride)?.to(dtype)
}

/// The values of `linspace` in double precision, and the dtype that is wanted.
#[track_caller]
fn spaced(op: &'static str, ends: [Tensor; 2], steps: i64, options: CreationOptions) -> Result<(Tensor, DType)> {
    let [start, end] = &ends;
    ensure!(steps >= 0, Argument, op, "the number of steps must not be negative, but is {steps}");
    ensure!(start.dim() + end.dim() == 0, Shape, op, "the ends have shapes {:?} and {:?}", start.shape(), end.shape());
    let inferred = if result_type(&ends).is_complex() { DType::Complex64 } else { DType::F32 };
    let dtype = options.dtype.unwrap_or(inferred);
    ensure!(dtype.is_complex() || !inferred.is_complex(), DType, op, "an end is complex, but the dtype is {dtype}");
    let device = options.device.unwrap_or(if start.is_number() { end.device() } else { start.device() });
    let destination = (device.clone(), dtype.promote(DType::F64));
    let mut start = start.to(&destination)?;
    let mut end = end.to(&destination)?;
    if !dtype.is_inexact() {
        start = start.trunc()?;
        end = end.trunc()?;
    }
    let index = CreationOptions::default().device(device).create(op, Source::Count, steps, DType::F64)?;
    let step = end.sub(&start)?.div((steps - 1).max(1))?;
    // Each half is measured from its own end, so that both ends are exact.
    let rising = start.addcmul(&index, &step)?;
    let falling = end.addcmul(index.sub(steps - 1)?, &step)?;
    Ok((index.lt((steps / 2).max(1))?.where_cond(rising, falling)?, dtype))
}
