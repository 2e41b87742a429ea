//! Calls into cuDNN, which is optional. The arguments come ready from `conv.rs`.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use cudarc::cudnn::sys::{self, cudnnDataType_t::*, cudnnMathType_t::*, cudnnStatus_t};
use tapegrad_cpu::{DType, Error, Result};

use super::cublas::{Factor, pointer};
use super::{Gpu, Handle};
use crate::conv::{Described, Direction};
use crate::library::Library;
use crate::{Array, OnDevice};

static CUDNN: Library = Library {
    title: "cuDNN",
    stems: &["cudnn"],
    symbols: "cudnnCreate cudnnSetStream cudnnCreateTensorDescriptor cudnnSetTensorNdDescriptor \
        cudnnCreateFilterDescriptor cudnnSetFilterNdDescriptor cudnnCreateConvolutionDescriptor \
        cudnnSetConvolutionNdDescriptor cudnnSetConvolutionGroupCount cudnnSetConvolutionMathType \
        cudnnGetConvolutionForwardAlgorithm_v7 cudnnGetConvolutionForwardWorkspaceSize cudnnConvolutionForward \
        cudnnGetConvolutionBackwardDataAlgorithm_v7 cudnnGetConvolutionBackwardDataWorkspaceSize \
        cudnnConvolutionBackwardData cudnnGetConvolutionBackwardFilterAlgorithm_v7 \
        cudnnGetConvolutionBackwardFilterWorkspaceSize cudnnConvolutionBackwardFilter",
    remedy: "install cuDNN 9",
    loaded: sys::culib,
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
    /// By shape, direction and TF32: an algorithm and its workspace, if one will do.
    choices: HashMap<(Described, Direction, bool), Option<(u32, usize)>>,
}

impl Gpu {
    /// Whether cuDNN is installed.
    pub(crate) fn has_cudnn(&self) -> bool {
        CUDNN.open().is_ok()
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
        CUDNN.open()?;
        let (stream, mut slot, tf32) = (self.enter()?, self.cudnn.lock(), arrays[0].context().tf32());
        let cudnn = match &mut *slot {
            Some(cudnn) => cudnn,
            empty => empty.insert(Cudnn::new(stream.cast())?),
        };
        cudnn.describe(described, tf32)?;
        if cudnn.choices.len() >= MOST_CHOICES {
            cudnn.choices.clear();
        }
        let (handle, conv) = (cudnn.handle.0, cudnn.conv.0);
        let [x, w, y] = arrays;
        let (x, w, y) = ((cudnn.x.0, x), (cudnn.w.0, w), (cudnn.y.0, y));
        let choice = cudnn.choices.entry((described.clone(), direction, tf32));
        let [alpha, beta] = [true, accumulate].map(|one| Factor::new(one, described.dtype));
        // The three directions differ only in their names, and in which operand is the result.
        macro_rules! run {
            ($found:ident, $rank:ident, $measure:ident, $run:ident, $a:ident, $b:ident, $out:ident) => {{
                let choose = || {
                    let (mut ranked, mut count) = ([const { MaybeUninit::<sys::$found>::uninit() }; CANDIDATES], 0);
                    let room = ranked.as_mut_ptr().cast::<sys::$found>();
                    check(sys::$rank(handle, $a.0, $b.0, conv, $out.0, CANDIDATES as i32, &mut count, room)).ok()?;
                    (0..count as usize).map(|k| room.add(k).read()).find_map(|found| {
                        let mut bytes = 0;
                        check(found.status).ok()?;
                        check(sys::$measure(handle, $a.0, $b.0, conv, $out.0, found.algo, &mut bytes)).ok()?;
                        let repeats = found.determinism == sys::cudnnDeterminism_t::CUDNN_DETERMINISTIC;
                        (repeats && bytes <= MOST_WORKSPACE).then_some((found.algo as u32, bytes))
                    })
                };
                let Some((algorithm, bytes)) = *choice.or_insert_with(choose) else { return Ok(false) };
                let workspace = $out.1.context().empty(DType::U8, &[bytes])?;
                #[allow(clippy::missing_transmute_annotations)]
                let algorithm = std::mem::transmute(algorithm);
                check(sys::$run(
                    handle,
                    alpha.pointer(),
                    $a.0,
                    pointer($a.1),
                    $b.0,
                    pointer($b.1),
                    conv,
                    algorithm,
                    pointer(&workspace),
                    bytes,
                    beta.pointer(),
                    $out.0,
                    pointer($out.1),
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
        fn create<T>(make: unsafe fn(*mut *mut T) -> cudnnStatus_t) -> Result<Handle<T>> {
            let mut made = ptr::null_mut();
            // SAFETY: the library is open, and `make` is one of its constructors.
            check(unsafe { make(&mut made) }).map(|()| Handle(made))
        }
        let handle = create(sys::cudnnCreate)?;
        // SAFETY: both are live.
        check(unsafe { sys::cudnnSetStream(handle.0, stream) })?;
        Ok(Self {
            handle,
            x: create(sys::cudnnCreateTensorDescriptor)?,
            w: create(sys::cudnnCreateFilterDescriptor)?,
            y: create(sys::cudnnCreateTensorDescriptor)?,
            conv: create(sys::cudnnCreateConvolutionDescriptor)?,
            choices: HashMap::new(),
        })
    }

    fn describe(&self, d: &Described, tf32: bool) -> Result<()> {
        // The default math of f32 is TF32.
        let (data, compute, math) = match d.dtype {
            DType::F16 => (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::BF16 => (CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::F32 => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, if tf32 { CUDNN_DEFAULT_MATH } else { CUDNN_FMA_MATH }),
            _ => (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
        };
        let (rank, format) = (d.weight.len() as i32, sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW);
        let [padding, stride, dilation] = [&d.padding, &d.stride, &d.dilation].map(|list| list.as_ptr());
        let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
        // SAFETY: the descriptors are live, and each list is as long as the rank that comes with it.
        unsafe {
            for (tensor, [shape, strides]) in [(self.x.0, &d.input), (self.y.0, &d.output)] {
                check(sys::cudnnSetTensorNdDescriptor(tensor, data, rank, shape.as_ptr(), strides.as_ptr()))?;
            }
            check(sys::cudnnSetFilterNdDescriptor(self.w.0, data, format, rank, d.weight.as_ptr()))?;
            check(sys::cudnnSetConvolutionNdDescriptor(
                self.conv.0,
                rank - 2,
                padding,
                stride,
                dilation,
                mode,
                compute,
            ))?;
            check(sys::cudnnSetConvolutionGroupCount(self.conv.0, d.groups))?;
            check(sys::cudnnSetConvolutionMathType(self.conv.0, math))
        }
    }
}

fn check(status: cudnnStatus_t) -> Result<()> {
    match status {
        cudnnStatus_t::CUDNN_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuDNN reports {failure:?}"))),
    }
}
