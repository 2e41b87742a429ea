//! PyTorch's stateful view of gradients, `.grad` and a grad mode, over Rust's values and scopes.

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tapegrad_autograd::{Autograd, grad_many_with, no_grad};
use tapegrad_tensor::{Result, Tensor};

use crate::tensor::PyTensor;
use crate::value::raise;

thread_local! {
    static GRAD_ENABLED: Cell<bool> = const { Cell::new(true) };
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(is_grad_enabled, module)?)?;
    module.setattr("_set_grad_enabled", wrap_pyfunction!(set_grad_enabled, module)?)?;
    module.setattr("_grad", wrap_pyfunction!(_grad, module)?)
}

/// Runs Rust code in this thread's grad mode, while other Python threads go on.
pub(crate) fn compute<R: Send>(py: Python<'_>, body: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    py.detach(|| if GRAD_ENABLED.get() { body() } else { no_grad(body) }).map_err(raise)
}

#[pyfunction]
fn is_grad_enabled() -> bool {
    GRAD_ENABLED.get()
}

/// Returns the mode that it replaces.
#[pyfunction]
pub(crate) fn set_grad_enabled(enabled: bool) -> bool {
    GRAD_ENABLED.replace(enabled)
}

/// The living leaves by address, for `backward` to fill in their `.grad`.
fn leaves(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LEAVES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let create = || py.import("weakref")?.call_method0("WeakValueDictionary").map(Bound::unbind);
    Ok(LEAVES.get_or_try_init(py, create)?.bind(py))
}

pub(crate) fn remember_leaf(leaf: &Bound<'_, PyTensor>) -> PyResult<()> {
    leaves(leaf.py())?.set_item(leaf.as_ptr().addr(), leaf)
}

pub(crate) fn backward(
    py: Python<'_>,
    loss: &PyTensor,
    gradient: Option<&PyTensor>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<()> {
    let gradients = compute(py, || {
        let gradient = gradient.map(PyTensor::tensor).transpose()?;
        loss.tensor()?.backward_with(|options| {
            gradient
                .into_iter()
                .fold(options.retain_graph(retain_graph).create_graph(create_graph), |o, g| o.gradient(g))
        })
    })?;
    for leaf in leaves(py)?.call_method0("copy")?.call_method0("values")?.try_iter()? {
        let leaf = leaf?.cast_into::<PyTensor>()?;
        let Some(new) = gradients.get(leaf.get().tensor().map_err(raise)?) else { continue };
        let old = leaf.get().grad(py);
        let total =
            compute(py, || PyTensor::new(old.as_ref().map_or(Ok(new.clone()), |old| old.get().tensor()?.add(&new))?))?;
        leaf.setattr("grad", total)?;
    }
    Ok(())
}

#[pyfunction]
fn _grad(
    py: Python<'_>,
    outputs: Vec<Py<PyTensor>>,
    gradients: Vec<Py<PyTensor>>,
    inputs: Vec<Py<PyTensor>>,
    retain_graph: Option<bool>,
    create_graph: bool,
) -> PyResult<Vec<Option<PyTensor>>> {
    let tensors =
        |objects: &[Py<PyTensor>]| objects.iter().map(|one| one.get().tensor()).collect::<Result<Vec<Tensor>>>();
    compute(py, || {
        let seeds: Vec<_> = tensors(&outputs)?.into_iter().zip(tensors(&gradients)?).collect();
        let found =
            grad_many_with(&seeds, &tensors(&inputs)?, |o| o.retain_graph(retain_graph).create_graph(create_graph))?;
        found.into_iter().map(|grad| grad.map(PyTensor::new).transpose()).collect()
    })
}
