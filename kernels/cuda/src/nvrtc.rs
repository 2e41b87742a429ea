//! Compiles kernels to machine code with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys;
use tapegrad_core::{Error, Result};

use crate::cache::Cache;
use crate::catalog::{Kernel, Source};
use crate::library::{Library, call, version};
use crate::replacements;

pub(crate) static NVRTC: Library = Library {
    title: "NVRTC",
    stems: &["nvrtc"],
    parts: &["nvrtc-builtins"],
    dependencies: &[],
    symbols: "nvrtcVersion nvrtcCreateProgram nvrtcDestroyProgram nvrtcAddNameExpression nvrtcCompileProgram \
        nvrtcGetProgramLogSize nvrtcGetProgramLog nvrtcGetLoweredName nvrtcGetCUBINSize nvrtcGetCUBIN",
    version: version::of_nvrtc,
    remedy: "install CUDA 12 or 13, or the Python package nvidia-cuda-nvrtc",
    outcome: OnceLock::new(),
};

/// Machine code for one architecture.
pub struct Compiled {
    /// The symbol of each kernel that was asked for.
    pub symbols: Vec<CString>,
    /// A CUBIN. PTX from a newer compiler might not load on an older driver.
    pub image: Vec<u8>,
    /// The compiler's warnings.
    pub log: String,
}

/// The major and minor version of NVRTC.
pub fn version() -> Result<(i32, i32)> {
    NVRTC.open()?;
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: the library is open, and both pointers are to integers.
    check(unsafe { call!(NVRTC, nvrtcVersion(&mut major, &mut minor)) })?;
    Ok((major, minor))
}

/// The symbol and the machine code of one kernel, from the cache if they are there.
pub fn cached(cache: &Cache, kernel: Kernel, architecture: u32) -> Result<(CString, Vec<u8>)> {
    let source = replacements::current(kernel.source()?)?;
    let headers: String = headers(source)?.iter().map(|header| header.text).collect();
    let key = format!("{:?} {:?} {kernel} {headers} {}", version()?, options(architecture), source.text);
    let entry = cache.get_or_make(&key, || {
        let compiled = compile(source, &[kernel], architecture)?;
        Ok([compiled.symbols[0].as_bytes_with_nul(), &compiled.image].concat())
    })?;
    let symbol = CStr::from_bytes_until_nul(&entry).map_err(|cause| Error::Device(cause.to_string()))?;
    Ok((symbol.to_owned(), entry[symbol.count_bytes() + 1..].to_vec()))
}

fn headers(source: Source) -> Result<Vec<Source>> {
    source.includes().map(replacements::current).collect()
}

fn options(architecture: u32) -> [String; 3] {
    // Without `-default-device`, NVRTC 12.8 to 13.1 take a generic lambda for host code, and refuse it.
    ["--std=c++17".into(), "-default-device".into(), format!("--gpu-architecture=sm_{architecture}")]
}

/// Compiles some of a file's kernels. The architecture is the compute capability without its point: 90 for 9.0.
pub fn compile(source: Source, kernels: &[Kernel], architecture: u32) -> Result<Compiled> {
    NVRTC.open()?;
    let program = Program::new(source)?;
    let expressions = Strings::new(kernels.iter().map(Kernel::to_string));
    let options = Strings::new(options(architecture));
    // SAFETY: the program is live, the strings outlive the calls, and each buffer has the size that NVRTC asked for.
    unsafe {
        for &expression in &expressions.pointers {
            check(call!(NVRTC, nvrtcAddNameExpression(program.0, expression)))?;
        }
        let outcome = call!(NVRTC, nvrtcCompileProgram(program.0, options.pointers.len() as i32, options.as_ptr()));
        let log = read(
            |len| call!(NVRTC, nvrtcGetProgramLogSize(program.0, len)),
            |to| call!(NVRTC, nvrtcGetProgramLog(program.0, to)),
        )?;
        let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned();
        check(outcome).map_err(|cause| {
            Error::Device(format!("cannot compile {} for sm_{architecture}: {cause}\n{log}", source.name))
        })?;
        let symbols = expressions.pointers.iter().map(|&expression| {
            let mut symbol = ptr::null();
            check(call!(NVRTC, nvrtcGetLoweredName(program.0, expression, &mut symbol)))?;
            Ok(CStr::from_ptr(symbol).to_owned())
        });
        let image = read(
            |len| call!(NVRTC, nvrtcGetCUBINSize(program.0, len)),
            |to| call!(NVRTC, nvrtcGetCUBIN(program.0, to)),
        )?;
        Ok(Compiled { symbols: symbols.collect::<Result<_>>()?, image, log })
    }
}

/// The bytes that `fill` writes into as much room as `measure` asks for.
fn read(
    measure: impl FnOnce(&mut usize) -> sys::nvrtcResult,
    fill: impl FnOnce(*mut c_char) -> sys::nvrtcResult,
) -> Result<Vec<u8>> {
    let mut len = 0;
    check(measure(&mut len))?;
    let mut bytes = vec![0u8; len];
    check(fill(bytes.as_mut_ptr().cast()))?;
    Ok(bytes)
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(source: Source) -> Result<Self> {
        let main = Strings::new([source.text, source.name]);
        let headers = headers(source)?;
        let texts = Strings::new(headers.iter().map(|header| header.text));
        let names = Strings::new(headers.iter().map(|header| header.name));
        let mut program = ptr::null_mut();
        let count = headers.len() as i32;
        let text = main.pointers[0];
        let name = main.pointers[1];
        // SAFETY: the library is open, and both lists hold `count` strings, which it copies.
        check(unsafe {
            call!(NVRTC, nvrtcCreateProgram(&mut program, text, name, count, texts.as_ptr(), names.as_ptr()))
        })?;
        Ok(Self(program))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { call!(NVRTC, nvrtcDestroyProgram(&mut self.0)) };
    }
}

/// An array of C strings.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(texts: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let owned: Vec<_> = texts.into_iter().map(|text| CString::new(text).expect("sources hold no NUL")).collect();
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

fn check(status: sys::nvrtcResult) -> Result<()> {
    match status {
        sys::nvrtcResult::NVRTC_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("{failure:?}"))),
    }
}
