//! The tensor ops that trees have too. The element-wise primitives and the operators are lifted by their own tables.

use std::collections::BTreeMap;
use std::panic::Location;

use super::zip::align;
use super::{AsTree, at_leaf};
use crate::lost_write::Write;
use crate::{Along, Dim, Dims, Index, Int, Ints, Result, Selected, Shape, Tensor, Tree, ensure};

impl Tree {
    /// Applies an op to the matching leaves of this tree and `others`.
    #[track_caller]
    pub(crate) fn lift(
        &self,
        op: &'static str,
        others: Vec<Tree>,
        function: &dyn Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Tree> {
        let caller = Location::caller();
        let rows = align(op, &[vec![self.clone()], others].concat(), Default::default())?;
        let leaves = rows.iter().map(|(path, leaves)| Ok((path, at_leaf(path, function(leaves))?)));
        leaves.collect::<Result<_>>().map_err(|error| error.blame(op, caller))
    }

    /// Begins an in-place op on each leaf, which [`store`](Self::store) ends.
    pub(crate) fn begin_writes(&self) -> Vec<Write> {
        self.leaves().map(Write::begin).collect()
    }

    /// Ends an in-place op. The tree keeps its paths, shapes and dtypes, or else is left as it was.
    #[track_caller]
    pub(crate) fn store(&mut self, op: &'static str, writes: Vec<Write>, result: Tree) -> Result<()> {
        ensure!(self.paths().eq(result.paths()), Index, op, "in place, a leaf cannot become a subtree");
        *self = self.lift(op, vec![result], &|leaves| {
            let mut leaf = leaves[0].clone();
            leaf.store(op, leaves[1].clone()).map(|()| leaf)
        })?;
        for (write, (_, leaf)) in writes.into_iter().zip(self.iter_mut()) {
            write.end(op, leaf);
        }
        Ok(())
    }
}

/// Lifts ops whose arguments are all tensors, and so may be trees. `, name_` adds the in-place form.
macro_rules! lift {
    ($($name:ident $operands:tt $(, $in_place:ident)?;)*) => {
        #[allow(clippy::should_implement_trait, reason = "the operators panic; these return errors")]
        impl $crate::Tree {$(
            $crate::tree::lift!(@op $name $operands);
            $($crate::tree::lift!(@in_place $name $in_place $operands);)?
        )*}
    };
    (@op $name:ident ($($operand:ident),*)) => {
        #[doc = concat!("[`Tensor::", stringify!($name), "`](crate::Tensor::", stringify!($name), ") of each leaf.")]
        #[track_caller]
        pub fn $name(&self, $($operand: impl $crate::AsTree),*) -> $crate::Result<$crate::Tree> {
            self.lift(stringify!($name), vec![$($operand.to_tree()?),*], &|leaves| {
                let [leaf, $($operand),*] = leaves else { unreachable!("one leaf of each operand") };
                leaf.$name($($operand),*)
            })
        }
    };
    (@in_place $name:ident $in_place:ident ($($operand:ident),*)) => {
        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") in place.")]
        ///
        /// It is an error to write to a leaf that is a view and then drop it unread.
        #[track_caller]
        pub fn $in_place(&mut self, $($operand: impl $crate::AsTree),*) -> $crate::Result<()> {
            let writes = self.begin_writes();
            self.store(stringify!($in_place), writes, self.$name($($operand),*)?)
        }
    };
}

pub(crate) use lift;

lift! {
    abs (), abs_; sgn (); square (), square_; reciprocal (), reciprocal_; frac (), frac_; deg2rad (); rad2deg ();
    conj (); real (); imag (); angle (); signbit (); nan_to_num (), nan_to_num_; digamma (); ndtr (); sinc ();
    pow (exponent), pow_; float_power (exponent); ldexp (exponent); nextafter (other); heaviside (values);
    clamp (min, max), clamp_; clamp_min (min), clamp_min_; clamp_max (max), clamp_max_; fmax (other); fmin (other);
    addcmul (a, b), addcmul_; addcdiv (a, b), addcdiv_; logaddexp (other); logaddexp2 (other); scale (scale);
    gelu (); leaky_relu (); elu (); celu (); selu (); softplus (); logsigmoid (); mish (); relu6 (); hardtanh ();
    hardsigmoid (); hardswish (); hardshrink (); softshrink (); tanhshrink (); softsign (); stanh ();
    bitwise_not (), bitwise_not_; logical_not (); logical_and (other); logical_or (other); logical_xor (other);
    isnan (); isinf (); isposinf (); isneginf (); isfinite (); isreal (); isclose (other);
    where_cond (if_true, if_false); masked_fill (mask, value), masked_fill_; masked_select (mask);
    matmul (other); mm (other); bmm (other); mv (vector); dot (other); dist (other);
    copy (); contiguous (); t (); zeros_like (); ones_like (); rand_like (); randn_like ();
}

/// Lifts ops whose arguments are the same for every leaf. `, name_` adds a form that replaces the tree.
macro_rules! per_leaf {
    ($($name:ident $arguments:tt $(, $in_place:ident)?;)*) => {
        impl Tree {$(
            per_leaf!(@op $name $arguments);
            $(per_leaf!(@in_place $name $in_place $arguments);)?
        )*}
    };
    (@op $name:ident ($($argument:ident: $bound:path),*)) => {
        #[doc = concat!("[`Tensor::", stringify!($name), "`] of each leaf.")]
        #[track_caller]
        pub fn $name(&self, $($argument: impl $bound + Clone),*) -> Result<Tree> {
            self.lift(stringify!($name), Vec::new(), &|leaves| leaves[0].$name($($argument.clone()),*))
        }
    };
    (@in_place $name:ident $in_place:ident ($($argument:ident: $bound:path),*)) => {
        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") in place.")]
        #[track_caller]
        pub fn $in_place(&mut self, $($argument: impl $bound + Clone),*) -> Result<()> {
            let reshaped = self.$name($($argument),*)?;
            self.iter_mut().zip(reshaped).for_each(|((_, leaf), (_, result))| leaf.recast_as(result));
            Ok(())
        }
    };
}

per_leaf! {
    at (index: AsRef<[Index]>); select (dim: Dim, index: Int); narrow (dim: Dim, start: Int, length: Int);
    reshape (shape: Shape), reshape_; squeeze (dims: Dims), squeeze_; unsqueeze (dim: Dim), unsqueeze_;
    permute (dims: Ints); transpose (dim0: Dim, dim1: Dim); expand (shape: Shape);
    sum (dims: Dims); mean (dims: Dims); prod (dims: Dims); var (dims: Dims); std (dims: Dims); norm (dims: Dims);
    amax (dims: Dims); amin (dims: Dims); argmax (dims: Dims); argmin (dims: Dims); all (dims: Dims); any (dims: Dims);
}

/// The elements chosen along a dimension of each leaf, and where they were.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SelectedTrees {
    /// The elements.
    pub values: Tree,
    /// Their positions along the dimension, as i64.
    pub indices: Tree,
}

impl Tree {
    /// [`Tensor::max`] along one dimension of each leaf.
    #[track_caller]
    pub fn max(&self, dim: impl Along<Output = Selected> + Clone) -> Result<SelectedTrees> {
        self.select_in_leaves("max", &|leaf| leaf.max(dim.clone()))
    }

    /// [`Tensor::min`] along one dimension of each leaf.
    #[track_caller]
    pub fn min(&self, dim: impl Along<Output = Selected> + Clone) -> Result<SelectedTrees> {
        self.select_in_leaves("min", &|leaf| leaf.min(dim.clone()))
    }

    #[track_caller]
    fn select_in_leaves(
        &self,
        op: &'static str,
        select: &dyn Fn(&Tensor) -> Result<Selected>,
    ) -> Result<SelectedTrees> {
        let caller = Location::caller();
        let mut trees = SelectedTrees { values: Tree::new(), indices: Tree::new() };
        for (path, leaf) in self.iter() {
            let selected = at_leaf(path, select(leaf)).map_err(|error| error.blame(op, caller))?;
            trees.values.insert(path, selected.values);
            trees.indices.insert(path, selected.indices);
        }
        Ok(trees)
    }
}

/// Declares the reductions of a whole tree to one number.
macro_rules! overall {
    ($($name:ident = $op:ident;)*) => {
        impl Tree {$(
            #[doc = concat!("[`Tensor::", stringify!($op), "`] over all elements of all leaves.")]
            #[track_caller]
            pub fn $name(&self) -> Result<Tensor> {
                self.ravel()?.$op(..)
            }
        )*}
    };
}

overall! {
    sum_all = sum; mean_all = mean; prod_all = prod; var_all = var; std_all = std; norm_all = norm;
    max_all = max; min_all = min; all_true = all; any_true = any;
}

/// Declares the functions that make a tree from a shape for each path.
macro_rules! from_shapes {
    ($($name:ident),*) => {
        impl Tree {$(
            #[doc = concat!("[`Tensor::", stringify!($name), "`] of each `(path, shape)`, such as [`shapes`](Self::shapes) gives.")]
            pub fn $name(shapes: impl IntoIterator<Item = (impl Into<String>, impl Shape)>) -> Result<Tree> {
                let shapes: BTreeMap<String, _> = shapes.into_iter().map(|(path, shape)| (path.into(), shape)).collect();
                shapes.iter().map(|(path, shape)| Ok((path, at_leaf(path, Tensor::$name(shape))?))).collect()
            }
        )*}
    };
}

from_shapes!(zeros, ones, rand, randn);

impl Tree {
    /// The shape of each leaf.
    #[doc(alias("shape"))]
    pub fn shapes(&self) -> BTreeMap<&str, &[usize]> {
        self.iter().map(|(path, leaf)| (path, leaf.shape())).collect()
    }

    /// The number of elements in all leaves.
    pub fn numel(&self) -> usize {
        self.leaves().map(Tensor::numel).fold(0, usize::saturating_add)
    }

    /// The same values without their history.
    pub fn detach(&self) -> Tree {
        self.iter().map(|(path, leaf)| (path, leaf.detach())).collect()
    }

    /// Cuts every leaf off from its history.
    pub fn detach_(&mut self) {
        *self = self.detach();
    }

    /// All elements of all leaves in one vector, as `tree.masked_select(&mask)?.ravel()` gives those selected.
    #[track_caller]
    pub fn ravel(&self) -> Result<Tensor> {
        ensure!(!self.is_empty(), Argument, "ravel", "the tree has no leaves");
        Tensor::cat(self.map(|leaf| leaf.flatten(0, -1))?.leaves(), 0)
    }

    /// [`Tensor::index_select`] of each leaf.
    #[track_caller]
    pub fn index_select(&self, dim: impl Dim, index: impl AsTree) -> Result<Tree> {
        self.lift("index_select", vec![index.to_tree()?], &|leaves| leaves[0].index_select(dim, &leaves[1]))
    }

    /// [`Tensor::set`] of each leaf, as for writing one step into a buffer of many. After an error, the leaves before
    /// the one that it names have been written.
    #[track_caller]
    pub fn set(&mut self, index: impl AsRef<[Index]>, value: impl AsTree) -> Result<()> {
        let values = self.lift("set", vec![value.to_tree()?], &|leaves| Ok(leaves[1].clone()))?;
        ensure!(self.paths().eq(values.paths()), Index, "set", "a subtree cannot be written into a leaf");
        self.iter_mut()
            .zip(values)
            .try_for_each(|((path, leaf), (_, value))| at_leaf(path, leaf.set(index.as_ref(), value)))
    }

    /// [`Tensor::cat`] of the matching leaves of several trees.
    #[track_caller]
    pub fn cat(trees: impl IntoIterator<Item = impl AsTree>, dim: impl Dim) -> Result<Tree> {
        Self::to_lists(trees)?.iter().map(|(path, list)| Ok((path, at_leaf(path, Tensor::cat(list, dim))?))).collect()
    }

    /// [`Tensor::stack`] of the matching leaves of several trees.
    #[track_caller]
    pub fn stack(trees: impl IntoIterator<Item = impl AsTree>, dim: impl Dim) -> Result<Tree> {
        Self::to_lists(trees)?.iter().map(|(path, list)| Ok((path, at_leaf(path, Tensor::stack(list, dim))?))).collect()
    }

    /// [`Tensor::split`] of each leaf, as a list of trees.
    #[track_caller]
    pub fn split(&self, size: impl Int, dim: impl Dim) -> Result<Vec<Tree>> {
        self.take_apart(&|leaf| leaf.split(size, dim))
    }

    /// [`Tensor::chunk`] of each leaf, as a list of trees.
    #[track_caller]
    pub fn chunk(&self, chunks: impl Int, dim: impl Dim) -> Result<Vec<Tree>> {
        self.take_apart(&|leaf| leaf.chunk(chunks, dim))
    }

    /// [`Tensor::unbind`] of each leaf, as a list of trees.
    #[track_caller]
    pub fn unbind(&self, dim: impl Dim) -> Result<Vec<Tree>> {
        self.take_apart(&|leaf| leaf.unbind(dim))
    }

    #[track_caller]
    fn take_apart(&self, parts: &dyn Fn(&Tensor) -> Result<Vec<Tensor>>) -> Result<Vec<Tree>> {
        Self::from_lists(
            self.iter().map(|(path, leaf)| Ok((path, at_leaf(path, parts(leaf))?))).collect::<Result<Vec<_>>>()?,
        )
    }
}
