//! `tapegrad.QTensor`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tapegrad_tensor::{QFormat, QTensor};

use crate::autograd::compute;
use crate::tensor::PyTensor;

/// A constant tensor in one of GGML's block formats.
#[pyclass(name = "QTensor", module = "tapegrad", frozen)]
pub(crate) struct PyQTensor(QTensor);

impl PyQTensor {
    pub(crate) fn quantize(py: Python<'_>, tensor: &PyTensor, format: &str) -> PyResult<Self> {
        compute(py, || QTensor::quantize(tensor.tensor()?, format.parse::<QFormat>()?).map(Self))
    }
}

#[pymethods]
impl PyQTensor {
    /// Wraps a `uint8` tensor whose last dimension holds one row's blocks.
    #[new]
    fn new(py: Python<'_>, blocks: &PyTensor, format: &str) -> PyResult<Self> {
        compute(py, || QTensor::from_blocks(blocks.tensor()?, format.parse::<QFormat>()?).map(Self))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.dim()
    }

    #[getter]
    fn format(&self) -> String {
        self.0.format().to_string()
    }

    fn blocks(&self, py: Python<'_>) -> PyResult<PyTensor> {
        compute(py, || PyTensor::new(self.0.blocks()))
    }

    fn dequantize(&self, py: Python<'_>) -> PyResult<PyTensor> {
        compute(py, || PyTensor::new(self.0.dequantize()?))
    }

    fn matmul_t(&self, py: Python<'_>, x: &PyTensor) -> PyResult<PyTensor> {
        compute(py, || PyTensor::new(self.0.matmul_t(x.tensor()?)?))
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(PyTensor, String)> {
        Ok((self.blocks(py)?, self.format()))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
