//! The three basic function transforms, over flat lists of tensors. `tapegrad.func` builds the rest on them.

use pyo3::prelude::*;
use tapegrad_autograd::func::{self, Randomness};
use tapegrad_tensor::{Error, ErrorKind, Result, Tensor};

use crate::argument::{Argument, choices};
use crate::autograd::{compute, set_grad_enabled};
use crate::outcome::Outcome;
use crate::value::Value;

choices!(Randomness { "error" => Error, "same" => Same, "different" => Different });

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("_jvp", wrap_pyfunction!(_jvp, module)?)?;
    module.setattr("_vjp", wrap_pyfunction!(_vjp, module)?)?;
    module.setattr("_vmap", wrap_pyfunction!(_vmap, module)?)
}

fn extract<T: Argument>(object: &Bound<'_, PyAny>) -> PyResult<T::Rust> {
    let mismatch = || pyo3::exceptions::PyTypeError::new_err(format!("expected {}, not {object:?}", T::annotation()));
    T::extract(&Value::from_python(object)?).ok_or_else(mismatch)
}

type Function<'a> = &'a mut (dyn FnMut(&Vec<Tensor>) -> Result<Vec<Tensor>> + Send);

/// Runs a transform on a Python function. An exception of that function is raised as it is.
fn transform<R: Send>(function: &Bound<'_, PyAny>, body: impl FnOnce(Function<'_>) -> Result<R> + Send) -> PyResult<R> {
    let py = function.py();
    let function = function.as_unbound();
    let mut raised = None;
    let mut call = |inputs: &Vec<Tensor>| {
        // The transform is already running in the caller's grad mode, which must not stop its own tape.
        let outer = set_grad_enabled(true);
        let outputs = Python::attach(|py| {
            extract::<Vec<Tensor>>(&function.bind(py).call1((inputs.clone().into_value().into_python(py)?,))?)
        });
        set_grad_enabled(outer);
        outputs.map_err(|exception| Error::new(ErrorKind::Argument, "", raised.insert(exception)))
    };
    compute(py, || body(&mut call)).map_err(|error| raised.unwrap_or(error))
}

#[pyfunction]
fn _jvp<'py>(
    function: Bound<'py, PyAny>,
    x: Bound<'py, PyAny>,
    tangent: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let x = extract::<Vec<Tensor>>(&x)?;
    let tangent = extract::<Vec<Tensor>>(&tangent)?;
    transform(&function, |function| func::jvp(function, &x, &tangent))?.into_value().into_python(function.py())
}

#[pyfunction]
fn _vmap<'py>(
    function: Bound<'py, PyAny>,
    x: Bound<'py, PyAny>,
    randomness: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let x = extract::<Vec<Tensor>>(&x)?;
    let randomness = extract::<Randomness>(&randomness)?;
    let outputs = transform(&function, |function| func::vmap_with(function, &x, |o| o.randomness(randomness)))?;
    outputs.into_value().into_python(function.py())
}

#[pyfunction]
fn _vjp<'py>(function: Bound<'py, PyAny>, x: Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyAny>, Pullback)> {
    let x = extract::<Vec<Tensor>>(&x)?;
    let (outputs, pullback) = transform(&function, |function| func::vjp(function, &x))?;
    Ok((outputs.into_value().into_python(function.py())?, Pullback(pullback)))
}

#[pyclass(frozen, module = "tapegrad")]
struct Pullback(func::Pullback<Vec<Tensor>, Vec<Tensor>>);

#[pymethods]
impl Pullback {
    fn __call__<'py>(&self, gradients: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = gradients.py();
        let gradients = extract::<Vec<Tensor>>(&gradients)?;
        compute(py, || self.0.call(&gradients))?.into_value().into_python(py)
    }
}
