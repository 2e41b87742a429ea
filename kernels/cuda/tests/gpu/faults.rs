//! What goes wrong on a device is an error, after which work goes on.

use tapegrad_core::Error;
use tapegrad_core::ops::gather::IndexKernels;
use tapegrad_cuda::catalog::Kernel;
use tapegrad_cuda::nvrtc;

use super::*;

#[test]
fn a_bad_index_is_reported_once_by_the_next_wait() {
    let device = devices()[0];
    let (x, index) = (sample(DType::F32, &[4], 1), Array::from_slice(&[1i64, 4], &[2]).unwrap());
    let (on_device, index) = (mirror(device, &x), mirror(device, &index));
    let found = device.gather(&on_device, 0, &index).unwrap();
    assert_eq!(found.download().err(), Some(Error::IndexOutOfRange { index: 4, size: 4 }));
    device.scatter(&mut on_device.clone(), 0, &index, &found, None).unwrap();
    assert_eq!(device.synchronize(), Err(Error::IndexOutOfRange { index: 4, size: 4 }));
    assert_close(&on_device, &x);
}

#[test]
fn an_integer_divided_by_zero_is_reported() {
    let (device, op) = (devices()[0], tapegrad_core::ops::elementwise::Op::Remainder);
    let zeros = device.zeros(DType::I32, &[3]).unwrap();
    let rest = tapegrad_cuda::elementwise::map(device, op, DType::I32, &[tapegrad_cuda::Operand::Array(&zeros); 2]);
    assert_eq!(rest.unwrap().download().err(), Some(Error::Numerical("integer division by zero".into())));
}

#[test]
fn running_out_of_memory_leaves_the_device_usable() {
    for device in devices() {
        assert_eq!(device.empty(DType::U8, &[1 << 50]).err(), Some(Error::OutOfMemory(1 << 50)));
        assert_close(&device.zeros(DType::F32, &[3]).unwrap(), &Array::zeros(DType::F32, &[3]).unwrap());
    }
}

#[test]
fn machine_code_is_cached() {
    let kernel = Kernel::new("reduce", DType::F32);
    let folder = tempfile::tempdir().unwrap();
    let cache = tapegrad_cuda::cache::Cache(Some(folder.path().into()));
    let (symbol, image) = nvrtc::cached(&cache, kernel, None, 90).unwrap();
    assert!(image.starts_with(b"\x7fELF") && image.windows(symbol.count_bytes()).any(|name| name == symbol.as_bytes()));
    assert_eq!(nvrtc::cached(&cache, kernel, None, 90), Ok((symbol, image)));
}
