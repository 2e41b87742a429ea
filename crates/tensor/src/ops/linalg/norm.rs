//! Norms of matrices, and condition numbers.

use super::solve::Factored;
use crate::args::{Axes, IntList};
use crate::autocast::{Policy, Scope};
use crate::{DType, Dims, Result, Setting, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::matrix_norm_with`] and [`Tensor::linalg_norm_with`].
    MatrixNormOptions {
        /// Which norm. The default is the root of the sum of squares.
        ord: Option<NormOrder>,
        /// The dimensions of the rows and the columns, or the one of a vector.
        dim: Option<IntList>,
        /// Whether those stay in the result, with size 1.
        keepdim: bool = false,
        /// The dtype that the input is converted to first.
        dtype: Option<DType>,
    }

    /// The options of [`Tensor::cond_with`].
    CondOptions {
        /// Which norm. The default is the spectral norm.
        p: Option<NormOrder>,
    }
}

/// A norm of matrices. An option of this type also takes a plain number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum NormOrder {
    /// The root of the sum of squares: PyTorch's `"fro"`.
    Frobenius,
    /// The sum of the singular values: PyTorch's `"nuc"`.
    Nuclear,
    /// The largest sum of a column for 1, singular value for 2, or sum of a row for infinity. Their negatives give the
    /// smallest. For vectors it is any `p` of [`Tensor::norm_with`].
    P(f64),
}

impl Setting<Option<NormOrder>> for f64 {
    fn into_setting(self) -> Option<NormOrder> {
        Some(NormOrder::P(self))
    }
}

impl Setting<Option<NormOrder>> for i32 {
    fn into_setting(self) -> Option<NormOrder> {
        Some(NormOrder::P(self.into()))
    }
}

/// # Matrix norms
impl Tensor {
    /// The Frobenius norm of the matrices in the last two dimensions.
    #[track_caller]
    pub fn matrix_norm(&self) -> Result<Tensor> {
        self.matrix_norm_with(|o| o)
    }

    /// [`matrix_norm`](Self::matrix_norm) of any order, over any two dimensions.
    #[track_caller]
    pub fn matrix_norm_with(&self, options: impl FnOnce(MatrixNormOptions) -> MatrixNormOptions) -> Result<Tensor> {
        self.norm_of_matrices("matrix_norm", options(Default::default()))
    }

    /// The root of the sum of all squares: `torch.linalg.norm`.
    #[track_caller]
    pub fn linalg_norm(&self) -> Result<Tensor> {
        self.linalg_norm_with(|o| o)
    }

    /// A vector [`norm`](Self::norm) over one dimension, or a [`matrix_norm`](Self::matrix_norm) over two.
    /// Given an order but no dimensions, it goes by the rank of this tensor.
    #[track_caller]
    pub fn linalg_norm_with(&self, options: impl FnOnce(MatrixNormOptions) -> MatrixNormOptions) -> Result<Tensor> {
        let op = "linalg_norm";
        let options = options(Default::default());
        let count = options.dim.as_ref().map(|dims| dims.len()).or(options.ord.map(|_| self.dim()));
        let ord = match (count, options.ord) {
            (Some(2), Some(_)) => return self.norm_of_matrices(op, options),
            (None | Some(1 | 2), None) => 2.0,
            (Some(1), Some(NormOrder::P(p))) => p,
            (count, ord) => bail!(Shape, op, "the order {ord:?} is not defined over {} dimensions", count.unwrap_or(0)),
        };
        let dims = options.dim.unwrap_or_default();
        let axes = Axes { keep: options.keepdim, ..dims[..].to_axes(op, self.dim())? };
        self.norm_with(axes, |o| o.p(ord).dtype(options.dtype))
    }

    #[track_caller]
    fn norm_of_matrices(&self, op: &'static str, options: MatrixNormOptions) -> Result<Tensor> {
        let dims = options.dim.unwrap_or_else(|| [-2, -1].into_setting());
        let own = self.dtype();
        self.sides(op)?;
        let [row, col] = dims.dims(op, self.dim())?[..] else {
            bail!(Argument, op, "a matrix has two dimensions, but dim is {dims:?}");
        };
        let dtype = options.dtype.unwrap_or(own);
        ensure!(own.is_inexact(), DType, op, "expected a floating-point or complex tensor, but it is {own}");
        let widens = own.promote(dtype) == dtype && own.is_complex() == dtype.is_complex();
        ensure!(widens, DType, op, "dtype must be as wide as {own} and of its kind, but is {dtype}");
        let axes = Axes { keep: options.keepdim, ..Axes::of([row, col]) };
        let order: Vec<usize> = (0..self.dim()).filter(|&dim| !axes.contains(dim)).chain([row, col]).collect();
        let norm = self.to(dtype)?.permute(order)?.norm_of_last_two(op, options.ord.unwrap_or(NormOrder::Frobenius))?;
        norm.reshaped(op, axes.reduced(self.shape()))
    }

    #[track_caller]
    fn norm_of_last_two(&self, op: &'static str, ord: NormOrder) -> Result<Tensor> {
        let p = match ord {
            NormOrder::Frobenius => return self.norm([-2, -1]),
            NormOrder::Nuclear => return self.singular_values(op)?.sum(-1),
            NormOrder::P(p) => p,
        };
        let candidates = match p.abs() {
            1.0 => self.norm_with(-2, |o| o.p(1))?,
            2.0 => self.singular_values(op)?,
            f64::INFINITY => self.norm_with(-1, |o| o.p(1))?,
            _ => bail!(Argument, op, "the order of a matrix norm must be ±1, ±2 or ±inf, but is {p}"),
        };
        match candidates.size(-1)? {
            _ if p < 0.0 => candidates.amin(-1),
            0 => candidates.sum(-1),
            _ => candidates.amax(-1),
        }
    }

    /// The condition number: the largest singular value over the smallest.
    #[track_caller]
    pub fn cond(&self) -> Result<Tensor> {
        self.cond_with(|o| o)
    }

    /// The norm of a square matrix times that of its inverse, which is infinite if there is none. The orders 2 and -2
    /// take any shape.
    #[track_caller]
    pub fn cond_with(&self, options: impl FnOnce(CondOptions) -> CondOptions) -> Result<Tensor> {
        self.condition(options(Default::default()).p.unwrap_or(NormOrder::P(2.0)))
    }

    #[track_caller]
    fn condition(&self, ord: NormOrder) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.condition(ord);
        }
        let op = "cond";
        if self.sides(op)?.contains(&0) {
            self.check_precision(op)?;
            return self.abs()?.sum([-2, -1]);
        }
        if let NormOrder::P(p @ (2.0 | -2.0)) = ord {
            let values = self.singular_values(op)?;
            let largest = values.select(-1, 0)?;
            let smallest = values.select(-1, -1)?;
            return if p > 0.0 { largest.div(smallest) } else { smallest.div(largest) };
        }
        let (factored, _) = Factored::new(op, self, false)?;
        if ord == NormOrder::Nuclear {
            let values = self.singular_values(op)?;
            return values.sum(-1)?.mul(values.reciprocal()?.sum(-1)?);
        }
        let singular = factored.lu.diagonals()?.eq(0)?.any(-1)?;
        let product = self.norm_of_last_two(op, ord)?.mul(factored.inverse(op)?.norm_of_last_two(op, ord)?)?;
        product.masked_fill(singular, f64::INFINITY)
    }
}
