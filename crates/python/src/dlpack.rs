//! Exchange with other libraries through DLPack.
//!
//! Export shares the memory of the exported tensor, and of no other. Import copies, because the other library could
//! otherwise change a value under us.

#![allow(unsafe_code)]

use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code, DLDevice, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{DlpackExporter, ExportRequest, export_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use tapegrad_autograd::Autograd;
use tapegrad_tensor::{DType, Tensor};

use crate::autograd::check_for_lost_write;
use crate::tensor::PyTensor;
use crate::value::raise;

fn refuse(cause: impl ToString) -> PyErr {
    PyBufferError::new_err(cause.to_string())
}

fn describe(dtype: DType) -> DLDataType {
    let code = match dtype {
        DType::Bool => Code::BOOL,
        DType::BF16 => Code::BFLOAT,
        _ if dtype.is_complex() => Code::COMPLEX,
        _ if dtype.is_floating_point() => Code::FLOAT,
        _ if dtype.is_signed() => Code::INT,
        _ => Code::UINT,
    };
    DLDataType::scalar(code, 8 * dtype.size() as u8)
}

/// A tensor in host memory.
struct Export(Arc<Tensor>);

impl Export {
    fn managed<M: ManagedTensorBase>(&self) -> PyResult<Managed<M>> {
        let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect::<Vec<_>>();
        let prepared =
            Dynamic::new(signed(self.0.shape()), signed(self.0.stride())).prepare_as::<M>().map_err(refuse)?;
        let mut managed = prepared.initialize(Box::new(Arc::clone(&self.0)));
        managed
            .set_data(self.0.data_ptr().cast_mut().cast())
            .set_dtype(describe(self.0.dtype()))
            .set_device(DLDevice::CPU);
        // SAFETY: the descriptor is the tensor's own, and the pointer in it keeps the memory alive. That pointer also
        // makes the buffer shared, so we do not write to it while the export lives.
        Ok(unsafe { managed.finish() })
    }
}

impl DlpackExporter for Export {
    fn device(&self) -> DLDevice {
        DLDevice::CPU
    }

    fn flags(&self) -> DlpackFlags {
        DlpackFlags::empty()
    }

    fn prepare_export(&self, _: Python<'_>, _: &ExportRequest<'_>) -> PyResult<()> {
        Ok(())
    }

    fn export_legacy(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensor>> {
        self.managed()
    }

    fn export_versioned(&self, _: Python<'_>) -> PyResult<Managed<DLManagedTensorVersioned>> {
        self.managed()
    }
}

pub(crate) fn check_exportable(tensor: &Tensor) -> PyResult<()> {
    if tensor.is_tracked() || !tensor.device().is_cpu() {
        return Err(refuse("only an untracked tensor on the CPU can be exported; call detach().cpu() first"));
    }
    Ok(())
}

/// The capsule that `__dlpack__` returns.
pub(crate) fn export<'py>(py: Python<'py>, tensor: Arc<Tensor>, request: ExportRequest<'py>) -> PyResult<Py<PyAny>> {
    export_dlpack(&Export(tensor), py, request)
}

/// A copy of any array on the CPU that has `__dlpack__`.
#[pyfunction]
pub(crate) fn from_dlpack(mut source: Bound<'_, PyAny>) -> PyResult<PyTensor> {
    check_for_lost_write()?;
    // PyTorch conjugates and negates lazily, by flags for which DLPack has no place.
    for resolve in ["resolve_conj", "resolve_neg"] {
        if source.hasattr(resolve)? {
            source = source.call_method0(resolve)?;
        }
    }
    let imported = dlpark::python::from_dlpack(source.as_borrowed(), None, None)?;
    let foreign = imported.validate().map_err(refuse)?;
    let dtype = DType::ALL.iter().copied().find(|&dtype| describe(dtype).matches(foreign.dtype()));
    let dtype = dtype.ok_or_else(|| refuse(format!("there is no tensor of {:?}", foreign.dtype())))?;
    let shape = foreign.shape();
    let strides = foreign.strides_or_compact().map_err(refuse)?;
    if foreign.device().device_type != DLDevice::CPU.device_type {
        return Err(refuse("only an array on the CPU can be imported"));
    }
    if shape.contains(&0) {
        return Tensor::zeros_with(shape, |o| o.dtype(dtype)).and_then(PyTensor::new).map_err(raise);
    }
    // The elements lie from `below` before the first one to `above` after it.
    let reaches = shape.iter().zip(&*strides).map(|(size, stride)| (size - 1) * stride);
    let (below, above) = reaches.fold((0, 0), |(below, above), reach| (below - reach.min(0), above + reach.max(0)));
    // SAFETY: the producer vouches for every element that its descriptor names, and they lie in one allocation.
    let bytes = unsafe {
        let lowest = foreign.offset_bytes_ptr().map_err(refuse)?.sub(below as usize * dtype.size());
        std::slice::from_raw_parts(lowest, (below + above + 1) as usize * dtype.size())
    };
    let steps: Vec<i64> = strides.iter().map(|stride| stride.abs()).collect();
    let backward: Vec<usize> = (0..shape.len()).filter(|&dim| strides[dim] < 0).collect();
    let arrange =
        || PyTensor::new(Tensor::from_slice(bytes, -1)?.view_dtype(dtype)?.as_strided(shape, steps)?.flip(backward)?);
    arrange().map_err(raise)
}
