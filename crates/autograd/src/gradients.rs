//! What a backward pass returns.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;

use tapegrad_tensor::lost_write::{adopt, derived_from, postpone};
use tapegrad_tensor::{AsTensor, Result, SparseTensor, Tensor, bail, ensure, seam};

use crate::Tensors;
use crate::tape::{Gradient, Key, link_of};

/// The gradients of the leaves that a loss depends on: its parameters, and the tensors made by
/// [`requires_grad`](crate::Autograd::requires_grad). Nothing is stored in those, so there is no `zero_grad`.
#[derive(Clone, Default)]
#[must_use = "gradients are values: pass them to an optimizer"]
pub struct Gradients(BTreeMap<Key, Held>);

/// A whole gradient, or the values of a sparse one.
#[derive(Clone)]
struct Held {
    values: Tensor,
    /// The distinct places of the values, if they are not the whole. Its own values are out of date.
    places: Option<Box<SparseTensor>>,
}

impl Held {
    fn whole(mut values: Tensor) -> Self {
        adopt(&mut values);
        Self { values, places: None }
    }

    fn rows(rows: SparseTensor) -> Self {
        Self { values: rows.values().clone(), places: Some(rows.into()) }
    }

    fn sparse(&self) -> Result<Option<SparseTensor>> {
        self.places.as_ref().map(|places| places.with_values(&self.values)).transpose()
    }

    /// The whole gradient for the user, to whom a write to it would be lost.
    fn handed_out(&self) -> Result<Tensor> {
        Ok(derived_from(&self.values, self.dense()?))
    }

    #[inline]
    fn dense(&self) -> Result<Tensor> {
        if self.places.is_some() { self.clone().into_dense() } else { Ok(self.values.clone()) }
    }

    fn into_dense(self) -> Result<Tensor> {
        self.sparse()?.map_or(Ok(self.values), |sparse| sparse.to_dense())
    }
}

impl Gradients {
    /// An empty set of gradients, to be filled by [`backward_into`](crate::Autograd::backward_into).
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient with respect to a tensor or a `Param`. It is an error if there is none.
    #[track_caller]
    pub fn wrt(&self, tensor: impl AsTensor) -> Result<Tensor> {
        let tensor = tensor.to_tensor()?;
        let link = tracked("wrt", &tensor)?;
        match self.0.get(&link.key()) {
            Some(grad) => grad.handed_out(),
            None if link.entry.is_leaf() => bail!(Autograd, "wrt", "the loss does not depend on this tensor"),
            None => bail!(Autograd, "wrt", "this result of {} is no leaf: name it in `backward_with`", link.entry.name),
        }
    }

    /// [`wrt`](Self::wrt) for each tensor of a tree or a tuple, in the same structure.
    #[track_caller]
    pub fn wrt_all<X: Tensors>(&self, tensors: &X) -> Result<X> {
        let caller = std::panic::Location::caller();
        tensors.map_tensors(&mut |tensor| self.wrt(tensor)).map_err(|error| error.blame("wrt_all", caller))
    }

    /// The gradient with respect to a tensor or a `Param`, if there is one.
    pub fn get(&self, tensor: impl AsTensor) -> Option<Tensor> {
        postpone(|| self.0.get(&key(tensor)?)?.handed_out().ok())
    }

    /// [`get`](Self::get) for an optimizer, which only reads the gradient, and must hear of an error.
    #[doc(hidden)]
    #[inline]
    pub fn for_step(&self, param: &Tensor) -> Result<Option<Tensor>> {
        link_of(param, 0).and_then(|link| self.0.get(&link.key())).map(Held::dense).transpose()
    }

    /// The coalesced gradient of a table that was used only in lookups with `sparse(true)`, and otherwise `None`.
    /// [`wrt`](Self::wrt) and [`get`](Self::get) fill in its zeros.
    pub fn get_sparse(&self, tensor: impl AsTensor) -> Option<SparseTensor> {
        postpone(|| self.0.get(&key(tensor)?)?.sparse().ok()?)
    }

    /// The gradient of a tensor or a `Param`, to change in place. For a sparse gradient it gives the stored values.
    pub fn get_mut(&mut self, tensor: impl AsTensor) -> Option<&mut Tensor> {
        Some(&mut self.0.get_mut(&key(tensor)?)?.values)
    }

    /// Sets the gradient of a tracked tensor or a `Param`, whose shape and dtype it must have.
    #[track_caller]
    pub fn insert(&mut self, tensor: impl AsTensor, grad: Tensor) -> Result<()> {
        let tensor = tensor.to_tensor()?;
        check_fit("insert", &grad, &tensor)?;
        self.0.insert(tracked("insert", &tensor)?.key(), Held::whole(grad));
        Ok(())
    }

    /// [`insert`](Self::insert) for a gradient that is some rows of a table, as [`get_sparse`](Self::get_sparse) gives.
    #[track_caller]
    pub fn insert_sparse(&mut self, tensor: impl AsTensor, grad: &SparseTensor) -> Result<()> {
        let op = "insert_sparse";
        let tensor = tensor.to_tensor()?;
        let rows = grad.coalesce()?;
        ensure!(rows.sparse_dim() == 1, Shape, op, "expected whole rows, but {} dims are sparse", rows.sparse_dim());
        check_fit(op, &seam::absent(rows.shape(), rows.dtype(), rows.device()), &tensor)?;
        self.0.insert(tracked(op, &tensor)?.key(), Held::rows(rows));
        Ok(())
    }

    /// Takes out the gradient of a tensor or a `Param`, so that an optimizer will skip it.
    pub fn remove(&mut self, tensor: impl AsTensor) -> Option<Tensor> {
        postpone(|| self.0.remove(&key(tensor)?)?.into_dense().ok())
    }

    /// All the gradients, in the order in which their tensors were made. A sparse one gives its stored values.
    pub fn values(&self) -> impl Iterator<Item = &Tensor> {
        self.0.values().map(|held| &held.values)
    }

    /// All the gradients, for scaling or clipping in place.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.0.values_mut().map(|held| &mut held.values)
    }

    /// How many tensors have a gradient.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no tensor has a gradient.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The [`leaf_number`] of each tensor that has a gradient.
    #[doc(hidden)]
    pub fn leaf_numbers(&self) -> impl Iterator<Item = u64> {
        self.0.keys().map(|&(number, _)| number)
    }

    pub(crate) fn accumulate(&mut self, key: Key, grad: Gradient) -> Result<()> {
        let earlier = match self.0.entry(key) {
            Entry::Occupied(entry) => entry.remove(),
            Entry::Vacant(entry) => {
                entry.insert(match grad {
                    Gradient::Sparse(rows) => Held::rows(*rows),
                    grad => Held::whole(grad.add_to(None)?),
                });
                return Ok(());
            }
        };
        let total = match (grad, earlier) {
            (Gradient::Sparse(rows), Held { values, places: Some(places) }) => {
                Held::rows(seam::add_rows(Some(&places.with_values(values)?), &rows)?)
            }
            (grad, earlier) => Held::whole(grad.add_to(Some(earlier.into_dense()?))?),
        };
        self.0.insert(key, total);
        Ok(())
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values()).finish()
    }
}

/// A number that names a tracked leaf, by which bindings find their own object for it.
#[doc(hidden)]
pub fn leaf_number(leaf: impl AsTensor) -> Option<u64> {
    key(leaf).map(|(number, _)| number)
}

fn key(tensor: impl AsTensor) -> Option<Key> {
    Some(link_of(&tensor.to_tensor().ok()?, 0)?.key())
}

/// Where a tensor is on the ambient tape.
#[track_caller]
pub(crate) fn tracked<'a>(op: &'static str, tensor: &'a Tensor) -> Result<&'a crate::tape::Link> {
    match link_of(tensor, 0) {
        Some(link) => Ok(link),
        None if seam::trace(tensor).is_some() => {
            bail!(Autograd, op, "it cannot be used inside a function transform; use the `grad` or `vjp` transform")
        }
        None => bail!(
            Autograd,
            op,
            "the tensor of shape {:?} is not tracked: it depends on no trainable `Param` and no `requires_grad`, \
             or was made under `no_grad`",
            tensor.shape()
        ),
    }
}

/// Checks that `grad` can be the gradient of `tensor`.
#[track_caller]
pub(crate) fn check_fit(op: &'static str, grad: &Tensor, tensor: &Tensor) -> Result<()> {
    let describe = |tensor: &Tensor| format!("{} {:?} on {}", tensor.dtype(), tensor.shape(), tensor.device());
    if (grad.shape(), grad.dtype(), grad.device()) != (tensor.shape(), tensor.dtype(), tensor.device()) {
        bail!(Autograd, op, "the gradient is {}, but its tensor is {}", describe(grad), describe(tensor));
    }
    Ok(())
}
