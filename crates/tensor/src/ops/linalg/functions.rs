//! Powers, the exponential, and chains of products.

use std::ops::Range;

use crate::autocast::{Policy, Scope};
use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, DType, Int, Keep, Result, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::vecdot_with`].
    VecdotOptions {
        /// The dimension along which the vectors lie, after broadcasting.
        dim: i64 = -1,
    }
}

/// The Taylor series of the exponential is summed in this many blocks of four terms: enough for f64 up to norm 1.
const TAYLOR_BLOCKS: usize = 5;
/// How often to square when the norms cannot be read, as under vmap. It covers norms up to 2⁴⁸, at the cost
/// of one product for each doubling. A matrix that needs more gives NaN.
const FALLBACK_SQUARINGS: f64 = 48.0;

/// # Matrix functions and chains
impl Tensor {
    /// The `n`-th power of square matrices, by repeated squaring. A negative power is that of the inverse.
    #[track_caller]
    pub fn matrix_power(&self, n: impl Int) -> Result<Tensor> {
        let side = self.square_side("matrix_power")?;
        let n = n.to_i64();
        if n == 0 {
            // Selecting keeps the result on the tape, with a gradient of zero.
            let never = Tensor::zeros_with((), |o| o.like(self).dtype(DType::Bool))?;
            return never.where_cond(self, self.identity(side, side)?);
        }
        let base = if n < 0 { self.inv()? } else { self.clone() };
        let mut power = base.clone();
        for bit in (0..n.unsigned_abs().ilog2()).rev() {
            power = power.matmul(&power)?;
            if n.unsigned_abs() >> bit & 1 == 1 {
                power = power.matmul(&base)?;
            }
        }
        power.unshared_with(self)
    }

    /// The exponential of square matrices, by scaling and squaring. One with a NaN or an infinity gives NaNs.
    #[track_caller]
    pub fn matrix_exp(&self) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::WIDEST, [self]) {
            return scope.cast(self)?.matrix_exp();
        }
        let op = "matrix_exp";
        let dtype = self.dtype();
        let side = self.square_side(op)?;
        ensure!(dtype.is_inexact(), DType, op, "expected a floating-point or complex tensor, but it is {dtype}");
        if side <= 1 || self.is_empty() {
            return self.exp();
        }
        let a = self.to(dtype.promote(DType::F32))?;
        let norm = a.detach().abs()?.sum(Keep(-2))?.amax(Keep(-1))?;
        let needed = norm.log2()?.ceil()?.maximum(0)?;
        let most = needed.isfinite()?.where_cond(&needed, 0)?.amax(..)?.item().unwrap_or(FALLBACK_SQUARINGS);
        let mut result = a.mul(needed.le(most)?.where_cond(needed.neg()?.exp2()?, f64::NAN)?)?.taylor_exp(side)?;
        for done in 0..most as i64 {
            result = needed.gt(done)?.where_cond(result.matmul(&result)?, &result)?;
        }
        result.to(dtype)
    }

    /// Horner's rule in the fourth power, whose coefficients are cubics: seven products for twenty terms.
    #[track_caller]
    fn taylor_exp(&self, side: usize) -> Result<Tensor> {
        let square = self.matmul(self)?;
        let fourth = square.matmul(&square)?;
        let cube = square.matmul(self)?;
        let powers = [self.identity(side, side)?, self.clone(), square, cube];
        let mut sum = self.zeros_like()?;
        for degree in (0..4 * TAYLOR_BLOCKS).rev() {
            let factorial: f64 = (1..=degree).map(|factor| factor as f64).product();
            sum = sum.add(powers[degree % 4].div(factorial)?)?;
            if degree % 4 == 0 && degree > 0 {
                sum = sum.matmul(&fourth)?;
            }
        }
        Ok(sum)
    }

    /// The product of two or more matrices, in the order that takes the fewest multiplications. The first may be a
    /// row vector and the last a column vector.
    #[doc(alias("chain_matmul"))]
    #[track_caller]
    pub fn multi_dot(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        chain(&tensor_list("multi_dot", tensors)?)
    }

    /// The inner products `sum(conj(self) * other)` along the last dimension. The operands broadcast.
    #[track_caller]
    pub fn vecdot(&self, other: impl AsTensor) -> Result<Tensor> {
        self.vecdot_with(other, |o| o)
    }

    /// [`vecdot`](Self::vecdot) along any dimension.
    #[track_caller]
    pub fn vecdot_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(VecdotOptions) -> VecdotOptions,
    ) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::LOWER, [self]) {
            return scope.cast(self)?.vecdot_with(scope.cast(&other.to_tensor()?)?, options);
        }
        let op = "vecdot";
        let other = other.to_tensor()?;
        let dtype = self.dtype();
        let fits = dtype.is_inexact() && dtype == other.dtype();
        ensure!(fits, DType, op, "expected one floating-point or complex dtype, not {dtype} and {}", other.dtype());
        let fits = self.dim() != 1 || other.dim() != 1 || self.shape() == other.shape();
        ensure!(fits, Shape, op, "the vectors {:?} and {:?} differ in length", self.shape(), other.shape());
        self.to(dtype.promote(DType::F32))?.conj()?.mul(other)?.sum(options(Default::default()).dim)?.to(dtype)
    }
}

#[track_caller]
fn chain(factors: &[Tensor]) -> Result<Tensor> {
    let op = "multi_dot";
    let count = factors.len();
    ensure!(count >= 2, Argument, op, "expected at least two tensors");
    // Factor `i` is `sizes[i]` by `sizes[i + 1]`.
    let mut sizes = Vec::new();
    for (index, factor) in factors.iter().enumerate() {
        let sides = match *factor.shape() {
            [rows, cols] => Some([rows, cols]),
            [len] if index == 0 => Some([1, len]),
            [len] if index == count - 1 => Some([len, 1]),
            _ => None,
        };
        let Some([rows, cols]) = sides.filter(|&[rows, _]| sizes.pop().is_none_or(|inner| inner == rows as f64)) else {
            let shapes: Vec<_> = factors.iter().map(Tensor::shape).collect();
            bail!(Shape, op, "tensor {index} does not fit in a product of {shapes:?}");
        };
        sizes.extend([rows as f64, cols as f64]);
    }
    // `best[start][end]` is the least cost of the product of `start..end`, and where that is split last.
    let mut best = vec![vec![(0.0, 0); count + 1]; count];
    for (start, end) in (2..=count).flat_map(|len| (0..=count - len).map(move |start| (start, start + len))) {
        let cost = |at: usize| (best[start][at].0 + best[at][end].0 + sizes[start] * sizes[at] * sizes[end], at);
        best[start][end] = (start + 2..end).map(cost).fold(cost(start + 1), |a, b| if b.0 < a.0 { b } else { a });
    }
    multiply(factors, &best, 0..count)
}

#[track_caller]
fn multiply(factors: &[Tensor], best: &[Vec<(f64, usize)>], range: Range<usize>) -> Result<Tensor> {
    if range.len() == 1 {
        return Ok(factors[range.start].clone());
    }
    let at = best[range.start][range.end].1;
    multiply(factors, best, range.start..at)?.matmul(multiply(factors, best, at..range.end)?)
}
