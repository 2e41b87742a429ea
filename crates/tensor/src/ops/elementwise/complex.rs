//! The parts of complex numbers. Each op also takes a real tensor where that has a meaning.
//!
//! Gradients follow PyTorch: that of a complex `z = x + iy` is `∂L/∂x + i ∂L/∂y`, so a step against it descends.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{broadcast_shape, elementwise, elementwise_in_place, result_type};
use crate::autocast::Policy;
use crate::lost_write::same_handle;
use crate::ops::in_place::{in_place, in_place_doc};
use crate::{AsTensor, DType, Result, Tensor, ensure};

/// # Absolute values and complex numbers
impl Tensor {
    /// `real + i * imag`, from f32 or f64 parts that broadcast.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let z = Tensor::complex(Tensor::new([3.0f32, 0.0])?, 4.0)?;
    /// assert_eq!(z.abs()?.to_vec::<f32>()?, [5.0, 4.0]);
    /// assert_eq!(z.conj()?.imag()?.to_vec::<f32>()?, [-4.0, -4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn complex(real: impl AsTensor, imag: impl AsTensor) -> Result<Tensor> {
        Self::from_parts([real.to_tensor()?, imag.to_tensor()?])
    }

    #[track_caller]
    fn from_parts(parts: [Tensor; 2]) -> Result<Tensor> {
        let dtype = result_type(&parts);
        let shape = broadcast_shape("complex", parts.iter().map(Tensor::shape))?;
        ensure!(matches!(dtype, DType::F32 | DType::F64), DType, "complex", "the parts are {dtype}, not f32 or f64");
        let [real, imag] = parts;
        let destination = (if real.is_number() { imag.device() } else { real.device() }, dtype);
        Tensor::stack([real.to(&destination)?.broadcast_to(&shape)?, imag.to(&destination)?.broadcast_to(&shape)?], -1)?
            .view_as_complex()
    }

    /// `abs * exp(i * angle)`, from f32 or f64 tensors that broadcast.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::polar(Tensor::new([2.0f32])?, std::f32::consts::FRAC_PI_2)?.view_as_real()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 2.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn polar(abs: impl AsTensor, angle: impl AsTensor) -> Result<Tensor> {
        let abs = abs.to_tensor()?.autocast_for(Policy::FULL)?;
        let angle = angle.to_tensor()?.autocast_for(Policy::FULL)?;
        Tensor::complex(abs.mul(angle.cos()?)?, abs.mul(angle.sin()?)?)
    }

    /// The real part, as a view.
    #[track_caller]
    pub fn real(&self) -> Result<Tensor> {
        if self.is_complex() { self.view_as_real()?.select(-1, 0) } else { Ok(self.alias()) }
    }

    /// The imaginary part, as a view. A real tensor is refused.
    #[track_caller]
    pub fn imag(&self) -> Result<Tensor> {
        ensure!(self.is_complex(), DType, "imag", "expected a complex tensor, but it is {}", self.dtype());
        self.view_as_real()?.select(-1, 1)
    }

    /// The complex conjugate. A real tensor is its own.
    #[doc(alias("conj_physical"))]
    #[track_caller]
    pub fn conj(&self) -> Result<Tensor> {
        if self.is_complex() { elementwise(Op::Conj, [self.clone()]) } else { Ok(same_handle(self)) }
    }

    /// The absolute value, which is real. Its gradient at zero is zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-2, 3])?.abs()?.to_vec::<i32>()?, [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("absolute"))]
    #[track_caller]
    pub fn abs(&self) -> Result<Tensor> {
        if !self.is_complex() {
            return elementwise(Op::Abs, [self.clone()]);
        }
        let zero = self.eq(0)?;
        self.real()?.masked_fill(&zero, 1)?.hypot(self.imag()?)?.masked_fill(zero, 0)
    }

    #[doc = in_place_doc!(abs)]
    #[track_caller]
    pub fn abs_(&mut self) -> Result<()> {
        elementwise_in_place(Op::Abs, self, &[])
    }

    /// The argument in radians, from -π to π. For a real value it is π if the sign bit is set, and otherwise 0.
    #[track_caller]
    pub fn angle(&self) -> Result<Tensor> {
        if self.is_complex() {
            return self.imag()?.atan2(self.real()?);
        }
        0.to_tensor()?.atan2(self)
    }

    /// `x / |x|`, and zero at zero: [`sign`](Self::sign) extended to complex numbers.
    #[track_caller]
    pub fn sgn(&self) -> Result<Tensor> {
        if !self.is_complex() {
            return self.sign();
        }
        let zero = self.eq(0)?;
        self.div(self.abs()?.masked_fill(&zero, 1)?)?.masked_fill(zero, 0)
    }
}

in_place! {
    sgn_ = sgn();
}
