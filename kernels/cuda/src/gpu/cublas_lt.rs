//! Matrix products by cuBLASLt, which adds the bias as it stores the result. The arguments come ready from `blas.rs`.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t::*, cublasStatus_t, cudaDataType_t::*};
use parking_lot::Mutex;
use tapegrad_core::{DType, Error, Result};

use super::Handle;
use super::command::{Command, LibraryCall};
use super::cublas::{CUBLAS, Factor, operation};
use crate::blas::{Form, Gemm};
use crate::context::Address;
use crate::library::call;
use crate::{Context, OnDevice, Path};

/// What NVIDIA advises for Hopper's kernels. Older ones need less.
const MOST_WORKSPACE: usize = 32 << 20;
/// When this many products are remembered, all are forgotten.
const MOST_PLANS: usize = 4096;

/// Sets an attribute of a descriptor to a value of the type that it calls for.
macro_rules! set {
    ($function:ident($descriptor:expr, $name:expr, $value:expr)) => {{
        let value = $value;
        check(call!(CUBLAS, $function($descriptor, $name, (&raw const value).cast(), size_of_val(&value))))
    }};
}

#[derive(Default)]
pub(super) struct Plans {
    handle: Option<Handle<sys::cublasLtContext>>,
    /// It is `None` where no algorithm will do.
    known: HashMap<Problem, Option<Arc<Mutex<Plan>>>>,
}

/// All that the choice of an algorithm depends on.
#[derive(PartialEq, Eq, Hash)]
struct Problem {
    dtype: DType,
    tf32: bool,
    /// `m`, `n`, `k` and the number of products.
    sizes: [i32; 4],
    forms: [Form; 3],
    /// Those of the three stacks of matrices in bytes, as far as they matter.
    alignments: [u32; 3],
    has_bias: bool,
}

struct Plan {
    handle: Handle<sys::cublasLtContext>,
    operation: Handle<sys::cublasLtMatmulDescOpaque_t>,
    layouts: [Handle<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: usize,
}

impl Context {
    /// Queues the product, or returns false if cuBLASLt has no algorithm for it.
    pub(crate) fn gemm(&'static self, gemm: &Gemm) -> Result<bool> {
        let Some(problem) = Problem::of(gemm, self.tf32()).filter(|_| self.uses_libraries) else { return Ok(false) };
        let Some(plan) = self.plan_product(problem, gemm)? else { return Ok(false) };
        let workspace_len = plan.lock().workspace;
        let workspace = self.empty(DType::U8, &[workspace_len])?;
        let bias = gemm.bias.as_ref().map_or(0, OnDevice::address);
        let addresses =
            [gemm.a.array.address(), gemm.b.array.address(), gemm.c.array.address(), bias, workspace.address()];
        let factors = [true, gemm.accumulate].map(|one| Factor::new(one, gemm.c.array.dtype));
        let call = LibraryCall {
            plan: Arc::as_ptr(&plan).addr(),
            arguments: addresses.into_iter().chain([gemm.accumulate.into()]).collect(),
            run: Box::new(move |stream| plan.lock().run(addresses, &factors, stream.cast())),
        };
        self.note(Path::Cublas);
        self.submit(Command::Library(call), gemm.elements())?;
        Ok(true)
    }

    fn plan_product(&self, problem: Problem, gemm: &Gemm) -> Result<Option<Arc<Mutex<Plan>>>> {
        let mut plans = self.gpu.cublas_lt.lock();
        if let Some(plan) = plans.known.get(&problem) {
            return Ok(plan.clone());
        }
        self.gpu.enter()?;
        let mut handle = plans.handle.as_ref().map_or(ptr::null_mut(), |handle| handle.0);
        if handle.is_null() {
            // SAFETY: opening the GPU opened the library.
            check(unsafe { call!(CUBLAS, cublasLtCreate(&mut handle)) })?;
            plans.handle = Some(Handle(handle));
        }
        if plans.known.len() >= MOST_PLANS {
            plans.known.clear();
        }
        let plan = Plan::new(handle, &problem, gemm)?.map(|plan| Arc::new(Mutex::new(plan)));
        plans.known.insert(problem, plan.clone());
        Ok(plan)
    }
}

impl Problem {
    fn of(gemm: &Gemm, tf32: bool) -> Option<Self> {
        let matrices = [&gemm.a, &gemm.b, &gemm.c];
        let dtype = gemm.c.array.dtype;
        super::ints(matrices.map(|x| x.form.ld)).filter(|_| dtype.is_inexact())?;
        let alignment =
            |address: Address, stride: usize| 1 << (address | (stride * dtype.size()) as u64 | 16).trailing_zeros();
        Some(Self {
            dtype,
            tf32,
            sizes: super::ints([gemm.m, gemm.n, gemm.k, gemm.count])?,
            forms: matrices.map(|x| x.form),
            alignments: matrices.map(|x| alignment(x.array.address(), x.form.stride)),
            has_bias: gemm.bias.is_some(),
        })
    }
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, problem: &Problem, gemm: &Gemm) -> Result<Option<Self>> {
        let (data, compute, scale) = match problem.dtype {
            DType::F16 => (CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            DType::BF16 => (CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            DType::F32 if problem.tf32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F),
            DType::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            DType::F64 => (CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F),
            DType::Complex64 => (CUDA_C_32F, CUBLAS_COMPUTE_32F, CUDA_C_32F),
            _ => (CUDA_C_64F, CUBLAS_COMPUTE_64F, CUDA_C_64F),
        };
        let mut plan = Self {
            handle: Handle(handle),
            operation: Handle(ptr::null_mut()),
            layouts: std::array::from_fn(|_| Handle(ptr::null_mut())),
            algorithm: sys::cublasLtMatmulAlgo_t { data: [0; 8] },
            workspace: 0,
        };
        let [m, n, k, count] = problem.sizes;
        // SAFETY: each descriptor is used after it is made, and each attribute gets a value of its own type.
        unsafe {
            check(call!(CUBLAS, cublasLtMatmulDescCreate(&mut plan.operation.0, compute, scale)))?;
            let described = plan.operation.0;
            set!(cublasLtMatmulDescSetAttribute(described, CUBLASLT_MATMUL_DESC_TRANSA, operation(&gemm.a) as i32))?;
            set!(cublasLtMatmulDescSetAttribute(described, CUBLASLT_MATMUL_DESC_TRANSB, operation(&gemm.b) as i32))?;
            if let Some(bias) = &gemm.bias {
                let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
                set!(cublasLtMatmulDescSetAttribute(described, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue))?;
                set!(cublasLtMatmulDescSetAttribute(described, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.address()))?;
            }
            for ((layout, form), sides) in plan.layouts.iter_mut().zip(problem.forms).zip([[m, k], [k, n], [m, n]]) {
                let [rows, columns] =
                    if form.transposed { [sides[1], sides[0]] } else { sides }.map(|side| side as u64);
                check(call!(CUBLAS, cublasLtMatrixLayoutCreate(&mut layout.0, data, rows, columns, form.ld as i64)))?;
                if count > 1 {
                    let between = CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
                    set!(cublasLtMatrixLayoutSetAttribute(layout.0, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count))?;
                    set!(cublasLtMatrixLayoutSetAttribute(layout.0, between, form.stride as i64))?;
                }
            }
            let mut preference = ptr::null_mut();
            check(call!(CUBLAS, cublasLtMatmulPreferenceCreate(&mut preference)))?;
            let is_found = plan.choose_algorithm(preference, problem.alignments);
            call!(CUBLAS, cublasLtMatmulPreferenceDestroy(preference));
            Ok(is_found?.then_some(plan))
        }
    }

    /// # Safety
    ///
    /// `preference` must be live.
    unsafe fn choose_algorithm(
        &mut self,
        preference: sys::cublasLtMatmulPreference_t,
        [a, b, c]: [u32; 3],
    ) -> Result<bool> {
        // The other ways to split a sum add in half precision, or in an order that varies.
        let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        let wishes = [
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c),
        ];
        let [a, b, c] = self.layouts.each_ref().map(|layout| layout.0);
        let mut best = MaybeUninit::<sys::cublasLtMatmulHeuristicResult_t>::uninit();
        let mut count = 0;
        // SAFETY: the descriptors are live, each attribute gets a value of its own type, and `best` is read only if it
        // has been written.
        unsafe {
            for (name, value) in wishes {
                set!(cublasLtMatmulPreferenceSetAttribute(preference, name, value))?;
            }
            let workspace = CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(cublasLtMatmulPreferenceSetAttribute(preference, workspace, MOST_WORKSPACE as u64))?;
            let handle = self.handle.0;
            let operation = self.operation.0;
            let room = best.as_mut_ptr();
            let status = call!(
                CUBLAS,
                cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, c, preference, 1, room, &mut count)
            );
            if check(status).is_err() || count == 0 {
                return Ok(false);
            }
            let best = best.assume_init();
            (self.algorithm, self.workspace) = (best.algo, best.workspaceSize);
        }
        Ok(true)
    }

    fn run(&self, addresses: [Address; 5], [alpha, beta]: &[Factor; 2], stream: sys::cudaStream_t) -> Result<()> {
        let [a, b, c, bias, workspace] = addresses;
        let [of_a, of_b, of_c] = self.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: each layout describes its array, the factors have the scale's type, and the workspace has the size
        // that was asked for.
        #[rustfmt::skip]
        let outcome = unsafe {
            if bias != 0 {
                set!(cublasLtMatmulDescSetAttribute(self.operation.0, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias))?;
            }
            call!(CUBLAS, cublasLtMatmul(
                self.handle.0, self.operation.0, alpha.pointer(), a as _, of_a, b as _, of_b, beta.pointer(),
                c as _, of_c, c as _, of_c, &self.algorithm, workspace as _, self.workspace, stream,
            ))
        };
        check(outcome)
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: each descriptor that was made is live, and is not used again. A queued product needs none of them.
        unsafe {
            for layout in self.layouts.iter().filter(|layout| !layout.0.is_null()) {
                call!(CUBLAS, cublasLtMatrixLayoutDestroy(layout.0));
            }
            if !self.operation.0.is_null() {
                call!(CUBLAS, cublasLtMatmulDescDestroy(self.operation.0));
            }
        }
    }
}

fn check(status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuBLASLt reports {failure:?}"))),
    }
}
