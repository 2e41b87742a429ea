//! Matrix products.

use tapegrad_core::Sizes;
use tapegrad_core::{broadcast, broadcasts_to};

use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::primitive::Primitive;
use crate::{AsTensor, DType, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::linear_with`].
    LinearOptions {
        /// What is added to the product: one value per output feature, or anything else that broadcasts to it.
        bias: OptionalTensor,
    }
}

/// # Matrix products
impl Tensor {
    /// The matrix product over the last two dimensions. The others broadcast.
    ///
    /// A vector counts as a row on the left and as a column on the right, and the result lacks that dimension.
    /// Both factors must have one dtype; f16 and bf16 accumulate in f32, and integers wrap.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[1.0f32, 2.0], [3.0, 4.0]])?;
    /// assert_eq!(a.matmul(Tensor::ones([2])?)?.to_vec::<f32>()?, [3.0, 7.0]);
    /// assert_eq!(Tensor::ones([5, 3, 2])?.matmul(&a)?.shape(), [5, 3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("broadcast_matmul"))]
    #[track_caller]
    pub fn matmul(&self, other: impl AsTensor) -> Result<Tensor> {
        multiply("matmul", Policy::LOWER, self, other.to_tensor()?)
    }

    /// The product of two matrices.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2], [3, 4]])?.mm(Tensor::new([[0, 1], [1, 0]])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [2, 1, 4, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn mm(&self, other: impl AsTensor) -> Result<Tensor> {
        multiply_ranks("mm", Policy::LOWER, self, other.to_tensor()?, [2, 2])
    }

    /// The products of two equally long batches of matrices: `[b, m, k]` by `[b, k, n]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let product = Tensor::ones([8, 2, 3])?.bmm(Tensor::ones([8, 3, 4])?)?;
    /// assert!(product.equal(Tensor::full([8, 2, 4], 3.0)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn bmm(&self, other: impl AsTensor) -> Result<Tensor> {
        multiply_ranks("bmm", Policy::LOWER, self, other.to_tensor()?, [3, 3])
    }

    /// The product of a matrix and a vector.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2], [3, 4]])?.mv(Tensor::new([1, 10])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [21, 43]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn mv(&self, vector: impl AsTensor) -> Result<Tensor> {
        multiply_ranks("mv", Policy::LOWER_ON_CUDA.or_widest(), self, vector.to_tensor()?, [2, 1])
    }

    /// The sum of the products of two vectors' elements. Nothing is conjugated.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.dot(Tensor::new([4, 5, 6])?)?.item::<i32>()?, 32);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn dot(&self, other: impl AsTensor) -> Result<Tensor> {
        multiply_ranks("dot", Policy::WIDEST, self, other.to_tensor()?, [1, 1])
    }

    /// `self @ weight.T`, for an input `[.., in]` and a weight `[out, in]` or `[in]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let weight = Tensor::new([[1.0f32, 1.0], [1.0, -1.0], [0.0, 2.0]])?;
    /// assert_eq!(Tensor::new([[3.0f32, 2.0]])?.linear(weight)?.to_vec::<f32>()?, [5.0, 1.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn linear(&self, weight: impl AsTensor) -> Result<Tensor> {
        self.linear_with(weight, |o| o)
    }

    /// [`linear`](Self::linear) with a bias.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let weight = Tensor::new([[1.0f32, 1.0]])?;
    /// let bias = Tensor::new([0.5f32])?;
    /// let y = Tensor::new([[3.0f32, 2.0]])?.linear_with(weight, |o| o.bias(&bias))?;
    /// assert_eq!(y.to_vec::<f32>()?, [5.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn linear_with(
        &self,
        weight: impl AsTensor,
        options: impl FnOnce(LinearOptions) -> LinearOptions,
    ) -> Result<Tensor> {
        linear(self, weight.to_tensor()?, options(Default::default()).bias.take()?)
    }
}

#[track_caller]
fn multiply_ranks(
    op: &'static str,
    policy: Policy,
    a: &Tensor,
    b: Tensor,
    ranks @ [left, right]: [usize; 2],
) -> Result<Tensor> {
    let x = a.shape();
    let y = b.shape();
    ensure!([x.len(), y.len()] == ranks, Shape, op, "it takes {left} and {right} dimensions, but got {x:?} and {y:?}");
    ensure!(left < 3 || x[0] == y[0], Shape, op, "the batch sizes of {x:?} and {y:?} differ");
    multiply(op, policy, a, b)
}

#[track_caller]
fn multiply(op: &'static str, policy: Policy, a: &Tensor, b: Tensor) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(policy, [a, &b]) {
        return multiply(op, policy, &scope.cast(a)?, scope.cast(&b)?);
    }
    let x = a.shape();
    let y = b.shape();
    let problem = format_args!("cannot multiply {x:?} by {y:?}");
    ensure!(!x.is_empty() && !y.is_empty(), Shape, op, "{problem}: each needs a dimension");
    let columns = x[x.len() - 1];
    let rows = y[y.len().saturating_sub(2)];
    ensure!(columns == rows, Shape, op, "{problem}: {columns} is not {rows}");
    let batches = [x, y].map(|shape| &shape[..shape.len().saturating_sub(2)]);
    ensure!(broadcast(batches).is_some(), Shape, op, "{problem}: the batches do not broadcast");
    check_dtypes(op, a, [&b])?;

    let row = x.len() == 1;
    let column = y.len() == 1;
    let a = if row { a.unsqueeze(0)? } else { a.clone() };
    let b = if column { b.unsqueeze(1)? } else { b };
    let product = apply(op, Primitive::Matmul { transposed: [false; 2] }, [a, b])?;
    if !row && !column {
        return Ok(product);
    }
    let mut shape = Sizes::from_slice(product.shape());
    if row {
        shape.remove(shape.len() - 2);
    }
    if column {
        shape.pop();
    }
    product.reshaped(op, shape)
}

/// Checks that the operands of a product have one dtype, which is numeric.
#[track_caller]
pub(crate) fn check_dtypes<'a>(
    op: &'static str,
    x: &Tensor,
    others: impl IntoIterator<Item = &'a Tensor>,
) -> Result<()> {
    for other in others {
        ensure!(x.dtype() == other.dtype(), DType, op, "the dtypes {} and {} differ", x.dtype(), other.dtype());
    }
    ensure!(x.dtype() != DType::Bool, DType, op, "it is not defined for bool");
    Ok(())
}

#[track_caller]
fn linear(x: &Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::LOWER, [x]) {
        return linear(&scope.cast(x)?, scope.cast(&weight)?, scope.cast_option(bias)?);
    }
    let op = "linear";
    let input = x.shape();
    let shape = weight.shape();
    let problem = format_args!("cannot apply the weight {shape:?} to {input:?}");
    ensure!(!input.is_empty(), Shape, op, "{problem}: the input needs a dimension");
    ensure!(matches!(shape.len(), 1 | 2), Shape, op, "{problem}: the weight must have 1 or 2 dimensions");
    let found = input[input.len() - 1];
    let expected = shape[shape.len() - 1];
    ensure!(found == expected, Shape, op, "{problem}: it takes {expected} features, not {found}");
    check_dtypes(op, x, [&weight].into_iter().chain(&bias))?;

    let primitive = Primitive::Matmul { transposed: [false, true] };
    let product = match bias {
        _ if shape.len() == 1 => multiply(op, Policy::LOWER, x, weight)?,
        _ if input.len() == 1 => apply(op, primitive, [x.unsqueeze(0)?, weight])?.squeeze(0)?,
        Some(bias) if bias.shape() == [shape[0]] => return apply(op, primitive, [x.clone(), weight, bias]),
        _ => apply(op, primitive, [x.clone(), weight])?,
    };
    let Some(bias) = bias else { return Ok(product) };
    let own = bias.shape();
    let wanted = product.shape();
    let fits = broadcasts_to(own, wanted);
    ensure!(fits, Shape, op, "the bias {own:?} does not broadcast to the result's shape, {wanted:?}");
    product.add(bias)
}
