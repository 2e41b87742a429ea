//! cuBLASLt's matrix product. Like the real one, it adds no bias to complex numbers.

use std::collections::HashMap;
use std::ffi::c_void;
use std::slice;

use cudarc::cublaslt::sys::cublasComputeType_t::{self, *};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::{self, *};
use cudarc::cublaslt::sys::{self, cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS};
use num_complex::Complex64;
use tapegrad_core::DType;

use crate::driver::memory::{self, Address, POISON};
use crate::driver::stream::Stream;
use crate::values::{Strided, nth, to_tf32};
use crate::{SUCCESS, Status, answer, leak, trace};

/// What every algorithm asks for, so that its workspace is checked.
const WORKSPACE: usize = 64;

/// A descriptor of any kind: what it was made with, and its attributes.
struct Described<T> {
    own: T,
    attributes: HashMap<u32, u64>,
}

impl<T> Described<T> {
    fn create(to: &mut *mut Self, own: T) -> Status {
        leak(to, Self { own, attributes: HashMap::new() })
    }

    /// An attribute has 64 bits if it `is_long`, and otherwise 32.
    unsafe fn set(&mut self, name: u32, is_long: bool, value: *const u8, len: usize) -> Status {
        assert_eq!(len, if is_long { 8 } else { 4 }, "attribute {name} has another size");
        let mut bytes = [0; 8];
        bytes[..len].copy_from_slice(slice::from_raw_parts(value, len));
        self.attributes.insert(name, u64::from_le_bytes(bytes));
        SUCCESS
    }

    fn get(&self, name: u32) -> Option<u64> {
        self.attributes.get(&name).copied()
    }
}

/// With the compute type, and that of the factors.
type Operation = Described<(cublasComputeType_t, DType)>;
type Matrices = Described<Strided>;
type Preference = Described<()>;

fn dtype_of(data: cudaDataType_t) -> DType {
    match data {
        CUDA_R_16F => DType::F16,
        CUDA_R_16BF => DType::BF16,
        CUDA_R_32F => DType::F32,
        CUDA_R_64F => DType::F64,
        CUDA_C_32F => DType::Complex64,
        CUDA_C_64F => DType::Complex128,
        _ => panic!("there is no product of {data:?}"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtCreate(to: &mut *mut u8) -> Status {
    leak(to, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulDescCreate(
    to: &mut *mut Operation,
    compute: cublasComputeType_t,
    scale: cudaDataType_t,
) -> Status {
    Operation::create(to, (compute, dtype_of(scale)))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatrixLayoutCreate(
    to: &mut *mut Matrices,
    data: cudaDataType_t,
    rows: usize,
    columns: usize,
    ld: usize,
) -> Status {
    Matrices::create(to, Strided::matrix(0, dtype_of(data), [rows, columns], ld))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulPreferenceCreate(to: &mut *mut Preference) -> Status {
    Preference::create(to, ())
}

macro_rules! attributes {
    ($($type:ty: $set:ident, $destroy:ident, $long:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $set(described: &mut $type, name: u32, value: *const u8, len: usize) -> Status {
            described.set(name, name == $long as u32, value, len)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $destroy(_described: Box<$type>) -> Status {
            SUCCESS
        }
    )*};
}

attributes! {
    Operation: cublasLtMatmulDescSetAttribute, cublasLtMatmulDescDestroy, CUBLASLT_MATMUL_DESC_BIAS_POINTER;
    Matrices: cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutDestroy,
        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
    Preference: cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceDestroy,
        CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
}

fn bias_of(operation: &Operation) -> Option<Address> {
    let has_bias = operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE as u32) == Some(CUBLASLT_EPILOGUE_BIAS as u64);
    has_bias.then(|| operation.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER as u32).expect("a bias has an address"))
}

/// The algorithm holds the alignments that it has been promised.
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: &u8, operation: &Operation, a: &Matrices, _b: &Matrices, _c: &Matrices, _d: &Matrices,
    preference: &Preference, _wanted: i32, best: *mut sys::cublasLtMatmulHeuristicResult_t, count: &mut i32,
) -> Status {
    if bias_of(operation).is_some() && a.own.dtype.is_complex() {
        return sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED as Status;
    }
    let alignments = [
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    ];
    best.write_bytes(0, 1);
    (&mut (*best).algo.data)[..4].copy_from_slice(&alignments.map(|name| preference.get(name as u32).unwrap_or(256)));
    (*best).workspaceSize = WORKSPACE;
    answer(count, 1)
}

impl Matrices {
    /// Each matrix of the stack at an address, transposed if the operation's attribute `name` says so.
    fn stack(&self, first: Address, alignment: u64, operation: &Operation, name: Option<u32>) -> Vec<Strided> {
        let count = self.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as u32).unwrap_or(1) as usize;
        let stride = self.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as u32).unwrap_or(0) as usize;
        let is_transposed = name.and_then(|name| operation.get(name)) == Some(1);
        let matrix = |index| {
            let address = nth(first, self.own.dtype, stride, index);
            assert!(address.is_multiple_of(alignment), "a matrix is less aligned than was promised");
            Strided { address, layout: self.own.layout.transpose(0, is_transposed.into()), ..self.own }
        };
        (0..count).map(matrix).collect()
    }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasLtMatmul(
    _handle: &u8, operation: &Operation, alpha: *const c_void, a: Address, of_a: &Matrices, b: Address, of_b: &Matrices,
    beta: *const c_void, c: Address, of_c: &Matrices, d: Address, of_d: &Matrices,
    algorithm: &sys::cublasLtMatmulAlgo_t, workspace: Address, workspace_len: usize, stream: &Stream,
) -> Status {
    let (compute, scale) = operation.own;
    let dtype = of_a.own.dtype;
    assert_eq!(scale, dtype.promote(DType::F32), "the factors have another type");
    assert_eq!(compute == CUBLAS_COMPUTE_64F, dtype.to_real() == DType::F64, "the arithmetic has another type");
    let factor = |at: *const c_void| match compute {
        CUBLAS_COMPUTE_64F => *at.cast(),
        _ => f64::from(*at.cast::<f32>()),
    };
    assert!(factor(alpha) == 1.0 && c == d && std::ptr::eq(of_c, of_d) && workspace_len >= WORKSPACE);
    let product = Product {
        a: of_a.stack(a, algorithm.data[0], operation, Some(CUBLASLT_MATMUL_DESC_TRANSA as u32)),
        b: of_b.stack(b, algorithm.data[1], operation, Some(CUBLASLT_MATMUL_DESC_TRANSB as u32)),
        c: of_c.stack(c, algorithm.data[2].max(algorithm.data[3]), operation, None),
        bias: bias_of(operation).map(|bias| Strided::vector(bias, dtype, of_c.own.layout.shape[0])),
        beta: factor(beta),
        tf32: compute == CUBLAS_COMPUTE_32F_FAST_TF32,
    };
    stream.later(move || {
        memory::bytes(workspace, workspace_len).fill(POISON);
        if trace::is_on() { product.trace() } else { (0..product.c.len()).for_each(|index| product.run(index)) }
    })
}

struct Product {
    a: Vec<Strided>,
    b: Vec<Strided>,
    c: Vec<Strided>,
    bias: Option<Strided>,
    beta: f64,
    tf32: bool,
}

impl Product {
    fn sizes(&self) -> [usize; 3] {
        let [&[m, k], b, c] = [&self.a, &self.b, &self.c].map(|x| x[0].layout.shape.first_chunk().expect("a matrix"));
        assert!(b[0] == k && *c == [m, b[1]] && self.a.len() == self.c.len() && self.b.len() == self.c.len());
        [m, b[1], k]
    }

    fn run(&self, index: usize) {
        let [_, n, k] = self.sizes();
        let read = |x: &Strided| -> Vec<Complex64> {
            x.numbers().into_iter().map(|value| if self.tf32 { to_tf32(value.re).into() } else { value }).collect()
        };
        let a = read(&self.a[index]);
        let b = read(&self.b[index]);
        let bias = self.bias.as_ref().map(Strided::numbers);
        // An infinite real number times a complex zero would be NaN.
        let times =
            |x: Complex64, y: Complex64| if self.c[0].dtype.is_complex() { x * y } else { (x.re * y.re).into() };
        let mut c = self.c[index].numbers();
        for (at, value) in c.iter_mut().enumerate() {
            let row = at / n;
            let column = at % n;
            let old = if self.beta == 0.0 { 0.0.into() } else { self.beta * *value };
            let sum: Complex64 = (0..k).map(|step| times(a[row * k + step], b[step * n + column])).sum();
            *value = old + sum + bias.as_ref().map_or(0.0.into(), |bias| bias[row]);
        }
        self.c[index].set_numbers(&c);
    }

    fn trace(&self) {
        let [m, n, k] = self.sizes();
        let count = self.c.len();
        let dtype = self.c[0].dtype;
        let dtype_name = if self.tf32 { "tf32".into() } else { dtype.to_string() };
        let bytes = count * (m * k + k * n + m * n) * dtype.size();
        trace::write("product", &[("dtype", &dtype_name), ("operations", &(2 * count * m * n * k)), ("bytes", &bytes)]);
    }
}
