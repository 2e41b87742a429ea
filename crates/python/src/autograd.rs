//! PyTorch's stateful view of gradients, `.grad` and a grad mode, over Rust's values and scopes.

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tapegrad_autograd::{Autograd, grad_many_with, no_grad};
use tapegrad_tensor::{Result, Tensor, lost_write};

use crate::tensor::PyTensor;
use crate::value::{raise, raise_lost};

thread_local! {
    static GRAD_ENABLED: Cell<bool> = const { Cell::new(true) };
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(is_grad_enabled, module)?)?;
    module.setattr("_set_grad_enabled", wrap_pyfunction!(set_grad_enabled, module)?)?;
    module.setattr("_grad", wrap_pyfunction!(_grad, module)?)
}

/// Fails if this thread has lost a write since its last call.
pub(crate) fn check_for_lost_write() -> PyResult<()> {
    lost_write::take().map_or(Ok(()), |write| Err(raise_lost(write)))
}

/// Runs Rust code in this thread's grad mode, while other Python threads go on.
pub(crate) fn compute<R: Send>(py: Python<'_>, body: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    check_for_lost_write()?;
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

/// The living leaves by their numbers on the tape, for `backward` to fill in their `.grad`.
fn leaves(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LEAVES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let create = || py.import("weakref")?.call_method0("WeakValueDictionary").map(Bound::unbind);
    Ok(LEAVES.get_or_try_init(py, create)?.bind(py))
}

pub(crate) fn remember_leaf(number: u64, leaf: &Bound<'_, PyTensor>) -> PyResult<()> {
    leaves(leaf.py())?.set_item(number, leaf)
}

pub(crate) fn forget_leaf(py: Python<'_>, number: u64) -> PyResult<()> {
    leaves(py)?.call_method1("pop", (number, py.None())).map(drop)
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
    for number in gradients.leaf_numbers() {
        let leaf: Option<Py<PyTensor>> = leaves(py)?.call_method1("get", (number,))?.extract()?;
        if let Some(leaf) = leaf
            && let Some(gradient) = gradients.get(leaf.get().tensor().map_err(raise)?)
        {
            accumulate(py, leaf.get(), &gradient)?;
        }
    }
    Ok(())
}

/// Adds to a leaf's `.grad`. Other threads run during the addition, so it starts over if one has got in between.
fn accumulate(py: Python<'_>, leaf: &PyTensor, gradient: &Tensor) -> PyResult<()> {
    loop {
        let old = leaf.grad(py);
        let total = compute(py, || match &old {
            Some(old) => PyTensor::new(old.get().tensor()?.add(gradient)?),
            None => PyTensor::new(gradient.clone()),
        })?;
        if leaf.swap_grad(old.as_ref(), Py::new(py, total)?) {
            return Ok(());
        }
    }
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
