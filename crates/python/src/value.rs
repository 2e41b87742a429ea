//! Python's values in a form that needs no interpreter lock.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyDict, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use tapegrad_tensor::lost_write::LostWrite;
use tapegrad_tensor::{Complex, DType, Device, Error, ErrorKind, Generator, Scalar, Tensor};

use crate::generator::PyGenerator;
use crate::kinds::{PyDType, PyDevice};
use crate::tensor::PyTensor;

/// Lists nested deeper than a tensor's dimensions can be are refused, so that a list that holds itself is too.
const MOST_NESTING: usize = 64;

/// An argument or a result.
#[derive(Clone)]
pub(crate) enum Value {
    None,
    Ellipsis,
    Number(Scalar),
    Text(String),
    DType(DType),
    Device(Device),
    Generator(Generator),
    Slice([Option<i64>; 3]),
    Tensor(Tensor),
    /// A tensor that Python holds, and that a binding may change.
    Object(Arc<Py<PyTensor>>),
    Tuple(Vec<Value>),
    List(Vec<Value>),
    /// A named tuple.
    Fields(&'static [&'static str], Vec<Value>),
}

impl Value {
    pub(crate) fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::convert(object, 0)
    }

    fn convert(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Self> {
        let items = || {
            if depth == MOST_NESTING {
                return Err(PyValueError::new_err(format!("lists are nested more than {MOST_NESTING} deep")));
            }
            object.try_iter()?.map(|item| Self::convert(&item?, depth + 1)).collect()
        };
        Ok(if let Ok(tensor) = object.cast::<PyTensor>() {
            Self::Object(Arc::new(tensor.clone().unbind()))
        } else if object.is_none() {
            Self::None
        } else if object.is_instance_of::<PyBool>() {
            Self::Number(Scalar::Bool(object.extract()?))
        } else if object.is_instance_of::<PyInt>() {
            Self::Number(Scalar::Int(object.extract()?))
        } else if object.is_instance_of::<PyFloat>() {
            Self::Number(Scalar::Float(object.extract()?))
        } else if let Ok(number) = object.cast::<PyComplex>() {
            Self::Number(Scalar::Complex(Complex::new(number.real(), number.imag())))
        } else if object.is_instance_of::<PyTuple>() {
            Self::Tuple(items()?)
        } else if object.is_instance_of::<PyList>() {
            Self::List(items()?)
        } else if object.is_instance_of::<PyString>() {
            Self::Text(object.extract()?)
        } else if let Ok(dtype) = object.cast::<PyDType>() {
            Self::DType(dtype.get().0)
        } else if let Ok(device) = object.cast::<PyDevice>() {
            Self::Device(device.get().0.clone())
        } else if let Ok(generator) = object.cast::<PyGenerator>() {
            Self::Generator(generator.get().0.clone())
        } else if object.is_instance_of::<PySlice>() {
            let part = |name| object.getattr(name)?.extract::<Option<i64>>();
            Self::Slice([part("start")?, part("stop")?, part("step")?])
        } else if object.is(object.py().Ellipsis()) {
            Self::Ellipsis
        } else if object.is_instance(&object.py().import("numpy")?.getattr("generic")?)? && depth < MOST_NESTING {
            Self::convert(&object.call_method0("item")?, depth + 1)?
        } else {
            return Err(PyTypeError::new_err(format!("no op takes a {}", object.get_type().name()?)));
        })
    }

    pub(crate) fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let all = |items: Vec<Value>| items.into_iter().map(|item| item.into_python(py)).collect::<PyResult<Vec<_>>>();
        match self {
            Self::None => py.None().into_bound_py_any(py),
            Self::Ellipsis => py.Ellipsis().into_bound_py_any(py),
            Self::Number(Scalar::Bool(value)) => value.into_bound_py_any(py),
            Self::Number(Scalar::Int(value)) => value.into_bound_py_any(py),
            Self::Number(Scalar::Float(value)) => value.into_bound_py_any(py),
            Self::Number(Scalar::Complex(value)) => {
                PyComplex::from_doubles(py, value.re, value.im).into_bound_py_any(py)
            }
            Self::Number(other) => Err(PyTypeError::new_err(format!("Python has no number like {other:?}"))),
            Self::Text(text) => text.into_bound_py_any(py),
            Self::DType(dtype) => PyDType::object(py, dtype),
            Self::Device(device) => PyDevice(device).into_bound_py_any(py),
            Self::Generator(generator) => PyGenerator(generator).into_bound_py_any(py),
            Self::Slice([start, stop, step]) => py.get_type::<PySlice>().call1((start, stop, step)),
            Self::Tensor(tensor) => PyTensor::new(tensor).map_err(raise)?.into_bound_py_any(py),
            Self::Object(object) => object.bind(py).into_bound_py_any(py),
            Self::Tuple(items) => PyTuple::new(py, all(items)?)?.into_bound_py_any(py),
            Self::List(items) => all(items)?.into_bound_py_any(py),
            Self::Fields(names, items) => named_tuple(py, names)?.call1(PyTuple::new(py, all(items)?)?),
        }
    }

    /// The items of a list or a tuple.
    pub(crate) fn items(&self) -> Option<&[Value]> {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Fields(_, items) => Some(items),
            _ => None,
        }
    }

    /// The name of its Python type, for messages.
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Ellipsis => "ellipsis",
            Self::Number(Scalar::Bool(_)) => "bool",
            Self::Number(Scalar::Int(value)) if *value < 0 => "negative int",
            Self::Number(Scalar::Int(_)) => "int",
            Self::Number(Scalar::Float(_)) => "float",
            Self::Number(_) => "complex",
            Self::Text(_) => "str",
            Self::DType(_) => "dtype",
            Self::Device(_) => "device",
            Self::Generator(_) => "Generator",
            Self::Slice(_) => "slice",
            Self::Tensor(_) | Self::Object(_) => "Tensor",
            Self::Tuple(_) | Self::Fields(..) => "tuple",
            Self::List(_) => "list",
        }
    }
}

fn named_tuple<'py>(py: Python<'py>, names: &[&str]) -> PyResult<Bound<'py, PyAny>> {
    static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let classes = CLASSES.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    let key = names.join(" ");
    if !classes.contains(&key)? {
        classes.set_item(&key, py.import("collections")?.call_method1("namedtuple", ("Result", &key))?)?;
    }
    classes.as_any().get_item(key)
}

/// The exception for a lost write, with the remedies as Python spells them.
pub(crate) fn raise_lost(write: LostWrite) -> PyErr {
    PyRuntimeError::new_err(format!(
        "an earlier in-place op ({}) was lost: it changed only a view or a copy, which was then dropped unread. Write \
         through the tensor itself: `x[0, 1] = 5` to set a part, `x[0] += 1` to update one, and `p -= step` under \
         no_grad to update a leaf. If the write may go unused, make it on a `clone()`",
        write.op
    ))
}

/// The Python exception for an error. It leaves out the Rust location, which would be a line of the bindings.
pub(crate) fn raise(error: Error) -> PyErr {
    let text = error.to_string();
    let text = text.rsplit_once(" (").map_or(&*text, |(text, _)| text).to_owned();
    match error.kind() {
        ErrorKind::Index => PyIndexError::new_err(text),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(text),
        ErrorKind::Io => PyOSError::new_err(text),
        _ => PyRuntimeError::new_err(text),
    }
}
