//! Products of vectors and matrices that are composites of `matmul` and `mul`.

use tapegrad_core::Sizes;

use crate::autocast::Policy;
use crate::ops::in_place::in_place;
use crate::{AsTensor, DType, Dim, Result, Scalar, Shape, Tensor, autocast, bail, ensure, options};

options! {
    /// The factors in `beta * self + alpha * product`. For integer tensors they are truncated.
    AddProductOptions {
        /// The factor of the tensor. If it is zero, not even a NaN in the tensor reaches the result.
        beta: Scalar = 1,
        /// The factor of the product.
        alpha: Scalar = 1,
    }

    /// The options of [`Tensor::cross_with`].
    CrossOptions {
        /// The dimension of the vectors, of size 3. The default is the first that has that size.
        dim: Option<i64>,
    }
}

impl AddProductOptions {
    #[track_caller]
    fn add(self, op: &'static str, x: &Tensor, product: Tensor) -> Result<Tensor> {
        let own = x.shape();
        let shape = product.shape();
        let fits =
            own.len() <= shape.len() && own.iter().rev().zip(shape.iter().rev()).all(|(&a, &b)| a == 1 || a == b);
        ensure!(fits, Shape, op, "cannot add a tensor of shape {own:?} to a product of shape {shape:?}");
        let dtype = x.dtype().promote(product.dtype());
        let exact = |factor: Scalar| match factor {
            Scalar::Float(value) if dtype.is_integer() => Scalar::Int(value as i64),
            Scalar::Int(value) if dtype == DType::Bool => Scalar::Bool(value != 0),
            other => other,
        };
        let x = match exact(self.beta) {
            Scalar::Int(1) | Scalar::Float(1.0) => x.clone(),
            Scalar::Int(0) | Scalar::Float(0.0) => x.masked_fill(true, 0)?,
            beta => x.mul(beta)?,
        };
        match exact(self.alpha) {
            Scalar::Int(1) | Scalar::Float(1.0) => product.add(x),
            alpha => product.mul(alpha)?.add(x),
        }
    }
}

/// Declares an op that adds a product to a tensor, with its options and its in-place forms.
macro_rules! added_products {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident, $in_place:ident, $with_in_place:ident [$policy:expr] =
            |$a:ident: $a_rank:literal, $b:ident: $b_rank:literal| $product:expr;)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, $a: impl AsTensor, $b: impl AsTensor) -> Result<Tensor> {
                self.$with($a, $b, |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with a factor on each term.")]
            #[track_caller]
            pub fn $with(
                &self,
                $a: impl AsTensor,
                $b: impl AsTensor,
                options: impl FnOnce(AddProductOptions) -> AddProductOptions,
            ) -> Result<Tensor> {
                let mut operands = [self.clone(), $a.to_tensor()?, $b.to_tensor()?];
                let _scope = autocast::convert($policy, &mut operands)?;
                let [x, $a, $b] = &operands;
                check_ranks(stringify!($name), [$a, $b], [$a_rank, $b_rank])?;
                options(Default::default()).add(stringify!($name), x, $product?)
            }
        )*}

        in_place! {$(
            $in_place = $name($a: impl AsTensor, $b: impl AsTensor);
            $with_in_place = $with(
                $a: impl AsTensor,
                $b: impl AsTensor,
                options: impl FnOnce(AddProductOptions) -> AddProductOptions
            );
        )*}
    };
}

added_products! {
    //! # Adding a product

    /// `self + mat1 @ mat2`, for two matrices. In all ops of this kind, `self` is broadcast to the shape of the
    /// product.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sum = Tensor::new([10, 20])?.addmm(Tensor::new([[1], [2]])?, Tensor::new([[3, 4]])?)?;
    /// assert_eq!(sum.to_vec::<i32>()?, [13, 24, 16, 28]);
    /// # Ok::<(), Error>(())
    /// ```
    addmm, addmm_with, addmm_, addmm_with_ [Policy::LOWER] = |mat1: 2, mat2: 2| mat1.mm(mat2);
    /// `self + mat @ vec`, for a matrix and a vector.
    addmv, addmv_with, addmv_, addmv_with_ [Policy::LOWER_ON_CUDA.or_widest()] = |mat: 2, vec: 1| mat.mv(vec);
    /// `self` plus the [`outer`](Self::outer) product of two vectors.
    addr, addr_with, addr_, addr_with_ [Policy::LOWER_ON_CUDA] = |vec1: 1, vec2: 1| vec1.outer(vec2);
    /// `self + batch1 @ batch2`, for two equally long batches of matrices.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sum = Tensor::ones([1])?.baddbmm(Tensor::ones([2, 1, 3])?, Tensor::ones([2, 3, 1])?)?;
    /// assert_eq!(sum.to_vec::<f32>()?, [4.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    baddbmm, baddbmm_with, baddbmm_, baddbmm_with_ [Policy::LOWER] = |batch1: 3, batch2: 3| batch1.bmm(batch2);
    /// `self` plus the sum of the products of two equally long batches of matrices.
    addbmm, addbmm_with, addbmm_, addbmm_with_ [Policy::LOWER] = |batch1: 3, batch2: 3| summed_products(batch1, batch2);
}

#[track_caller]
fn check_ranks(op: &'static str, operands: [&Tensor; 2], ranks: [usize; 2]) -> Result<()> {
    let [a, b] = operands.map(Tensor::shape);
    let [first, second] = ranks;
    let fits = [a.len(), b.len()] == ranks;
    ensure!(fits, Shape, op, "expected {first} and {second} dimensions, but the shapes are {a:?} and {b:?}");
    Ok(())
}

/// The batch joins the inner dimension, so that the separate products never exist.
#[track_caller]
fn summed_products(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let left = a.shape();
    let right = b.shape();
    ensure!([left[0], left[2]] == right[..2], Shape, "addbmm", "cannot multiply {left:?} by {right:?}");
    a.transpose(0, 1)?.flatten(1, 2)?.mm(b.flatten(0, 1)?)
}

/// # Other products
impl Tensor {
    /// The matrix of `self[i] * other[j]`, for two vectors.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2])?;
    /// let y = Tensor::new([1, 10, 100])?;
    /// assert_eq!(x.outer(&y)?.to_vec::<i32>()?, [1, 10, 100, 2, 20, 200]);
    /// assert_eq!(x.kron(&y)?.shape(), [6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("ger"))]
    #[track_caller]
    pub fn outer(&self, other: impl AsTensor) -> Result<Tensor> {
        let other = other.to_tensor()?;
        check_ranks("outer", [self, &other], [1, 1])?;
        self.unsqueeze(1)?.mul(other)
    }

    /// The dot product of each vector along this tensor's last dimension with each along that of `other`. A zero-dim
    /// operand multiplies.
    #[track_caller]
    pub fn inner(&self, other: impl AsTensor) -> Result<Tensor> {
        let other = other.to_tensor()?;
        match (self.shape(), other.shape()) {
            ([], _) | (_, []) => self.mul(other),
            (a, b) if a.last() == b.last() => self.tensordot_with(other, |o| o.left_dims(-1).right_dims(-1)),
            (a, b) => bail!(Shape, "inner", "the last dimensions of {a:?} and {b:?} differ"),
        }
    }

    /// The dot product of this vector's conjugate with `other`.
    #[track_caller]
    pub fn vdot(&self, other: impl AsTensor) -> Result<Tensor> {
        self.conj()?.dot(other)
    }

    /// The Kronecker product: a copy of `other` for each element of this tensor, scaled by it.
    #[track_caller]
    pub fn kron(&self, other: impl AsTensor) -> Result<Tensor> {
        let other = other.to_tensor()?;
        let rank = self.dim().max(other.dim());
        let sizes = |x: &Tensor| [&vec![1; rank - x.dim()], x.shape()].concat();
        let a = sizes(self);
        let b = sizes(&other);
        let shape = a.iter().zip(&b).map(|(a, &b)| a.saturating_mul(b)).collect::<Sizes>().to_sizes("kron")?;
        let blocks = self.reshape(a.iter().flat_map(|&size| [size, 1]).collect::<Sizes>())?;
        blocks.mul(other.reshape(b.iter().flat_map(|&size| [1, size]).collect::<Sizes>())?)?.reshape(shape)
    }

    /// The cross product along the first dimension of size 3. The operands have one rank, and broadcast.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 0, 0])?.cross(Tensor::new([0, 1, 0])?)?.to_vec::<i32>()?, [0, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cross(&self, other: impl AsTensor) -> Result<Tensor> {
        self.cross_with(other, |o| o)
    }

    /// [`cross`](Self::cross) along a given dimension. `torch.linalg.cross` takes the last.
    #[track_caller]
    pub fn cross_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(CrossOptions) -> CrossOptions,
    ) -> Result<Tensor> {
        let op = "cross";
        let other = other.to_tensor()?;
        let a = self.shape();
        let b = other.shape();
        let dim = match options(Default::default()).dim {
            Some(dim) => dim.resolve_strictly(op, a.len())?,
            None => a.iter().position(|&size| size == 3).unwrap_or(0),
        };
        let fits = a.len() == b.len() && [a.get(dim), b.get(dim)] == [Some(&3); 2];
        ensure!(fits, Shape, op, "{a:?} and {b:?} must have one rank, and size 3 in dim {dim}");
        self.mul(other.roll(-1, dim)?)?.sub(self.roll(-1, dim)?.mul(other)?)?.roll(-1, dim)
    }
}
