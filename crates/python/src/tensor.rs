//! The `Tensor` class: its state, and the methods that need the interpreter. The others come from the tables.

use dlpark::python::ExportRequest;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tapegrad_autograd::{Autograd, Param, is_grad_enabled};
use tapegrad_tensor::{DType, Result, Tensor, bail, ensure};

use crate::autograd;
use crate::kinds::PyDType;
use crate::value::raise;

#[pyclass(name = "Tensor", module = "tapegrad", frozen, weakref)]
pub(crate) struct PyTensor {
    state: Mutex<State>,
    pub(crate) grad: Mutex<Option<Py<PyTensor>>>,
}

#[derive(Clone)]
enum State {
    Value(Tensor),
    /// Made by `requires_grad_`. As a `Param` it stays the same leaf while an optimizer changes it.
    Leaf(Param),
}

impl PyTensor {
    pub(crate) fn new(tensor: Tensor) -> Result<Self> {
        // This turns a result that is still a bare number, as that of `add(1, 2)` is, into a tensor.
        let dtype = tapegrad_tensor::seam::result_type(std::slice::from_ref(&tensor));
        Ok(Self { state: Mutex::new(State::Value(tensor.to(dtype)?)), grad: Mutex::new(None) })
    }

    pub(crate) fn tensor(&self) -> Result<Tensor> {
        match self.state.lock().clone() {
            State::Value(tensor) => Ok(tensor),
            State::Leaf(param) => param.tensor(),
        }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        match &mut *self.state.lock() {
            State::Value(tensor) => change(tensor),
            State::Leaf(_) if is_grad_enabled() => {
                bail!(Autograd, "", "a leaf that requires grad can be changed in place only under no_grad")
            }
            State::Leaf(param) => param.update(change),
        }
    }

    /// Returns whether it has just become a leaf.
    fn set_tracked(&self, tracked: bool) -> Result<bool> {
        let tensor = self.tensor()?;
        if tracked == tensor.is_tracked() {
            return Ok(false);
        }
        ensure!(self.is_leaf(), Autograd, "requires_grad_", "only a leaf can stop being tracked; use detach()");
        *self.state.lock() = if tracked { State::Leaf(Param::new(tensor)?) } else { State::Value(tensor.detach()) };
        Ok(tracked)
    }
}

#[pymethods]
impl PyTensor {
    #[getter]
    fn is_leaf(&self) -> bool {
        !matches!(&*self.state.lock(), State::Value(tensor) if tensor.is_tracked())
    }

    #[getter]
    fn requires_grad(&self) -> PyResult<bool> {
        Ok(self.tensor().map_err(raise)?.is_tracked())
    }

    #[setter]
    fn set_requires_grad(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<()> {
        Self::requires_grad_(this, requires_grad).map(drop)
    }

    #[pyo3(signature = (requires_grad = true))]
    fn requires_grad_(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<Bound<'_, Self>> {
        if this.get().set_tracked(requires_grad).map_err(raise)? {
            autograd::remember_leaf(&this)?;
        }
        Ok(this)
    }

    fn detach_(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let detached = this.get().tensor().map_err(raise)?.detach();
        *this.get().state.lock() = State::Value(detached);
        Ok(this)
    }

    #[getter]
    pub(crate) fn grad(&self, py: Python<'_>) -> Option<Py<PyTensor>> {
        self.grad.lock().as_ref().map(|grad| grad.clone_ref(py))
    }

    #[setter]
    fn set_grad(&self, grad: Option<Py<PyTensor>>) {
        let _dropped_after_the_lock = std::mem::replace(&mut *self.grad.lock(), grad);
    }

    #[pyo3(signature = (gradient = None, retain_graph = None, create_graph = false))]
    fn backward(
        &self,
        py: Python<'_>,
        gradient: Option<&Self>,
        retain_graph: Option<bool>,
        create_graph: bool,
    ) -> PyResult<()> {
        autograd::backward(py, self, gradient, retain_graph.unwrap_or(create_graph), create_graph)
    }

    fn _to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        let bytes = autograd::compute(py, || self.tensor()?.flatten(0, -1)?.view_dtype(DType::U8)?.to_vec::<u8>())?;
        Ok(PyByteArray::new(py, &bytes))
    }

    fn numpy<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tapegrad._exchange")?.call_method1("to_numpy", (this,))
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(pyo3::exceptions::PyValueError::new_err("a tensor becomes an array by a copy"));
        }
        this.py().import("numpy")?.call_method1("asarray", (Self::numpy(this)?, dtype))
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let tensor = autograd::compute(py, || if copy == Some(true) { self.tensor()?.copy() } else { self.tensor() })?;
        crate::dlpack::export(py, tensor, ExportRequest::parse(stream.as_ref(), max_version, dl_device, None)?)
    }

    /// DLPack's code for the CPU, the only device that is exported from.
    fn __dlpack_device__(&self) -> (u32, i32) {
        (1, 0)
    }

    fn to_torch<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("torch")?.call_method1("from_dlpack", (this,))
    }

    /// Makes NumPy's scalars leave `scalar * tensor` to the tensor.
    #[classattr]
    fn __array_priority__() -> f64 {
        1000.0
    }

    fn __hash__(this: Bound<'_, Self>) -> usize {
        this.as_ptr().addr()
    }
}

#[pyfunction]
pub(crate) fn _from_bytes(py: Python<'_>, bytes: &[u8], dtype: &PyDType, shape: Vec<usize>) -> PyResult<PyTensor> {
    autograd::compute(py, || PyTensor::new(Tensor::from_slice(bytes, -1)?.view_dtype(dtype.0)?.reshape(shape)?))
}
