//! Adam for sparse gradients.

use tapegrad_tensor::Result;

use super::adam::check;
use crate::FirstOrder;
use crate::formula::{Job, Method, blend, blend_square};
use crate::saved_options::saved_options;

/// Adam for embeddings with `sparse(true)`: a row and its averages change only in the steps that use it. A dense
/// gradient uses every row.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let table = Param::new(Tensor::ones([3, 1])?)?;
/// let mut optimizer = SparseAdam::new([&table], 0.1)?;
/// let rows = Tensor::new([1i64])?.embedding_with(&table, |o| o.sparse(true))?;
/// optimizer.step(&rows.sum(..)?.backward()?)?;
/// assert!(table.tensor()?.allclose(Tensor::new([[1.0f32], [0.9], [1.0]])?)?);
/// # Ok::<(), Error>(())
/// ```
pub type SparseAdam = FirstOrder<SparseAdamOptions>;

saved_options! {
    /// The options of [`SparseAdam`].
    SparseAdamOptions {
        /// How much of the running averages of the gradient and of its square each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator, before its bias is corrected.
        eps: f64 = 1e-8,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

impl Method for SparseAdamOptions {
    const NAME: &str = "SparseAdam";

    fn check(&self) -> Result<()> {
        check(Self::NAME, self.betas, self.eps, 0.0)
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn is_row_wise(&self) -> bool {
        true
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, 0.0)?;
            let [exp_avg, exp_avg_sq] = job.state else { unreachable!("`state` names two tensors") };
            blend(exp_avg, &grad, self.betas.0)?;
            blend_square(exp_avg_sq, &grad, self.betas.1)?;
            let step_size = lr * (1.0 - self.betas.1.powf(job.step)).sqrt() / (1.0 - self.betas.0.powf(job.step));
            job.param.addcmul_(exp_avg.div(exp_avg_sq.sqrt()?.add(self.eps)?)?, -step_size)?;
        }
        Ok(())
    }
}
