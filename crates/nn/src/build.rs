//! Where new parameters are put, and whether they are initialised.

use std::cell::RefCell;

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{DType, Device, Result, Shape, Tensor, options};

options! {
    /// The options of [`build_with`].
    BuildOptions {
        /// The device of parameters and buffers. The default is the CPU.
        device: Device,
        /// The dtype of parameters and floating-point buffers.
        dtype: DType = DType::F32,
        /// Whether parameters get their first values. Without, they are zero, ready for a checkpoint to replace.
        init: bool = true,
    }
}

thread_local! {
    static OPTIONS: RefCell<BuildOptions> = RefCell::default();
}

/// Builds layers on a device, in a dtype, or without drawing weights that a checkpoint will replace. It affects all
/// that `build` makes on this thread, so a model's constructor needs no arguments for it.
///
/// ```
/// # use {tapegrad_nn as nn, tapegrad_tensor::*};
/// let layer = nn::build_with(|o| o.dtype(DType::BF16).init(false), || nn::Linear::new(4, 2))?;
/// assert_eq!(layer.weight.tensor()?.dtype(), DType::BF16);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("skip_init"))]
pub fn build_with<R>(options: impl FnOnce(BuildOptions) -> BuildOptions, build: impl FnOnce() -> R) -> R {
    let outer = OPTIONS.replace(options(OPTIONS.with_borrow(Clone::clone)));
    let _restore = Finally::new(|| OPTIONS.set(outer));
    build()
}

/// A parameter for a layer of your own, which follows [`build_with`]. `init` is given zeros:
/// `nn::new_param([128, 64], |w| w.normal_(0.0, 0.02))`.
#[track_caller]
pub fn new_param(shape: impl Shape, init: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Param> {
    let options = OPTIONS.with_borrow(Clone::clone);
    let mut tensor = Tensor::zeros_with(shape, |o| o.device(options.device).dtype(options.dtype))?;
    if options.init {
        init(&mut tensor)?;
    }
    Param::new(tensor)
}

/// A buffer for a layer of your own, which follows [`build_with`]. Integers and booleans keep their dtype.
#[track_caller]
pub fn new_buffer(values: Tensor) -> Result<Buffer> {
    let BuildOptions { device, dtype, .. } = OPTIONS.with_borrow(Clone::clone);
    Ok(Buffer::new(values.to((device, if values.is_floating_point() { dtype } else { values.dtype() }))?))
}

/// The dtype of new parameters.
pub(crate) fn param_dtype() -> DType {
    OPTIONS.with_borrow(|options| options.dtype)
}

/// Whether new parameters get their first values.
pub(crate) fn initialises() -> bool {
    OPTIONS.with_borrow(|options| options.init)
}

/// A parameter that is uniform within `1 / sqrt(fan)`, as most of PyTorch's are.
#[track_caller]
pub(crate) fn uniform_param(shape: impl Shape, fan: usize) -> Result<Param> {
    let bound = if fan == 0 { 0.0 } else { (fan as f64).sqrt().recip() };
    new_param(shape, |param| param.uniform_(-bound, bound))
}

/// A parameter with one value everywhere, if it is `wanted`.
#[track_caller]
pub(crate) fn constant_param(wanted: bool, shape: impl Shape, value: f64) -> Result<Option<Param>> {
    if wanted { new_param(shape, |param| param.fill_(value)).map(Some) } else { Ok(None) }
}
