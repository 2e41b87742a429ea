//! Dtypes and devices as Python objects.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tapegrad_tensor::{DType, Device};

use crate::value::raise;

/// PyTorch's names for each dtype, the usual one first.
pub(crate) const DTYPES: [(DType, &[&str]); 14] = [
    (DType::Bool, &["bool"]),
    (DType::U8, &["uint8"]),
    (DType::U16, &["uint16"]),
    (DType::U32, &["uint32"]),
    (DType::I8, &["int8"]),
    (DType::I16, &["int16", "short"]),
    (DType::I32, &["int32", "int"]),
    (DType::I64, &["int64", "long"]),
    (DType::F16, &["float16", "half"]),
    (DType::BF16, &["bfloat16"]),
    (DType::F32, &["float32", "float"]),
    (DType::F64, &["float64", "double"]),
    (DType::Complex64, &["complex64", "cfloat"]),
    (DType::Complex128, &["complex128", "cdouble"]),
];

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyDType>()?;
    module.add_class::<PyDevice>()?;
    module.add_function(wrap_pyfunction!(cuda_libraries, module)?)?;
    module.setattr("_add_cuda_folder", wrap_pyfunction!(_add_cuda_folder, module)?)?;
    for (dtype, names) in DTYPES {
        names.iter().try_for_each(|&name| module.add(name, PyDType::object(module.py(), dtype)?))?;
    }
    Ok(())
}

/// Which of NVIDIA's libraries a GPU is used through: the version and the files of each, or why it cannot be used.
#[pyfunction]
fn cuda_libraries(py: Python<'_>) -> String {
    py.detach(Device::cuda_libraries)
}

#[pyfunction]
fn _add_cuda_folder(folder: std::path::PathBuf) {
    Device::add_cuda_folder(folder);
}

/// There is one object per dtype, so that `is` compares them too.
#[pyclass(name = "dtype", module = "tapegrad", frozen)]
pub(crate) struct PyDType(pub(crate) DType);

impl PyDType {
    fn position(dtype: DType) -> usize {
        DTYPES.iter().position(|entry| entry.0 == dtype).expect("every dtype has a name")
    }

    pub(crate) fn object(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
        static OBJECTS: PyOnceLock<Vec<Py<PyDType>>> = PyOnceLock::new();
        let objects =
            OBJECTS.get_or_try_init(py, || DTYPES.iter().map(|entry| Py::new(py, Self(entry.0))).collect())?;
        Ok(objects[Self::position(dtype)].bind(py).clone().into_any())
    }
}

#[pymethods]
impl PyDType {
    #[getter]
    fn name(&self) -> &'static str {
        DTYPES[Self::position(self.0)].1[0]
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn is_floating_point(&self) -> bool {
        self.0.is_floating_point()
    }

    #[getter]
    fn is_complex(&self) -> bool {
        self.0.is_complex()
    }

    /// It is pickled as its name in the package, and so stays the one object.
    fn __reduce__(&self) -> &'static str {
        self.name()
    }

    fn __repr__(&self) -> String {
        format!("tapegrad.{}", self.name())
    }
}

#[pyclass(name = "device", module = "tapegrad", frozen, eq, hash)]
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct PyDevice(pub(crate) Device);

#[pymethods]
impl PyDevice {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        name.parse().map(Self).map_err(raise)
    }

    #[getter]
    fn r#type(&self) -> String {
        self.__str__().split(':').take(1).collect()
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("device('{}')", self.0)
    }
}
