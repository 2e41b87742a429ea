//! The `Tensor` class: its state, and the methods that need the interpreter. The others come from the tables.

use std::sync::Arc;

use dlpark::python::ExportRequest;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tapegrad_autograd::{Autograd, Param, is_grad_enabled, leaf_number};
use tapegrad_tensor::lost_write::{adopt, derived_from, same_handle};
use tapegrad_tensor::{Device, Result, Tensor, bail, ensure, seam};

use crate::kinds::PyDType;
use crate::quantized::PyQTensor;
use crate::value::raise;
use crate::{autograd, dlpack};

#[pyclass(name = "Tensor", module = "tapegrad", frozen, weakref)]
pub(crate) struct PyTensor {
    state: Mutex<State>,
    grad: Mutex<Option<Py<PyTensor>>>,
}

enum State {
    Value(Tensor),
    /// Made by `requires_grad_`. As a `Param` it stays the same leaf while an optimizer changes it.
    Leaf(Param),
    /// Lent through DLPack. Each export holds a clone of the pointer, and may write to the memory at any time.
    Exported(Arc<Tensor>),
}

impl State {
    /// The tensor, in memory that an export may still write to.
    fn peek(&self) -> Result<Tensor> {
        match self {
            Self::Value(tensor) => Ok(same_handle(tensor)),
            Self::Leaf(param) => param.tensor(),
            Self::Exported(tensor) => Ok(Tensor::clone(tensor)),
        }
    }

    /// `part`, which is the tensor or a view of it, in memory that no export can write to.
    fn shielded(&self, part: Tensor) -> Result<Tensor> {
        match self {
            Self::Exported(tensor) if Arc::strong_count(tensor) > 1 && part.shares_storage(tensor) => {
                Ok(derived_from(tensor, part.copy()?))
            }
            _ => Ok(part),
        }
    }

    fn leaf_number(&self) -> Option<u64> {
        if let Self::Leaf(param) = self { leaf_number(param) } else { None }
    }
}

impl PyTensor {
    pub(crate) fn new(mut tensor: Tensor) -> Result<Self> {
        // This turns a result that is still a bare number, as that of `add(1, 2)` is, into a tensor.
        tensor.to_(seam::result_type(std::slice::from_ref(&tensor)))?;
        Ok(Self { state: Mutex::new(State::Value(tensor)), grad: Mutex::new(None) })
    }

    /// The tensor as an operand. While it is exported this is a copy, so that the other library's writes reach
    /// neither a view of it nor what the tape has kept.
    pub(crate) fn tensor(&self) -> Result<Tensor> {
        self.view(Ok)
    }

    /// A view of the tensor. While that is exported, only the view is copied.
    pub(crate) fn view(&self, take: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let view = take(self.peek()?)?;
        self.state.lock().shielded(view)
    }

    /// The tensor, for questions whose answer does not keep its memory.
    pub(crate) fn peek(&self) -> Result<Tensor> {
        self.state.lock().peek()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        match &mut *state {
            State::Value(tensor) => change(tensor),
            State::Leaf(_) if is_grad_enabled() => {
                bail!(Autograd, "", "a leaf that requires grad can be changed in place only under no_grad")
            }
            State::Leaf(param) => param.update(change),
            State::Exported(_) => {
                let mut tensor = state.shielded(state.peek()?)?;
                adopt(&mut tensor);
                change(&mut tensor)?;
                *state = State::Value(tensor);
                Ok(())
            }
        }
    }

    /// Lends the tensor's memory to another library. It first gets memory of its own, if another tensor shares that.
    fn export(&self) -> Result<Arc<Tensor>> {
        let mut state = self.state.lock();
        if let State::Exported(tensor) = &*state
            && Arc::strong_count(tensor) > 1
        {
            return Ok(Arc::clone(tensor));
        }
        let mut array = seam::host_array("__dlpack__", &state.peek()?)?;
        // The state lets go of the array, or the array would always count as shared.
        *state = State::Value(seam::absent(array.shape(), array.dtype, Device::cpu()));
        let outcome = array.make_writable();
        let tensor = Arc::new(Tensor::from(array));
        *state = State::Exported(Arc::clone(&tensor));
        Ok(outcome.map(|()| tensor)?)
    }

    /// Changes the state, and keeps the list of leaves in step with it.
    fn set_state(this: &Bound<'_, Self>, state: State) -> PyResult<()> {
        let new_number = state.leaf_number();
        let old = std::mem::replace(&mut *this.get().state.lock(), state);
        if let Some(number) = old.leaf_number() {
            autograd::forget_leaf(this.py(), number)?;
        }
        new_number.map_or(Ok(()), |number| autograd::remember_leaf(number, this))
    }

    /// The state in which this tensor is `tracked` or not, unless it is in that state already.
    fn state_if(&self, tracked: bool) -> Result<Option<State>> {
        if tracked == self.peek()?.is_tracked() {
            return Ok(None);
        }
        ensure!(self.is_leaf(), Autograd, "requires_grad_", "only a leaf can stop being tracked; use detach()");
        Ok(Some(if tracked { State::Leaf(Param::new(self.tensor()?)?) } else { self.detached()? }))
    }

    fn detached(&self) -> Result<State> {
        let mut tensor = self.tensor()?;
        tensor.detach_();
        Ok(State::Value(tensor))
    }

    /// Sets `.grad` to `new` if it is still `old`, and returns whether it was.
    pub(crate) fn swap_grad(&self, old: Option<&Py<PyTensor>>, new: Py<PyTensor>) -> bool {
        let mut grad = self.grad.lock();
        let is_unchanged = grad.as_ref().map(Py::as_ptr) == old.map(Py::as_ptr);
        if is_unchanged {
            *grad = Some(new);
        }
        is_unchanged
    }
}

#[pymethods]
impl PyTensor {
    /// `tensor(data)` in float32.
    #[new]
    fn from_data(data: Bound<'_, PyAny>) -> PyResult<Self> {
        let made = data.py().import("tapegrad._exchange")?.call_method1("to_float32", (&data,))?;
        made.cast::<Self>()?.get().tensor().and_then(Self::new).map_err(raise)
    }

    fn quantize(&self, py: Python<'_>, format: &str) -> PyResult<PyQTensor> {
        PyQTensor::quantize(py, self, format)
    }

    fn __reduce__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tapegrad._pickling")?.call_method1("reduce", (this,))
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, memo: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tapegrad._pickling")?.call_method1("deep_copy", (this, memo))
    }

    #[getter]
    fn is_leaf(&self) -> bool {
        !matches!(&*self.state.lock(), State::Value(tensor) if tensor.is_tracked())
    }

    #[getter]
    fn requires_grad(&self) -> PyResult<bool> {
        Ok(self.peek().map_err(raise)?.is_tracked())
    }

    #[setter]
    fn set_requires_grad(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<()> {
        Self::requires_grad_(this, requires_grad).map(drop)
    }

    #[pyo3(signature = (requires_grad = true))]
    fn requires_grad_(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<Bound<'_, Self>> {
        if let Some(state) = this.get().state_if(requires_grad).map_err(raise)? {
            Self::set_state(&this, state)?;
        }
        Ok(this)
    }

    fn detach_(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if seam::trace(&this.get().peek().map_err(raise)?).is_some() {
            Self::set_state(&this, this.get().detached().map_err(raise)?)?;
        }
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
        let array = autograd::compute(py, || Ok(seam::host_array("numpy", &self.peek()?)?.contiguous()?))?;
        // Unlike `new`, this raises a MemoryError where there is no room.
        PyByteArray::new_with(py, array.numel() * array.dtype.size(), |bytes| {
            if !bytes.is_empty() {
                bytes.copy_from_slice(array.bytes());
            }
            Ok(())
        })
    }

    fn tolist<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("tapegrad._exchange")?.call_method1("to_list", (this,))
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
        let request = ExportRequest::parse(stream.as_ref(), max_version, dl_device, None)?;
        dlpack::check_exportable(&self.peek().map_err(raise)?)?;
        let lend = || if copy == Some(true) { self.peek()?.copy().map(Arc::new) } else { self.export() };
        dlpack::export(py, autograd::compute(py, lend)?, request)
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

    fn __iter__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let Some(&len) = this.get().peek().map_err(raise)?.shape().first() else {
            return Err(pyo3::exceptions::PyTypeError::new_err("a zero-dim tensor has no rows to iterate over"));
        };
        let builtins = this.py().import("builtins")?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, builtins.call_method1("range", (len,))?))
    }

    fn __hash__(this: Bound<'_, Self>) -> usize {
        this.as_ptr().addr()
    }
}

#[pyfunction]
pub(crate) fn _from_bytes(py: Python<'_>, bytes: &[u8], dtype: &PyDType, shape: Vec<usize>) -> PyResult<PyTensor> {
    autograd::compute(py, || PyTensor::new(Tensor::from_slice(bytes, -1)?.view_dtype(dtype.0)?.reshape(shape)?))
}
