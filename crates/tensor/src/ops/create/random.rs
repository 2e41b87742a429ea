//! New tensors of random numbers.

use std::f64::consts::FRAC_1_SQRT_2;

use tapegrad_core::Sizes;
use tapegrad_core::ops::random::Distribution;
use tapegrad_cpu::Array;

use crate::primitive::Source;
use crate::scalar::integer_range;
use crate::storage::Storage;
use crate::{CreationOptions, DType, Device, Generator, Int, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The dtype, device and generator of a new random tensor.
    RandomOptions {
        /// The dtype. The default is f32, or i64 for whole numbers.
        dtype: Option<DType>,
        /// The device. The default is the CPU.
        device: Option<Device>,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

super::creation::like!(RandomOptions);

impl RandomOptions {
    /// The one way to the random kernels.
    #[track_caller]
    pub(crate) fn draw(self, op: &'static str, distribution: Distribution, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.dtype.unwrap_or(DType::F32);
        let continuous = matches!(distribution, Distribution::Uniform { .. } | Distribution::Normal { .. });
        ensure!(dtype.is_inexact() || !continuous, DType, op, "it is not defined for {dtype}");
        if continuous && dtype.is_complex() {
            let pairs: Sizes = shape.iter().copied().chain([2]).collect();
            // The variance of a complex number is the sum of its parts'.
            let parts = match distribution {
                Distribution::Normal { mean, std } => Distribution::Normal { mean, std: std * FRAC_1_SQRT_2 },
                uniform => uniform,
            };
            return self.dtype(dtype.to_real()).draw(op, parts, &pairs.to_sizes(op)?)?.view_as_complex();
        }
        // A tensor without values takes none from the stream.
        let is_meta = self.device.as_ref().is_some_and(Device::is_meta);
        let blocks = if is_meta { 0 } else { distribution.blocks(dtype, shape.iter().product()) };
        let stream = self.generator.unwrap_or_else(Generator::current).take(blocks);
        CreationOptions { dtype: None, device: self.device }.create(
            op,
            Source::Random(distribution, stream),
            shape,
            dtype,
        )
    }

    /// Whether each item of a `vmap` needs draws of its own, for an op that draws on the host. An empty draw takes
    /// nothing from the stream, but lets `vmap` refuse it or batch it.
    #[track_caller]
    pub(crate) fn is_batched(op: &'static str) -> Result<bool> {
        let probe = Self::default().draw(op, Distribution::Uniform { low: 0.0, high: 1.0 }, &[0])?;
        Ok(matches!(probe.value.storage, Storage::Absent(_)))
    }

    /// Whole numbers in `low..=high`.
    #[track_caller]
    pub(crate) fn integers(self, op: &'static str, low: i64, high: i64, shape: &[usize]) -> Result<Tensor> {
        let dtype = self.dtype.unwrap_or(DType::I64);
        let (least, greatest) = whole_numbers(dtype);
        if low < least || high > greatest {
            bail!(Argument, op, "{dtype} holds every whole number in {least}..={greatest}, but not in {low}..={high}");
        }
        self.dtype(dtype).draw(op, Distribution::Integers { low, high }, shape)
    }
}

/// The range in which a dtype holds every whole number.
pub(crate) fn whole_numbers(dtype: DType) -> (i64, i64) {
    let around_zero = |digits: u32| (-1 << digits, 1 << digits);
    match dtype.to_real() {
        DType::Bool => (0, 1),
        DType::F16 => around_zero(half::f16::MANTISSA_DIGITS),
        DType::BF16 => around_zero(half::bf16::MANTISSA_DIGITS),
        DType::F32 => around_zero(f32::MANTISSA_DIGITS),
        DType::F64 => around_zero(f64::MANTISSA_DIGITS),
        _ => {
            let values = integer_range(dtype);
            (values.start as i64, (values.end - 1) as i64)
        }
    }
}

/// # Random tensors
impl Tensor {
    /// Uniform draws from `[0, 1)`. None is 1, even in f16 and bf16.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// manual_seed(0);
    /// let x = Tensor::rand([2, 3])?;
    /// manual_seed(0);
    /// assert!(Tensor::rand(6)?.equal(x.reshape(6)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn rand(shape: impl Shape) -> Result<Tensor> {
        Self::rand_with(shape, |o| o)
    }

    /// [`rand`](Self::rand) with a given dtype, device or generator.
    #[track_caller]
    pub fn rand_with(shape: impl Shape, options: impl FnOnce(RandomOptions) -> RandomOptions) -> Result<Tensor> {
        options(Default::default()).draw(
            "rand",
            Distribution::Uniform { low: 0.0, high: 1.0 },
            &shape.to_sizes("rand")?,
        )
    }

    /// [`rand`](Self::rand) with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Result<Tensor> {
        Self::rand_with(self.shape(), |o| o.like(self))
    }

    /// Normal draws with mean 0 and variance 1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::randn([100, 100])?;
    /// assert!(x.mean(..)?.item::<f32>()?.abs() < 0.1);
    /// assert!((x.std(..)?.item::<f32>()? - 1.0).abs() < 0.1);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("standard_normal"))]
    #[track_caller]
    pub fn randn(shape: impl Shape) -> Result<Tensor> {
        Self::randn_with(shape, |o| o)
    }

    /// [`randn`](Self::randn) with a given dtype, device or generator.
    #[track_caller]
    pub fn randn_with(shape: impl Shape, options: impl FnOnce(RandomOptions) -> RandomOptions) -> Result<Tensor> {
        options(Default::default()).draw(
            "randn",
            Distribution::Normal { mean: 0.0, std: 1.0 },
            &shape.to_sizes("randn")?,
        )
    }

    /// [`randn`](Self::randn) with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::zeros([2, 3])?;
    /// assert_eq!(x.add(x.randn_like()?.mul(0.1)?)?.shape(), [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn randn_like(&self) -> Result<Tensor> {
        Self::randn_with(self.shape(), |o| o.like(self))
    }

    /// Whole numbers from `low` up to but not including `high`, in i64.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let dice = Tensor::randint(1, 7, [10])?;
    /// assert!(dice.to_vec::<i64>()?.iter().all(|roll| (1..=6).contains(roll)));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn randint(low: impl Int, high: impl Int, shape: impl Shape) -> Result<Tensor> {
        Self::randint_with(low, high, shape, |o| o)
    }

    /// [`randint`](Self::randint) with a given dtype, device or generator.
    #[track_caller]
    pub fn randint_with(
        low: impl Int,
        high: impl Int,
        shape: impl Shape,
        options: impl FnOnce(RandomOptions) -> RandomOptions,
    ) -> Result<Tensor> {
        let low = low.to_i64();
        let high = high.to_i64();
        ensure!(low < high, Argument, "randint", "there is no whole number in {low}..{high}");
        options(Default::default()).integers("randint", low, high - 1, &shape.to_sizes("randint")?)
    }

    /// [`randint`](Self::randint) with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randint_like(&self, low: impl Int, high: impl Int) -> Result<Tensor> {
        Self::randint_with(low, high, self.shape(), |o| o.like(self))
    }

    /// The numbers `0..n` in random order, in i64.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::randperm(4)?.sort(0)?.values.to_vec::<i64>()?, [0, 1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn randperm(n: impl Int) -> Result<Tensor> {
        Self::randperm_with(n, |o| o)
    }

    /// [`randperm`](Self::randperm) with a given dtype, device or generator. It is shuffled on the CPU.
    #[track_caller]
    pub fn randperm_with(n: impl Int, options: impl FnOnce(RandomOptions) -> RandomOptions) -> Result<Tensor> {
        permutation(n.to_i64(), options(Default::default()))
    }
}

#[track_caller]
fn permutation(n: i64, options: RandomOptions) -> Result<Tensor> {
    let shape = n.to_sizes("randperm")?;
    let dtype = options.dtype.unwrap_or(DType::I64);
    ensure!(n - 1 <= whole_numbers(dtype).1, Argument, "randperm", "{dtype} cannot hold every number below {n}");
    if RandomOptions::is_batched("randperm")? {
        return options.dtype(DType::I64).integers("randperm", 0, i64::MAX, &shape)?.argsort(0)?.to(dtype);
    }
    let generator = options.generator.unwrap_or_else(Generator::current);
    let mut order = Array::empty(DType::I64, &shape)?;
    let values = order.data_mut::<i64>();
    // Fisher and Yates's shuffle, inside out. `rand`'s may change between its versions.
    for next in 0..shape[0] {
        let place = ((u128::from(generator.bits()) * (next as u128 + 1)) >> 64) as usize;
        values[next] = values[place];
        values[place] = next as i64;
    }
    Tensor::from(order).to((options.device.unwrap_or_default(), dtype))
}
