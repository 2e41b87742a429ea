//! The normal distribution over vectors.

use std::f64::consts::TAU;

use tapegrad_tensor::seam::{require, result_type};
use tapegrad_tensor::{AsTensor, Result, Tensor, ensure, finfo};

use super::Distribution;
use super::arguments::Domain::{Positive, Real};
use super::arguments::{check_events, observed, parameters, per_sample};
use super::distribution::own_methods;

const NAME: &str = "MultivariateNormal";

/// Normal distributions over vectors, with any covariance. For a diagonal one, an
/// [`Independent`](super::Independent) [`Normal`](super::Normal) is cheaper.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let covariance = Tensor::new([[2.0f32, 0.5], [0.5, 1.0]])?;
/// let normal = MultivariateNormal::from_covariance(Tensor::zeros([3, 2])?, covariance)?;
/// assert_eq!(normal.log_prob(normal.rsample([10])?)?.shape(), [10, 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MultivariateNormal {
    /// The means, `[..batch, n]`.
    pub loc: Tensor,
    /// The Cholesky factors of the covariances, `[.., n, n]`. Their batch broadcasts to that of `loc`.
    pub scale_tril: Tensor,
}

impl MultivariateNormal {
    /// From the means and the covariance matrices, which must be symmetric and positive definite.
    #[doc(alias("covariance_matrix"))]
    #[track_caller]
    pub fn from_covariance(loc: impl AsTensor, covariance: impl AsTensor) -> Result<Self> {
        Self::from_scale_tril(loc, cholesky_of_symmetric(&covariance.to_tensor()?)?)
    }

    /// From the means and the inverses of the covariance matrices.
    #[doc(alias("precision_matrix"))]
    #[track_caller]
    pub fn from_precision(loc: impl AsTensor, precision: impl AsTensor) -> Result<Self> {
        // Reversing the order gives an upper triangular `U` with `precision = U Uᵀ`, so `U⁻ᵀ` is the wanted factor.
        let precision = precision.to_tensor()?;
        check_square(&precision)?;
        let inverse = cholesky_of_symmetric(&precision.flip([-2, -1])?)?.flip([-2, -1])?.matrix_transpose()?;
        let identity = Tensor::eye_with(inverse.size(-1)?, |o| o.like(&inverse))?;
        Self::from_scale_tril(loc, inverse.solve_triangular(identity, false)?)
    }

    /// From the means and lower triangular matrices `L` with positive diagonals. The covariance is `L Lᵀ`.
    #[track_caller]
    pub fn from_scale_tril(loc: impl AsTensor, scale_tril: impl AsTensor) -> Result<Self> {
        let [scale_tril] = parameters(NAME, [("scale_tril", scale_tril.to_tensor()?, Real)])?;
        check_square(&scale_tril)?;
        let above = scale_tril.detach().triu_with(|o| o.diagonal(1))?;
        require(NAME, &above, above.eq(0)?, "scale_tril must be 0 above its diagonal")?;

        let loc = loc.to_tensor()?;
        let size = scale_tril.size(-1)?;
        ensure!(
            loc.shape().last() == Some(&size),
            Shape,
            NAME,
            "the means have shape {:?}, but the matrices are {size} by {size}",
            loc.shape()
        );
        let diagonal = diagonal(&scale_tril)?;
        let [loc, _] = parameters(NAME, [("loc", loc, Real), ("the diagonal of scale_tril", diagonal, Positive)])?;
        Ok(Self { scale_tril: scale_tril.to(&loc)?, loc })
    }

    /// The covariance matrices, whose batch broadcasts to that of `loc`.
    #[track_caller]
    pub fn covariance_matrix(&self) -> Result<Tensor> {
        self.scale_tril.matmul(self.scale_tril.matrix_transpose()?)
    }

    /// The number of elements of an event.
    pub(super) fn size(&self) -> usize {
        self.loc.shape()[self.loc.dim() - 1]
    }

    /// Half the logarithm of the covariance's determinant.
    #[track_caller]
    pub(super) fn half_log_det(&self) -> Result<Tensor> {
        diagonal(&self.scale_tril)?.log()?.sum(-1)
    }

    /// The squared Mahalanobis distance of each vector in `x` from the mean.
    #[track_caller]
    pub(super) fn squared_distance(&self, x: &Tensor) -> Result<Tensor> {
        let gaps = x.sub(&self.loc)?;
        let factor = self.scale_tril.to(result_type(&[gaps.clone(), self.scale_tril.clone()]))?;
        // All vectors that share a matrix become columns of one system, so that the matrix is not copied for each.
        let shared = gaps.dim() + 1 - factor.dim();
        let mut shape = gaps.shape()[shared..].to_vec();
        shape.insert(0, gaps.shape()[..shared].iter().product());
        let columns = gaps.reshape(shape)?.movedim(0, -1)?;
        let distances = factor.solve_triangular(columns, false)?.square()?.sum(-2)?;
        distances.movedim(-1, 0)?.reshape(&gaps.shape()[..gaps.dim() - 1])
    }
}

#[track_caller]
fn diagonal(matrices: &Tensor) -> Result<Tensor> {
    matrices.diagonal_with(|o| o.dim1(-2).dim2(-1))
}

#[track_caller]
fn check_square(matrices: &Tensor) -> Result<()> {
    let shape = matrices.shape();
    ensure!(matches!(shape, [.., rows, columns] if rows == columns), Shape, NAME, "{shape:?} are not square matrices");
    Ok(())
}

/// `cholesky` reads only one triangle, so it would take a matrix that is not symmetric for another one.
#[track_caller]
fn cholesky_of_symmetric(matrices: &Tensor) -> Result<Tensor> {
    let [matrices] = parameters(NAME, [("the matrix", matrices.clone(), Real)])?;
    check_square(&matrices)?;
    // Half of f32's digits allow for the rounding in any computation that is symmetric on paper.
    let tolerance = finfo(matrices.dtype())?.eps.max(f32::EPSILON.into()).sqrt();
    let values = matrices.detach();
    let spread = diagonal(&values)?.abs()?.sqrt()?.unsqueeze(-1)?;
    let allowed = spread.mul(spread.matrix_transpose()?)?.mul(tolerance)?;
    require(
        NAME,
        &values,
        values.sub(values.matrix_transpose()?)?.abs()?.le(allowed)?,
        "the matrix must be symmetric",
    )?;
    matrices.cholesky().map_err(|error| error.within(NAME))
}

own_methods!(MultivariateNormal);

impl Distribution for MultivariateNormal {
    fn batch_shape(&self) -> Vec<usize> {
        self.loc.shape()[..self.loc.dim() - 1].to_vec()
    }

    fn event_shape(&self) -> Vec<usize> {
        vec![self.size()]
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        check_events(self, value)?;
        let distance = self.squared_distance(&observed("log_prob", value, &self.loc, Real)?)?;
        distance.add(self.size() as f64 * TAU.ln())?.mul(-0.5)?.sub(self.half_log_det()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let noise = per_sample(count, &self.loc.detach())?.randn_like()?;
        Tensor::einsum("...ij,...j->...i", [&self.scale_tril, &noise])?.add(&self.loc)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.half_log_det()?.add(0.5 * self.size() as f64 * (1.0 + TAU.ln()))?.broadcast_to(self.batch_shape())
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        self.scale_tril.square()?.sum(-1)?.expand_as(&self.loc)
    }
}
