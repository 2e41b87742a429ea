//! Muon.

use tapegrad_tensor::{DType, Result, Tensor, ensure};

use crate::FirstOrder;
use crate::check::not_negative;
use crate::formula::{Job, Method, blend};
use crate::saved_options::saved_options;

/// Momentum, made nearly orthogonal before each step. It trains only matrices: give biases, norms and embeddings to
/// an [`AdamW`](crate::AdamW) beside it.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::ones([4, 3])?)?;
/// let mut optimizer = Muon::new([&weight], 0.02)?;
/// optimizer.step(&weight.tensor()?.square()?.sum(..)?.backward()?)?;
/// assert!(weight.tensor()?.square()?.sum(..)?.item::<f32>()? < 12.0);
/// # Ok::<(), Error>(())
/// ```
pub type Muon = FirstOrder<MuonOptions>;

/// The factor that [`Muon`] puts on the learning rate of an `A × B` matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdjustLr {
    /// `√max(1, A / B)`.
    Original,
    /// `0.2 √max(A, B)`, with which AdamW's learning rate and weight decay carry over.
    MatchRmsAdamW,
    /// `√(A / B)`.
    SpectralUnclamped,
}

saved_options! {
    /// The options of [`Muon`].
    MuonOptions {
        /// Each step first multiplies the parameters by `1 - lr × weight_decay`.
        weight_decay: f64 = 0.1,
        /// How much of the gradient's running average each step keeps.
        momentum: f64 = 0.95,
        /// Whether to look ahead along that average.
        nesterov: bool = true,
        /// The factors of the first, third and fifth power in the Newton-Schulz iteration.
        ns_coefficients: (f64, f64, f64) = (3.4445, -4.775, 2.0315),
        /// The least norm that the update is divided by before the iteration.
        eps: f64 = 1e-7,
        /// The number of iterations, below 100.
        ns_steps: usize = 5,
        /// How the learning rate depends on a matrix's shape.
        adjust_lr_fn: AdjustLr = AdjustLr::Original,
    }
}

impl Method for MuonOptions {
    const NAME: &str = "Muon";
    const IS_ELEMENTWISE: bool = false;

    fn check(&self) -> Result<()> {
        ensure!(self.ns_steps < 100, Argument, Self::NAME, "ns_steps must be from 0 to 99, but is {}", self.ns_steps);
        not_negative(Self::NAME, &[("weight_decay", self.weight_decay), ("momentum", self.momentum), ("eps", self.eps)])
    }

    fn check_param(param: &Tensor) -> Result<()> {
        let fits = param.dim() == 2 && !param.is_complex();
        ensure!(
            fits,
            Shape,
            Self::NAME,
            "it trains real matrices, but a parameter is {} {:?}",
            param.dtype(),
            param.shape()
        );
        Ok(())
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["momentum_buffer"]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.momentum)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.decay(false, self.weight_decay, true, lr)?;
            let [velocity] = job.state else { unreachable!("`state` names one tensor") };
            blend(velocity, &grad, self.momentum)?;
            let direction = if self.nesterov { grad.lerp(&*velocity, self.momentum)? } else { velocity.clone() };
            let [rows, columns] = grad.dims()?.map(|size| size as f64);
            let change = if rows > columns {
                self.orthogonalise(&direction.t()?)?.t()?
            } else {
                self.orthogonalise(&direction)?
            };
            let factor = match self.adjust_lr_fn {
                AdjustLr::Original => (rows / columns).max(1.0).sqrt(),
                // AdamW's updates typically have a root mean square of 0.2.
                AdjustLr::MatchRmsAdamW => 0.2 * rows.max(columns).sqrt(),
                AdjustLr::SpectralUnclamped => (rows / columns).sqrt(),
            };
            job.param.addcmul_(change, -lr * factor)?;
        }
        Ok(())
    }
}

impl MuonOptions {
    /// Pushes the singular values of a wide matrix toward 1. As in PyTorch, each product is rounded to bf16.
    #[track_caller]
    fn orthogonalise(&self, matrix: &Tensor) -> Result<Tensor> {
        let round = |x: Tensor| x.to(DType::BF16)?.to(DType::F32);
        let (a, b, c) = self.ns_coefficients;
        let x = round(matrix.clone())?;
        let mut x = round(x.div(round(x.square()?.sum(..)?.sqrt()?)?.clamp_min(self.eps)?)?)?;
        for _ in 0..self.ns_steps {
            let gram = round(x.matmul(x.t()?)?)?;
            let polynomial = round(gram.mul(b)?.addcmul(gram.matmul(&gram)?, c)?)?;
            x = round(polynomial.matmul(&x)?.addcmul(&x, a)?)?;
        }
        Ok(x)
    }
}
