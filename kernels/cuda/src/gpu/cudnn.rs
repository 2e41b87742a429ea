//! Calls into cuDNN, which is optional. The arguments come ready from `conv.rs`.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use cudarc::cudnn::sys::{self, cudnnDataType_t::*, cudnnMathType_t, cudnnMathType_t::*, cudnnStatus_t};
use parking_lot::{MappedMutexGuard, MutexGuard};
use tapegrad_core::{DType, Error, Result};

use super::cublas::{Factor, pointer};
use super::{Gpu, Handle};
use crate::conv::{Described, Direction};
use crate::library::{Library, Loaded, call, version};
use crate::{Array, OnDevice};

pub(super) static CUDNN: Library = Library {
    title: "cuDNN",
    stems: &["cudnn"],
    parts: &["cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_heuristic", "cudnn_ext", "cudnn_engines_*"],
    dependencies: &[],
    symbols: "cudnnCreate cudnnSetStream cudnnCreateTensorDescriptor cudnnSetTensorNdDescriptor \
        cudnnCreateFilterDescriptor cudnnSetFilterNdDescriptor cudnnCreateConvolutionDescriptor \
        cudnnSetConvolutionNdDescriptor cudnnSetConvolutionGroupCount cudnnSetConvolutionMathType \
        cudnnGetConvolutionForwardAlgorithm_v7 cudnnGetConvolutionForwardWorkspaceSize cudnnConvolutionForward \
        cudnnGetConvolutionBackwardDataAlgorithm_v7 cudnnGetConvolutionBackwardDataWorkspaceSize \
        cudnnConvolutionBackwardData cudnnGetConvolutionBackwardFilterAlgorithm_v7 \
        cudnnGetConvolutionBackwardFilterWorkspaceSize cudnnConvolutionBackwardFilter",
    version: |library| version::by_properties(library, "cudnnGetProperty"),
    remedy: "install cuDNN 9",
    outcome: OnceLock::new(),
};

/// An algorithm that needs more workspace than this is passed over.
const MOST_WORKSPACE: usize = 1 << 30;
/// More than any direction has algorithms.
const CANDIDATES: usize = 16;
/// When this many shapes are remembered, all are forgotten.
const MOST_CHOICES: usize = 4096;

/// A handle, with one set of descriptors that every call fills anew.
pub(super) struct Cudnn {
    handle: Handle<sys::cudnnContext>,
    x: Handle<sys::cudnnTensorStruct>,
    w: Handle<sys::cudnnFilterStruct>,
    y: Handle<sys::cudnnTensorStruct>,
    conv: Handle<sys::cudnnConvolutionStruct>,
    /// By shape, direction and TF32. It is `None` where no algorithm will do.
    choices: HashMap<(Described, Direction, bool), Option<Choice>>,
}

/// How one convolution is run.
#[derive(Clone, Copy)]
struct Choice {
    /// A value of the enum of its direction.
    algorithm: u32,
    /// Whether the algorithm uses tensor cores. cuDNN ranks the two together.
    math: cudnnMathType_t,
    /// In bytes.
    workspace: usize,
}

impl Gpu {
    /// Whether cuDNN is installed.
    pub(crate) fn has_cudnn(&self) -> bool {
        CUDNN.open().is_ok()
    }

    fn cudnn(&self) -> Result<MappedMutexGuard<'_, Cudnn>> {
        CUDNN.open()?;
        let stream = self.enter()?;
        let mut slot = self.cudnn.lock();
        if slot.is_none() {
            *slot = Some(Cudnn::new(stream.cast())?);
        }
        Ok(MutexGuard::map(slot, |slot| slot.as_mut().expect("it has been made")))
    }

    /// cuDNN's description of this GPU, as JSON, if it is installed and new enough to give one.
    pub(crate) fn cudnn_description(&self) -> Result<Option<String>> {
        let is_new_enough = |loaded: &Loaded| {
            // The descriptor of a device came with cuDNN 9.8. The older functions around it are in every cuDNN 9.
            // SAFETY: the function only returns a number.
            let version = unsafe { loaded.get::<unsafe extern "C" fn() -> usize>("cudnnGetVersion").map(|get| get()) };
            version >= Some(90_800)
        };
        if !CUDNN.open().is_ok_and(is_new_enough) {
            return Ok(None);
        }
        self.cudnn()?.describe_device().map(Some)
    }

    /// Queues a convolution of the row-major `[x, w, y]`, of which the direction names the result. Returns false if
    /// cuDNN has no algorithm for it whose results repeat.
    pub(crate) fn conv(
        &self,
        described: &Described,
        direction: Direction,
        arrays: [&Array; 3],
        accumulate: bool,
    ) -> Result<bool> {
        let mut cudnn = self.cudnn()?;
        let tf32 = arrays[0].context().tf32();
        cudnn.describe(described, tf32)?;
        if cudnn.choices.len() >= MOST_CHOICES {
            cudnn.choices.clear();
        }
        let handle = cudnn.handle.0;
        let conv = cudnn.conv.0;
        let [x, w, y] = arrays;
        let x = (cudnn.x.0, x);
        let w = (cudnn.w.0, w);
        let y = (cudnn.y.0, y);
        let choice = cudnn.choices.entry((described.clone(), direction, tf32));
        let [alpha, beta] = [true, accumulate].map(|one| Factor::new(one, described.dtype));
        // SAFETY: the descriptor is live.
        let set_math = |math| check(unsafe { call!(CUDNN, cudnnSetConvolutionMathType(conv, math)) });
        // The three directions differ only in their names, and in which operand is the result.
        macro_rules! run {
            ($found:ident, $rank:ident, $measure:ident, $run:ident, $a:ident, $b:ident, $out:ident) => {{
                let choose = || {
                    let mut ranked = [const { MaybeUninit::<sys::$found>::uninit() }; CANDIDATES];
                    let room = ranked.as_mut_ptr().cast::<sys::$found>();
                    let mut count = 0;
                    check(call!(CUDNN, $rank(handle, $a.0, $b.0, conv, $out.0, CANDIDATES as i32, &mut count, room)))
                        .ok()?;
                    (0..count as usize).map(|k| room.add(k).read()).find_map(|found| {
                        check(found.status).ok()?;
                        // The workspace depends on the math as well as on the algorithm.
                        let math = permitted_math(found.mathType, described.dtype, tf32);
                        set_math(math).ok()?;
                        let mut workspace = 0;
                        check(call!(CUDNN, $measure(handle, $a.0, $b.0, conv, $out.0, found.algo, &mut workspace)))
                            .ok()?;
                        let repeats = found.determinism == sys::cudnnDeterminism_t::CUDNN_DETERMINISTIC;
                        let choice = Choice { algorithm: found.algo as u32, math, workspace };
                        (repeats && workspace <= MOST_WORKSPACE).then_some(choice)
                    })
                };
                let Some(choice) = *choice.or_insert_with(choose) else { return Ok(false) };
                set_math(choice.math)?;
                let workspace = $out.1.context().empty(DType::U8, &[choice.workspace])?;
                #[allow(clippy::missing_transmute_annotations)]
                let algorithm = std::mem::transmute(choice.algorithm);
                check(call!(
                    CUDNN,
                    $run(
                        handle,
                        alpha.pointer(),
                        $a.0,
                        pointer($a.1),
                        $b.0,
                        pointer($b.1),
                        conv,
                        algorithm,
                        pointer(&workspace),
                        choice.workspace,
                        beta.pointer(),
                        $out.0,
                        pointer($out.1),
                    )
                ))
            }};
        }
        // SAFETY: the descriptors describe the arrays, only the candidates that cuDNN wrote are read, and a
        // remembered algorithm is a value of its direction's enum.
        #[rustfmt::skip]
        let outcome = unsafe {
            match direction {
                Direction::Forward => run!(cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7,
                    cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward, x, w, y),
                Direction::Input => run!(cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                    cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, w, y, x),
                Direction::Weight => run!(cudnnConvolutionBwdFilterAlgoPerf_t,
                    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                    cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter, x, y, w),
            }
        };
        outcome.map(|()| true)
    }
}

impl Cudnn {
    fn new(stream: sys::cudaStream_t) -> Result<Self> {
        macro_rules! create {
            ($constructor:ident) => {{
                let mut made = ptr::null_mut();
                // SAFETY: the library is open, and its constructors write one pointer.
                check(unsafe { call!(CUDNN, $constructor(&mut made)) })?;
                Handle(made)
            }};
        }
        let handle = create!(cudnnCreate);
        // SAFETY: both are live.
        check(unsafe { call!(CUDNN, cudnnSetStream(handle.0, stream)) })?;
        Ok(Self {
            handle,
            x: create!(cudnnCreateTensorDescriptor),
            w: create!(cudnnCreateFilterDescriptor),
            y: create!(cudnnCreateTensorDescriptor),
            conv: create!(cudnnCreateConvolutionDescriptor),
            choices: HashMap::new(),
        })
    }

    fn describe_device(&self) -> Result<String> {
        use sys::cudnnBackendAttributeName_t::*;
        use sys::cudnnBackendAttributeType_t::*;
        use sys::cudnnBackendDescriptorType_t::CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR;

        let mut device = ptr::null_mut();
        let handle = (&raw const self.handle.0).cast();
        // SAFETY: the descriptor is used between its making and its end, and the text has room for `capacity` bytes.
        unsafe {
            check(call!(CUDNN, cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &mut device)))?;
            let read = |capacity: i64, text: *mut u8| {
                let name = CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION;
                let mut len = 0;
                let status = call!(
                    CUDNN,
                    cudnnBackendGetAttribute(device, name, CUDNN_TYPE_CHAR, capacity, &mut len, text.cast())
                );
                check(status).map(|()| len)
            };
            let describe = || {
                let name = CUDNN_ATTR_DEVICEPROP_HANDLE;
                check(call!(CUDNN, cudnnBackendSetAttribute(device, name, CUDNN_TYPE_HANDLE, 1, handle)))?;
                check(call!(CUDNN, cudnnBackendFinalize(device)))?;
                let len = read(0, ptr::null_mut())?;
                let mut text = vec![0; len as usize];
                read(len, text.as_mut_ptr())?;
                Ok(String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned())
            };
            let description = describe();
            call!(CUDNN, cudnnBackendDestroyDescriptor(device));
            description
        }
    }

    /// Fills the descriptors. The math that it sets is that under which cuDNN is asked for its algorithms.
    fn describe(&self, d: &Described, tf32: bool) -> Result<()> {
        // The default math of f32 is TF32.
        let (data, compute, math) = match d.dtype {
            DType::F16 => (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::BF16 => (CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::F32 => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, if tf32 { CUDNN_DEFAULT_MATH } else { CUDNN_FMA_MATH }),
            _ => (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
        };
        let rank = d.weight.len() as i32;
        let format = sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
        let [padding, stride, dilation] = [&d.padding, &d.stride, &d.dilation].map(|list| list.as_ptr());
        let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
        // SAFETY: the descriptors are live, and each list is as long as the rank that comes with it.
        unsafe {
            for (tensor, [shape, strides]) in [(self.x.0, &d.input), (self.y.0, &d.output)] {
                check(call!(CUDNN, cudnnSetTensorNdDescriptor(tensor, data, rank, shape.as_ptr(), strides.as_ptr())))?;
            }
            check(call!(CUDNN, cudnnSetFilterNdDescriptor(self.w.0, data, format, rank, d.weight.as_ptr())))?;
            check(call!(
                CUDNN,
                cudnnSetConvolutionNdDescriptor(self.conv.0, rank - 2, padding, stride, dilation, mode, compute,)
            ))?;
            check(call!(CUDNN, cudnnSetConvolutionGroupCount(self.conv.0, d.groups)))?;
            check(call!(CUDNN, cudnnSetConvolutionMathType(self.conv.0, math)))
        }
    }
}

/// The math that cuDNN proposes, unless that would round f32 operands more than the user allows.
fn permitted_math(proposed: cudnnMathType_t, dtype: DType, tf32: bool) -> cudnnMathType_t {
    match proposed {
        // Every other math may use TF32, the default included.
        _ if dtype == DType::F32 && !tf32 => CUDNN_FMA_MATH,
        // This one may convert to f16, which lacks the range of TF32.
        CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION if dtype == DType::F32 => CUDNN_TENSOR_OP_MATH,
        _ => proposed,
    }
}

fn check(status: cudnnStatus_t) -> Result<()> {
    match status {
        cudnnStatus_t::CUDNN_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuDNN reports {failure:?}"))),
    }
}
