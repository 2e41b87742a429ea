//! Weight norm and spectral norm.

use tapegrad_autograd::Buffer;
use tapegrad_tensor::{Dim, Keep, Result, Tensor, bail, ensure, options};

use super::parametrize::{Parametrization, Target};
use crate::{Forward, Mode, Module};

options! {
    /// The options of [`weight_norm_with`].
    WeightNormOptions {
        /// The path of the parameter in the module.
        name: String = "weight",
        /// The dimension whose slices each have their own norm. With `None`, or with -1 as in PyTorch, the whole weight
        /// has one.
        dim: Option<i64> = 0,
    }

    /// The options of [`spectral_norm_with`].
    SpectralNormOptions {
        /// The path of the parameter in the module.
        name: String = "weight",
        /// How many steps of the power iteration are made each time that the weight is read in training.
        n_power_iterations: usize = 1usize,
        /// The least norm that a vector is divided by.
        eps: f64 = 1e-12,
        /// The dimension of the outputs. The default is 0, but 1 for a transposed convolution.
        dim: Option<i64>,
    }
}

/// Splits a layer's weight into a length and a direction, which are trained apart, and returns the layer.
///
/// It also loads checkpoints with the keys `weight_g` and `weight_v`, which PyTorch's older `weight_norm` writes.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::utils::weight_norm(nn::Conv1d::new(4, 8, 3)?)?;
/// assert_eq!(layer.state_dict()?["parametrizations.weight.original0"].shape(), [8, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn weight_norm<M: Module>(module: M) -> Result<M> {
    weight_norm_with(module, |o| o)
}

/// [`weight_norm`] of another parameter, or along another dimension.
#[track_caller]
pub fn weight_norm_with<M: Module>(
    module: M,
    options: impl FnOnce(WeightNormOptions) -> WeightNormOptions,
) -> Result<M> {
    let op = "weight_norm";
    let WeightNormOptions { name, dim } = options(Default::default());
    let target = Target::find(op, &module, &name)?;
    let dim = match dim {
        None | Some(-1) => None,
        Some(dim) => Some(dim.resolve_strictly(op, target.value()?.dim())?),
    };
    target.register(op, WeightNorm { dim })?;
    Ok(module)
}

#[derive(Module)]
struct WeightNorm {
    dim: Option<usize>,
}

impl WeightNorm {
    #[track_caller]
    fn lengths(&self, weight: &Tensor) -> Result<Tensor> {
        match self.dim {
            None => weight.norm(..),
            Some(_) if weight.dim() == 1 => weight.abs(),
            Some(dim) => weight.norm(Keep((0..weight.dim()).filter(|&other| other != dim).collect::<Vec<_>>())),
        }
    }
}

impl Parametrization for WeightNorm {
    fn weight(&self, originals: &[Tensor]) -> Result<Tensor> {
        let [length, direction] = originals else {
            bail!(Argument, "weight_norm", "it has two originals, so it must be a weight's first parametrization");
        };
        direction.mul(length.div(self.lengths(direction)?)?)
    }

    fn right_inverse(&self, weight: &Tensor) -> Result<Vec<Tensor>> {
        Ok(vec![self.lengths(weight)?, weight.clone()])
    }
}

/// Divides a layer's weight by its largest singular value, and returns the layer. That value is estimated by a power
/// iteration, which makes a step each time that the weight is read, unless the layer is in evaluation.
///
/// It also loads checkpoints with the keys `weight_orig`, `weight_u` and `weight_v`, which PyTorch's older
/// `spectral_norm` writes.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// manual_seed(0);
/// let layer = nn::utils::spectral_norm(nn::Linear::new(3, 2)?)?;
/// assert!((layer.weight.tensor()?.svdvals()?.to_vec::<f32>()?[0] - 1.0).abs() < 0.01);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn spectral_norm<M: Module>(module: M) -> Result<M> {
    spectral_norm_with(module, |o| o)
}

/// [`spectral_norm`] of another parameter, or with other options.
#[track_caller]
pub fn spectral_norm_with<M: Module>(
    module: M,
    options: impl FnOnce(SpectralNormOptions) -> SpectralNormOptions,
) -> Result<M> {
    /// As in PyTorch, so that the first estimate is already good.
    const FIRST_ITERATIONS: usize = 15;

    let op = "spectral_norm";
    let SpectralNormOptions { name, n_power_iterations, eps, dim } = options(Default::default());
    ensure!(n_power_iterations > 0, Argument, op, "n_power_iterations must be at least 1");
    let target = Target::find(op, &module, &name)?;
    let weight = target.value()?;
    let dim = dim.unwrap_or(target.layer.starts_with("ConvTranspose").into()).resolve_strictly(op, weight.dim())?;

    let mut norm = SpectralNorm { vectors: None, mode: Mode::new(), n_power_iterations, eps, dim };
    if weight.dim() > 1 {
        let matrix = norm.as_matrix(&weight)?;
        let start = |len: usize| norm.unit(Tensor::randn_with(len, |o| o.like(&weight))?).map(Buffer::new);
        let [rows, columns] = matrix.dims()?;
        let vectors = SingularVectors { left: start(rows)?, right: start(columns)? };
        norm.iterate(&vectors, &matrix, FIRST_ITERATIONS)?;
        norm.vectors = Some(vectors);
    }
    target.register(op, norm)?;
    Ok(module)
}

#[derive(Module)]
struct SpectralNorm {
    /// A vector needs none, since its norm is its one singular value.
    #[module(flatten)]
    vectors: Option<SingularVectors>,
    mode: Mode,
    n_power_iterations: usize,
    eps: f64,
    dim: usize,
}

#[derive(Module)]
struct SingularVectors {
    #[module(rename = "_u")]
    left: Buffer,
    #[module(rename = "_v")]
    right: Buffer,
}

impl SpectralNorm {
    #[track_caller]
    fn as_matrix(&self, weight: &Tensor) -> Result<Tensor> {
        weight.movedim(self.dim, 0)?.flatten(1, -1)
    }

    #[track_caller]
    fn unit(&self, vector: Tensor) -> Result<Tensor> {
        vector.normalize_with(|o| o.dim(0).eps(self.eps))
    }

    /// Moves `vectors` towards the first singular vectors of `matrix`.
    #[track_caller]
    fn iterate(&self, vectors: &SingularVectors, matrix: &Tensor, steps: usize) -> Result<()> {
        let matrix = matrix.detach();
        let mut left = vectors.left.tensor()?;
        let mut right = vectors.right.tensor()?;
        for _ in 0..steps {
            left = self.unit(matrix.mv(&right)?)?;
            right = self.unit(matrix.adjoint()?.mv(&left)?)?;
        }
        // A weight of zeros, such as one that a checkpoint is about to replace, must not wipe the vectors out for good.
        let is_lost = right.eq(0)?.all(..)?;
        vectors.left.update(|old| old.assign(is_lost.where_cond(&*old, left)?))?;
        vectors.right.update(|old| old.assign(is_lost.where_cond(&*old, right)?))
    }
}

impl Forward for SpectralNorm {
    #[track_caller]
    fn forward(&self, weight: &Tensor) -> Result<Tensor> {
        let Some(vectors) = &self.vectors else { return self.unit(weight.clone()) };
        let matrix = self.as_matrix(weight)?;
        if self.mode.is_training() {
            self.iterate(vectors, &matrix, self.n_power_iterations)?;
        }
        weight.div(vectors.left.tensor()?.vdot(matrix.mv(&vectors.right)?)?)
    }
}

/// The key that PyTorch's older `weight_norm` or `spectral_norm` gives to what now has this `key`.
pub(crate) fn older_key(key: &str) -> Option<String> {
    let (layer, within) = key.rsplit_once("parametrizations.")?;
    let (name, part) = within.split_once('.')?;
    let suffix = match part {
        "original0" => "g",
        "original1" | "0._v" => "v",
        "original" => "orig",
        "0._u" => "u",
        _ => return None,
    };
    Some(format!("{layer}{name}_{suffix}"))
}
