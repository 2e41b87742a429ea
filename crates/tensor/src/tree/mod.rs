//! Nested dictionaries of tensors.

mod lift;
mod print;
mod zip;

use std::collections::BTreeMap;

pub use lift::SelectedTrees;
pub(crate) use lift::lift;
pub use zip::{AsTree, Join, ZipOptions};

use crate::args::Sealed;
use crate::lost_write::same_handle;
use crate::{Destination, Result, Tensor, bail, ensure};

/// A nested dictionary of tensors: a state dict, a batch, or one gradient per parameter.
///
/// Each tensor is a *leaf*, named by a dotted *path* such as `encoder.0.weight`. Leaves are kept in the order of their
/// paths, so trees with the same keys list them alike however they were built. Like a tensor, a tree is a value that
/// is cheap to clone.
///
/// ```
/// # use tapegrad_tensor::*;
/// let mut step = tree! { reward: Tensor::ones([4])?, obs: { position: Tensor::zeros([4, 3])? } };
/// step.insert("obs.speed", Tensor::ones([4, 2])?);
/// assert_eq!(step.subtree("obs")?.keys(), ["position", "speed"]);
/// assert_eq!(step.map(|leaf| leaf.sum(0))?["obs.speed"].to_vec::<f32>()?, [4.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Tree(BTreeMap<String, Tensor>);

/// What can be put at a path of a [`Tree`]: a tensor or another tree, by value or by reference.
pub trait Branch: Sealed {
    #[doc(hidden)]
    fn graft(&self, path: &str, tree: &mut Tree);
}

impl Sealed for Tree {}

impl Branch for Tensor {
    fn graft(&self, path: &str, tree: &mut Tree) {
        tree.0.insert(path.to_owned(), same_handle(self));
    }
}

impl Branch for Tree {
    fn graft(&self, path: &str, tree: &mut Tree) {
        tree.extend(self.iter().map(|(rest, leaf)| (Tree::join(path, rest), same_handle(leaf))));
    }
}

impl<T: Branch> Branch for &T {
    fn graft(&self, path: &str, tree: &mut Tree) {
        (**self).graft(path, tree);
    }
}

/// Builds a [`Tree`]: `tree! { action: a, obs: { position: p, "speed.x": v } }`. A key is a name or a string, and a
/// value is a tensor, a tree, or more entries in braces.
#[macro_export]
macro_rules! tree {
    (@key $key:ident) => { stringify!($key) };
    (@key $key:expr) => { &$key };
    (@fill $tree:ident) => {};
    (@fill $tree:ident $key:tt: { $($inner:tt)* } $(, $($rest:tt)*)?) => {
        $crate::tree!(@fill $tree $key: $crate::tree!($($inner)*) $(, $($rest)*)?)
    };
    (@fill $tree:ident $key:tt: $value:expr $(, $($rest:tt)*)?) => {{
        $tree.insert($crate::tree!(@key $key), $value);
        $($crate::tree!(@fill $tree $($rest)*);)?
    }};
    () => { $crate::Tree::new() };
    ($($entries:tt)+) => {{
        let mut tree = $crate::Tree::new();
        $crate::tree!(@fill tree $($entries)+);
        tree
    }};
}

impl Tree {
    /// A tree without leaves.
    pub fn new() -> Self {
        Self::default()
    }

    /// The path of `key` inside `parent`, where the root's path is empty.
    #[doc(hidden)]
    pub fn join(parent: &str, key: &str) -> String {
        if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
    }

    /// The number of leaves.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no leaves.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts a tensor or a tree at a path, in place of the leaf and all below it that were there.
    pub fn insert(&mut self, path: impl AsRef<str>, branch: impl Branch) {
        drop(self.remove_subtree(path.as_ref()));
        self.0.remove(path.as_ref());
        branch.graft(path.as_ref(), self);
    }

    /// The leaf at a path, if there is one.
    pub fn get(&self, path: &str) -> Option<&Tensor> {
        self.0.get(path)
    }

    /// The leaf at a path, for changing in place.
    pub fn get_mut(&mut self, path: &str) -> Option<&mut Tensor> {
        self.0.get_mut(path)
    }

    /// The leaf at a path. It is an error if there is none.
    #[doc(alias("__getattr__"))]
    #[track_caller]
    pub fn leaf(&self, path: &str) -> Result<&Tensor> {
        match self.get(path) {
            Some(leaf) => Ok(leaf),
            None if self.below(path).next().is_some() => bail!(Index, "leaf", "{path:?} is a subtree, not a tensor"),
            None => bail!(Index, "leaf", "the tree has no {path:?}; its keys are {:?}", self.keys()),
        }
    }

    /// What lies below a path, with that path taken off. It is an error if nothing does.
    #[track_caller]
    pub fn subtree(&self, path: &str) -> Result<Tree> {
        let subtree: Tree = self.below(path).map(|(rest, leaf)| (rest, leaf.clone())).collect();
        ensure!(!subtree.is_empty(), Index, "subtree", "nothing lies below {path:?}; the keys are {:?}", self.keys());
        Ok(subtree)
    }

    /// Takes out the leaf at a path.
    pub fn remove(&mut self, path: &str) -> Option<Tensor> {
        self.0.remove(path)
    }

    /// Takes out what lies below a path, which may be nothing.
    pub fn remove_subtree(&mut self, path: &str) -> Tree {
        let rests: Vec<String> = self.below(path).map(|(rest, _)| rest.to_owned()).collect();
        rests.into_iter().filter_map(|rest| self.0.remove(&format!("{path}.{rest}")).map(|leaf| (rest, leaf))).collect()
    }

    /// The leaves below a path, each with the rest of its own.
    pub(crate) fn below(&self, path: &str) -> impl Iterator<Item = (&str, &Tensor)> {
        let prefix = format!("{path}.");
        let from = self.0.range(prefix.clone()..);
        from.map_while(move |(path, leaf)| Some((path.strip_prefix(&prefix)?, leaf)))
    }

    /// The keys of the top level.
    pub fn keys(&self) -> Vec<&str> {
        let keys = self.paths().map(|path| path.split_once('.').map_or(path, |(key, _)| key));
        keys.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The path of every leaf.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Every leaf.
    pub fn leaves(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.0.values()
    }

    /// Every leaf with its path.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(path, leaf)| (path.as_str(), leaf))
    }

    /// Every leaf with its path, for changing in place.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (&str, &mut Tensor)> {
        self.0.iter_mut().map(|(path, leaf)| (path.as_str(), leaf))
    }

    /// The tree of what `function` makes of each leaf. An error names the leaf's path.
    pub fn map(&self, mut function: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Tree> {
        self.map_with_path(|_, leaf| function(leaf))
    }

    /// [`map`](Self::map) for a function that also takes the path.
    pub fn map_with_path(&self, mut function: impl FnMut(&str, &Tensor) -> Result<Tensor>) -> Result<Tree> {
        self.iter().map(|(path, leaf)| Ok((path, at_leaf(path, function(path, leaf))?))).collect()
    }

    /// The leaves for whose path and value `keep` is true.
    pub fn filter(&self, mut keep: impl FnMut(&str, &Tensor) -> bool) -> Tree {
        self.iter().filter(|(path, leaf)| keep(path, leaf)).map(|(path, leaf)| (path, leaf.clone())).collect()
    }

    /// Combines `initial` with each leaf in turn.
    pub fn reduce<T>(&self, initial: T, mut combine: impl FnMut(T, &Tensor) -> Result<T>) -> Result<T> {
        self.iter().try_fold(initial, |total, (path, leaf)| at_leaf(path, combine(total, leaf)))
    }

    /// The leaves as a list, in the order of their paths.
    pub fn flatten(&self) -> Vec<Tensor> {
        self.leaves().cloned().collect()
    }

    /// A tree with this one's paths and the given leaves: the inverse of [`flatten`](Self::flatten).
    #[track_caller]
    pub fn unflatten(&self, leaves: impl IntoIterator<Item = Tensor>) -> Result<Tree> {
        let leaves = Vec::from_iter(leaves);
        ensure!(
            leaves.len() == self.len(),
            Shape,
            "unflatten",
            "the tree has {} leaves, not {}",
            self.len(),
            leaves.len()
        );
        Ok(self.paths().zip(leaves).collect())
    }

    /// Every leaf in another dtype or on another device, as by [`Tensor::to`].
    pub fn to(&self, destination: impl Destination) -> Result<Tree> {
        self.map(|leaf| leaf.to(&destination))
    }
}

/// Names the leaf in an error.
pub(crate) fn at_leaf<T>(path: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.within(format_args!("leaf {path:?}")))
}

/// Panics if there is no such leaf.
impl std::ops::Index<&str> for Tree {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, path: &str) -> &Tensor {
        match self.leaf(path) {
            Ok(leaf) => leaf,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Adds leaves. Unlike [`Tree::insert`] it leaves what lies below their paths, so no tensor of a file is lost.
impl<P: Into<String>> Extend<(P, Tensor)> for Tree {
    fn extend<I: IntoIterator<Item = (P, Tensor)>>(&mut self, leaves: I) {
        self.0.extend(leaves.into_iter().map(|(path, leaf)| (path.into(), leaf)));
    }
}

impl<P: Into<String>> FromIterator<(P, Tensor)> for Tree {
    fn from_iter<I: IntoIterator<Item = (P, Tensor)>>(leaves: I) -> Self {
        let mut tree = Self::new();
        tree.extend(leaves);
        tree
    }
}

impl IntoIterator for Tree {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.0).into_iter()
    }
}
