//! Distances and similarities between vectors.

use super::all_pairs;
use crate::args::IntList;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::ops::nn::loss::{functions, widen_all};
use crate::{Dim, Keep, Result, Tensor, ensure, options};

/// The most rows whose distances [`ComputeMode::MatmulIfLarge`] computes directly. It is PyTorch's bound, so that the
/// same inputs round in the same way.
const MOST_DIRECT_ROWS: usize = 25;

/// Whether [`Tensor::cdist_with`] gets Euclidean distances from a matrix product, which is much faster but loses
/// half the digits of distances near zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ComputeMode {
    /// If either side has more than 25 rows.
    MatmulIfLarge,
    /// Always.
    Matmul,
    /// Never.
    Direct,
}

options! {
    /// The options of [`Tensor::normalize_with`].
    NormalizeOptions {
        /// The order of the norm.
        p: f64 = 2.0,
        /// The dimension or dimensions of a vector.
        dim: IntList = 1,
        /// The least divisor.
        eps: f64 = 1e-12,
    }

    /// The options of [`Tensor::cosine_similarity_with`].
    CosineSimilarityOptions {
        /// The dimension of a vector.
        dim: i64 = 1,
        /// The least length that a vector is divided by.
        eps: f64 = 1e-8,
    }

    /// The options of [`Tensor::pairwise_distance_with`].
    PairwiseDistanceOptions {
        /// The order of the norm.
        p: f64 = 2.0,
        /// What is added to each difference.
        eps: f64 = 1e-6,
        /// Whether the last dimension stays, with size 1.
        keepdim: bool = false,
    }

    /// The options of [`Tensor::pdist_with`].
    PdistOptions {
        /// The order of the norm, from 0 to infinity.
        p: f64 = 2.0,
    }

    /// The options of [`Tensor::cdist_with`].
    CdistOptions {
        /// The order of the norm, from 0 to infinity.
        p: f64 = 2.0,
        /// How Euclidean distances are computed.
        compute_mode: ComputeMode = ComputeMode::MatmulIfLarge,
    }
}

functions! {
    //! # Distances and similarities

    /// Divides each vector along dimension 1 by its Euclidean length.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[3.0f32, 4.0]])?.normalize()?;
    /// assert!(y.allclose_with(Tensor::new([[0.6, 0.8]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    normalize, normalize_with() -> NormalizeOptions;
    /// The cosine of the angle between the vectors along dimension 1. The tensors broadcast.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[2.0f32, 0.0], [0.0, 3.0]])?;
    /// let y = x.cosine_similarity(Tensor::new([[1.0f32, 0.0]])?)?;
    /// assert!(y.allclose_with(Tensor::new([1.0, 0.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    cosine_similarity, cosine_similarity_with(other) -> CosineSimilarityOptions;
    /// The Euclidean distance between corresponding vectors along the last dimension. The tensors broadcast.
    pairwise_distance, pairwise_distance_with(other) -> PairwiseDistanceOptions;
    /// The Euclidean distance of each row of a matrix to each later one, as a vector.
    pdist, pdist_with() -> PdistOptions;
    /// The Euclidean distances `[.., P, R]` between the rows of `[.., P, M]` and those of `[.., R, M]`. A distance of 0
    /// has a gradient of 0.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let points = Tensor::new([[0.0f32, 0.0], [3.0, 4.0]])?;
    /// assert_eq!(points.cdist(&points)?.to_vec::<f32>()?, [0.0, 5.0, 5.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    cdist, cdist_with(other) -> CdistOptions;
}

#[track_caller]
fn normalize(op: &'static str, [x]: [Tensor; 1], options: NormalizeOptions) -> Result<Tensor> {
    options.dim.dims(op, x.dim())?;
    let wide = x.widened()?;
    wide.div(wide.norm_with(Keep(&options.dim[..]), |o| o.p(options.p))?.clamp_min(options.eps)?)?.to(x.dtype())
}

#[track_caller]
fn cosine_similarity(op: &'static str, operands: [Tensor; 2], options: CosineSimilarityOptions) -> Result<Tensor> {
    ensure!(options.eps >= 0.0, Argument, op, "eps must not be negative, but is {}", options.eps);
    let shape = broadcast_shape(op, operands.iter().map(Tensor::shape))?;
    let dim = options.dim.resolve(op, shape.len())?;
    let (dtype, mut operands) = widen_all(op, operands)?;
    for x in &mut operands {
        // Only along `dim` does broadcasting change a length.
        let sizes: Vec<i64> = (0..shape.len()).map(|other| if other == dim { shape[dim] as i64 } else { -1 }).collect();
        *x = x.reshape([&vec![1; shape.len() - x.dim()], x.shape()].concat())?.expand(sizes)?;
        *x = x.div(at_least(&x.norm(Keep(dim))?, options.eps)?)?;
    }
    operands[0].mul(&operands[1])?.sum(dim)?.to(dtype)
}

/// `x` raised to `least` where it is smaller, with the gradient passing through as if it had not been.
#[track_caller]
pub(crate) fn at_least(x: &Tensor, least: f64) -> Result<Tensor> {
    x.lt(least)?.where_cond(x.sub(x.detach())?.add(least)?, x)
}

#[track_caller]
fn pairwise_distance(op: &'static str, [a, b]: [Tensor; 2], options: PairwiseDistanceOptions) -> Result<Tensor> {
    broadcast_shape(op, [a.shape(), b.shape()].into_iter())?;
    let differences = a.sub(b)?.add(options.eps)?;
    let distances = differences.norm_with(Keep(-1), |o| o.p(options.p))?;
    if options.keepdim { Ok(distances) } else { distances.squeeze(-1) }
}

#[track_caller]
fn pdist(op: &'static str, [x]: [Tensor; 1], options: PdistOptions) -> Result<Tensor> {
    ensure!(x.dim() == 2, Shape, op, "expected a matrix, but the shape is {:?}", x.shape());
    let rows = x.shape()[0];
    let options = CdistOptions { p: options.p, compute_mode: ComputeMode::Direct };
    let [first, second] = Tensor::triu_indices_with(rows, rows, |o| o.offset(1).device(x.device()))?.unbind_array(0)?;
    cdist(op, [x.clone(), x], options)?.take(second.addcmul(first, rows as i64)?)
}

#[track_caller]
fn cdist(op: &'static str, operands: [Tensor; 2], CdistOptions { p, compute_mode }: CdistOptions) -> Result<Tensor> {
    ensure!(p >= 0.0, Argument, op, "p must not be negative, but is {p}");
    let (dtype, [a, b]) = widen_all(op, operands)?;
    let fits = a.dim() >= 2 && b.dim() >= 2 && a.shape().last() == b.shape().last();
    ensure!(
        fits,
        Shape,
        op,
        "expected [.., P, M] and [.., R, M], but the shapes are {:?} and {:?}",
        a.shape(),
        b.shape()
    );
    let batch = broadcast_shape(op, [&a, &b].iter().map(|x| &x.shape()[..x.dim() - 2]))?;
    let rows = a.size(-2)?;
    let columns = b.size(-2)?;
    let width = a.size(-1)?;
    let by_product = match compute_mode {
        ComputeMode::MatmulIfLarge => rows.max(columns) > MOST_DIRECT_ROWS,
        ComputeMode::Matmul => true,
        ComputeMode::Direct => false,
    };
    if (p == 2.0 && by_product) || width == 0 {
        return all_pairs::by_product(&a, &b)?.to(dtype);
    }
    all_pairs::by_differences(op, [&a, &b], &batch, p)?.to(dtype)
}
