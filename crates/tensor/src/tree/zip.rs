//! Pairing the leaves of several trees.

use std::collections::{BTreeMap, BTreeSet};

use super::at_leaf;
use crate::args::Sealed;
use crate::{AsTensor, Result, Scalar, Tensor, Tree, bail, ensure, options};

/// What an op on a [`Tree`] takes as another operand: a tree, or any [`AsTensor`], which meets every leaf.
pub trait AsTree: Sealed {
    /// A tensor becomes the leaf at the empty path, which lies above all others.
    #[doc(hidden)]
    #[track_caller]
    fn to_tree(&self) -> Result<Tree>;
}

impl<T: AsTensor> AsTree for T {
    fn to_tree(&self) -> Result<Tree> {
        Ok(Tree::from_iter([("", self.to_tensor()?)]))
    }
}

impl AsTree for Tree {
    fn to_tree(&self) -> Result<Tree> {
        Ok(self.clone())
    }
}

impl AsTree for &Tree {
    fn to_tree(&self) -> Result<Tree> {
        (**self).to_tree()
    }
}

/// Which leaves are paired when two trees have different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Join {
    /// None: it is an error.
    Strict,
    /// Those that both have.
    Inner,
    /// Those that the first has.
    Left,
    /// Those that either has.
    Outer,
}

options! {
    /// The options of [`Tree::zip_map_with`].
    ZipOptions {
        /// Which leaves are paired.
        join: Join = Join::Strict,
        /// The number that stands in for a missing leaf in a left or an outer join.
        fill: Option<Scalar>,
    }
}

impl Tree {
    /// The tree of what `function` makes of each leaf and its partner in `other`. A leaf of either tree that meets
    /// a subtree of the other is the partner of all its leaves. A key that only one has is an error that names it.
    #[track_caller]
    pub fn zip_map(
        &self,
        other: impl AsTree,
        function: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tree> {
        self.zip_map_with(other, function, |o| o)
    }

    /// [`zip_map`](Self::zip_map) for trees whose keys differ.
    #[track_caller]
    pub fn zip_map_with(
        &self,
        other: impl AsTree,
        mut function: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>,
        options: impl FnOnce(ZipOptions) -> ZipOptions,
    ) -> Result<Tree> {
        let rows = align("zip_map", &[self.clone(), other.to_tree()?], options(Default::default()))?;
        rows.iter().map(|(path, leaves)| Ok((path, at_leaf(path, function(&leaves[0], &leaves[1]))?))).collect()
    }

    /// A list of trees as a tree of lists: for each path, that leaf of every tree.
    #[track_caller]
    pub fn to_lists(trees: impl IntoIterator<Item = impl AsTree>) -> Result<BTreeMap<String, Vec<Tensor>>> {
        let trees = trees.into_iter().map(|tree| tree.to_tree()).collect::<Result<Vec<_>>>()?;
        ensure!(!trees.is_empty(), Argument, "to_lists", "the list of trees is empty");
        align("to_lists", &trees, Default::default())
    }

    /// The inverse of [`to_lists`](Self::to_lists). The lists must be equally long.
    #[track_caller]
    pub fn from_lists(lists: impl IntoIterator<Item = (impl Into<String>, Vec<Tensor>)>) -> Result<Vec<Tree>> {
        let mut trees = None;
        for (path, list) in lists {
            let path = path.into();
            let trees = trees.get_or_insert_with(|| vec![Tree::new(); list.len()]);
            let own = list.len();
            let count = trees.len();
            ensure!(
                own == count,
                Shape,
                "from_lists",
                "{path:?} has {own} tensors, but the paths before it have {count}"
            );
            trees.iter_mut().zip(list).for_each(|(tree, leaf)| tree.extend([(&path, leaf)]));
        }
        Ok(trees.unwrap_or_default())
    }

    /// The leaf at `path`, or else the nearest one above it.
    fn covering(&self, path: &str) -> Option<&Tensor> {
        let above = path.rmatch_indices('.').map(|(end, _)| &path[..end]);
        [path].into_iter().chain(above).chain([""]).find_map(|path| self.get(path))
    }
}

/// For each path of the result, one leaf of each tree.
#[track_caller]
pub(super) fn align(op: &'static str, trees: &[Tree], options: ZipOptions) -> Result<BTreeMap<String, Vec<Tensor>>> {
    let mut rows = BTreeMap::new();
    for path in trees.iter().flat_map(Tree::paths).collect::<BTreeSet<_>>() {
        let is_subtree =
            |tree: &Tree| tree.get(path).is_none() && (path.is_empty() || tree.below(path).next().is_some());
        let leaves: Vec<_> = trees.iter().map(|tree| tree.covering(path).cloned()).collect();
        let fill = match (leaves.iter().position(Option::is_none), options.join, options.fill) {
            _ if trees.iter().any(is_subtree) => continue,
            (None, ..) => None,
            (Some(_), Join::Inner, _) | (Some(0), Join::Left, _) => continue,
            (Some(_), Join::Left | Join::Outer, Some(fill)) => Some(fill.to_tensor()?),
            (Some(index), Join::Strict, _) => bail!(Index, op, "tree {index} has no leaf {path:?}"),
            (Some(index), ..) => bail!(Index, op, "tree {index} has no leaf {path:?}, and there is no `fill`"),
        };
        rows.insert(path.to_owned(), leaves.into_iter().filter_map(|leaf| leaf.or_else(|| fill.clone())).collect());
    }
    Ok(rows)
}
