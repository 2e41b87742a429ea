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
use crate::variant::Variant;

pub(crate) static NVRTC: Library = Library {
    title: "NVRTC",
    stems: &["nvrtc"],
    parts: &["nvrtc-builtins"],
    dependencies: &[],
    symbols: "nvrtcVersion nvrtcCreateProgram nvrtcDestroyProgram nvrtcAddNameExpression nvrtcCompileProgram \
        nvrtcGetProgramLogSize nvrtcGetProgramLog nvrtcGetLoweredName nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize \
        nvrtcGetPTX nvrtcGetNumSupportedArchs nvrtcGetSupportedArchs",
    version: version::of_nvrtc,
    remedy: "install CUDA 12 or 13, or the Python package nvidia-cuda-nvrtc",
    outcome: OnceLock::new(),
};

/// The newest architecture that every NVRTC from 12.0 on knows. The driver can translate its PTX for any later GPU.
const PORTABLE_ARCHITECTURE: u32 = 90;

/// Code for one architecture.
pub struct Compiled {
    /// The symbol of each kernel that was asked for.
    pub symbols: Vec<CString>,
    /// A CUBIN, as PTX from a newer compiler might not load on an older driver. It is PTX only for a GPU that is newer
    /// than the compiler.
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
pub fn cached(
    cache: &Cache,
    kernel: Kernel,
    variant: Option<&Variant>,
    architecture: u32,
) -> Result<(CString, Vec<u8>)> {
    let source = replacements::current(kernel.source()?)?;
    let headers: String = headers(source)?.iter().map(|header| header.text).collect();
    let definitions = variant.map(Variant::definitions).unwrap_or_default();
    let options = options(architecture)?;
    let key = format!("{:?} {options:?} {kernel} {headers} {definitions} {}", version()?, source.text);
    let entry = cache.get_or_make(&key, || {
        let compiled = compile_after(&definitions, source, &[kernel], architecture)?;
        Ok([compiled.symbols[0].as_bytes_with_nul(), &compiled.image].concat())
    })?;
    let symbol = CStr::from_bytes_until_nul(&entry).map_err(|cause| Error::Device(cause.to_string()))?;
    Ok((symbol.to_owned(), entry[symbol.count_bytes() + 1..].to_vec()))
}

fn headers(source: Source) -> Result<Vec<Source>> {
    source.includes().map(replacements::current).collect()
}

/// Whether a GPU is newer than any that NVRTC makes machine code for.
fn needs_ptx(architecture: u32) -> Result<bool> {
    NVRTC.open()?;
    let mut count = 0;
    // SAFETY: the library is open, and writes one integer.
    check(unsafe { call!(NVRTC, nvrtcGetNumSupportedArchs(&mut count)) })?;
    let mut known = vec![0; count as usize];
    // SAFETY: the list has the length that NVRTC asked for.
    check(unsafe { call!(NVRTC, nvrtcGetSupportedArchs(known.as_mut_ptr())) })?;
    Ok(architecture > PORTABLE_ARCHITECTURE && !known.contains(&(architecture as i32)))
}

fn options(architecture: u32) -> Result<[String; 3]> {
    let target = match needs_ptx(architecture)? {
        true => format!("compute_{PORTABLE_ARCHITECTURE}"),
        false => format!("sm_{architecture}"),
    };
    // Without `-default-device`, NVRTC 12.8 to 13.1 take a generic lambda for host code, and refuse it.
    Ok(["--std=c++17".into(), "-default-device".into(), format!("--gpu-architecture={target}")])
}

/// Compiles the general variants of some of a file's kernels. The architecture is the compute capability without its
/// point: 90 for 9.0.
pub fn compile(source: Source, kernels: &[Kernel], architecture: u32) -> Result<Compiled> {
    compile_after("", source, kernels, architecture)
}

fn compile_after(definitions: &str, source: Source, kernels: &[Kernel], architecture: u32) -> Result<Compiled> {
    let options = Strings::new(options(architecture)?);
    let program = Program::new(definitions, source)?;
    let expressions = Strings::new(kernels.iter().map(Kernel::to_string));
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
        let image = match needs_ptx(architecture)? {
            true => {
                read(|len| call!(NVRTC, nvrtcGetPTXSize(program.0, len)), |to| call!(NVRTC, nvrtcGetPTX(program.0, to)))
            }
            false => read(
                |len| call!(NVRTC, nvrtcGetCUBINSize(program.0, len)),
                |to| call!(NVRTC, nvrtcGetCUBIN(program.0, to)),
            ),
        }?;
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
    fn new(definitions: &str, source: Source) -> Result<Self> {
        let main = Strings::new([&[definitions, source.text].concat(), source.name]);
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
