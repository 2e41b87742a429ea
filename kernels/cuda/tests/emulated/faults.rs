//! What goes wrong on a device is an error, after which work goes on; and the checks catch a broken kernel.

use tapegrad_core::Error;
use tapegrad_core::ops::reduce::Op;
use tapegrad_cuda::catalog::{SOURCES, Source};
use tapegrad_cuda::{gather, nvrtc, reduce};

use super::*;

#[test]
fn a_bad_index_is_reported_once_by_the_next_wait() {
    let device = devices()[0];
    let (x, index) = (sample(DType::F32, &[4], 1), Array::from_slice(&[1i64, 4], &[2]).unwrap());
    let (on_device, index) = (mirror(device, &x), mirror(device, &index));
    let found = gather::gather(&on_device, 0, &index).unwrap();
    assert_eq!(found.download().err(), Some(Error::IndexOutOfRange { index: 4, size: 4 }));
    gather::scatter(&mut on_device.clone(), 0, &index, &found, None).unwrap();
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

/// `reduce.cu` with one piece of text replaced.
fn broken(old: &str, new: &str) -> Source {
    let source = SOURCES.iter().find(|source| source.name == "reduce.cu").unwrap();
    assert!(source.text.contains(old));
    Source { name: source.name, text: source.text.replace(old, new).leak() }
}

/// What each thread order makes of a sum by a whole block.
fn verdicts(source: Source) -> [Result<Option<String>>; 2] {
    let x = sample(DType::F32, &[2, 2000], 1);
    let expected = tapegrad_cpu::reduce::reduce(Op::Sum, &x, 2).unwrap();
    [Order::Forward, Order::Reversed].map(|order| {
        difference(
            &reduce::reduce(Op::Sum, &mirror(emulator::with_edit(order, Some(source)), &x), 2)?,
            &expected,
            Scale::Own,
        )
    })
}

#[test]
fn the_emulator_catches_broken_kernels() {
    let fold = "total = work.reduce(total, [=](W a, W b) { return apply(op, a, b); });";
    let through_shared_memory = |barrier: &str| {
        let share = "__shared__ W all[BLOCK]; all[threadIdx.x] = total;";
        broken(fold, &format!("{share} {barrier} total = 0; for (W x : all) total += x; __syncthreads();"))
    };
    assert_eq!(verdicts(through_shared_memory("__syncthreads();")), [Ok(None), Ok(None)]);
    assert!(verdicts(through_shared_memory("")).iter().any(|verdict| matches!(verdict, Ok(Some(_)))));
    for (source, cause) in [
        (through_shared_memory("if (threadIdx.x) __syncthreads();"), "barrier"),
        (broken("out.set(item,", "out.set(item + 1,"), "outside a buffer"),
        (broken("View<W> out)", "View<W> out, i64 spare)"), "parameters"),
    ] {
        assert!(verdicts(source).into_iter().all(|verdict| verdict.unwrap_err().to_string().contains(cause)));
    }
}

#[test]
fn nvrtc_catches_a_broken_kernel_and_caches_a_sound_one() {
    let source = broken("identity<W>(op)", "identity<W>(op, 1)");
    let kernel = source.kernels().next().unwrap();
    let error = nvrtc::compile(source, &[kernel], 90).err().unwrap().to_string();
    assert!(error.contains("reduce.cu(") && error.contains("identity"), "{error}");

    let folder = tempfile::tempdir().unwrap();
    let cache = tapegrad_cuda::cache::Cache(Some(folder.path().into()));
    let (symbol, image) = nvrtc::cached(&cache, kernel, 90).unwrap();
    assert!(image.starts_with(b"\x7fELF") && image.windows(symbol.count_bytes()).any(|name| name == symbol.as_bytes()));
    assert_eq!(nvrtc::cached(&cache, kernel, 90), Ok((symbol, image)));
}
