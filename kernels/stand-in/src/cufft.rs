//! cuFFT's complex transforms, by the CPU's.

use cudarc::cufft::sys::cufftType::{self, *};
use parking_lot::Mutex;
use tapegrad_core::DType;
use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_cpu::Cpu;

use crate::driver::memory::Address;
use crate::driver::stream::Stream;
use crate::values::Strided;
use crate::{Status, answer};

#[derive(Clone, Copy)]
struct Plan {
    kind: cufftType,
    len: usize,
    rows: usize,
    stream: Option<&'static Stream>,
}

/// A plan's handle is its place here.
static PLANS: Mutex<Vec<Option<Plan>>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn cufftPlan1d(to: &mut u32, len: u32, kind: cufftType, rows: u32) -> Status {
    let mut plans = PLANS.lock();
    plans.push(Some(Plan { kind, len: len as usize, rows: rows as usize, stream: None }));
    answer(to, plans.len() as u32 - 1)
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetStream(plan: u32, stream: &'static Stream) -> Status {
    answer(&mut PLANS.lock()[plan as usize].as_mut().expect("the plan is live").stream, Some(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cufftDestroy(plan: u32) -> Status {
    answer(&mut PLANS.lock()[plan as usize], None)
}

fn transform(plan: u32, kind: cufftType, dtype: DType, ends: [Address; 2], direction: i32) -> Status {
    let live =
        move || PLANS.lock()[plan as usize].filter(|plan| plan.kind == kind).expect("the plan is live, and fits");
    live().stream.expect("the plan has been given a stream").later(move || {
        let Plan { len, rows, .. } = live();
        let [from, to] = ends.map(|address| Strided::new(address, dtype, &[rows, len], &[len, 1]));
        let transform = if direction < 0 { Transform::Forward } else { Transform::Inverse };
        to.set(&Cpu.fft(&from.get(), transform, len, 1.0).expect("the host has room"));
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftExecC2C(plan: u32, from: Address, to: Address, direction: i32) -> Status {
    transform(plan, CUFFT_C2C, DType::Complex64, [from, to], direction)
}

#[unsafe(no_mangle)]
extern "C" fn cufftExecZ2Z(plan: u32, from: Address, to: Address, direction: i32) -> Status {
    transform(plan, CUFFT_Z2Z, DType::Complex128, [from, to], direction)
}
