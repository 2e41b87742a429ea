//! The list of kernels, read from their sources so that it cannot be out of date.
//!
//! A line of a `.cu` file that starts `MACRO(name, types` declares the kernel template `kernel_name<W>`, where `W` is
//! the type that arithmetic is done in. In a kernel's general variant, storage types are told apart at run time, so
//! four instances at most serve all fourteen dtypes.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use tapegrad_core::{DType, Error, Result};
use xxhash_rust::xxh3::xxh3_128;

/// A file of the `cu` folder.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The file's name.
    pub name: &'static str,
    /// Its contents.
    pub text: &'static str,
}

macro_rules! sources {
    ($($name:literal),*) => { &[$(Source { name: $name, text: include_str!(concat!("../cu/", $name)) }),*] };
}

/// The files that sources may include.
pub const HEADERS: &[Source] = sources![
    "attention.cuh",
    "chain.cuh",
    "complex.cuh",
    "map.cuh",
    "random.cuh",
    "reduce.cuh",
    "tile.cuh",
    "types.cuh",
    "variant.cuh",
    "work.cuh"
];

/// The files that declare kernels.
pub const SOURCES: &[Source] = sources![
    "adam.cu",
    "attention.cu",
    "attention_operands.cu",
    "conv.cu",
    "copy.cu",
    "creation.cu",
    "elementwise.cu",
    "fft.cu",
    "gather.cu",
    "linalg.cu",
    "rnn.cu",
    "matmul.cu",
    "norm.cu",
    "pool.cu",
    "quantized.cu",
    "random.cu",
    "reduce.cu",
    "resample.cu",
    "scan.cu",
    "softmax.cu",
    "sort.cu",
    "sparse.cu",
    "special.cu",
    "triangular.cu",
    "unfold.cu"
];

/// The files whose element-wise functions a generated kernel may call.
const OP_TABLES: &[Source] = sources!["elementwise.cu", "special.cu"];

/// The kernels that have been written at run time, by their names. Like their compiled code, they are never freed.
static GENERATED: Mutex<BTreeMap<&'static str, Source>> = Mutex::new(BTreeMap::new());

/// Adds a kernel to the list, and returns its name. `definition` is its declaration from after the name on.
pub(crate) fn generated(definition: &str) -> &'static str {
    let name = format!("chain_{:032x}", xxh3_128(definition.as_bytes()));
    let mut known = GENERATED.lock();
    if let Some((&name, _)) = known.get_key_value(name.as_str()) {
        return name;
    }
    let includes: String = OP_TABLES.iter().map(|table| format!("#include \"{}\"\n", table.name)).collect();
    let text = format!("#include \"chain.cuh\"\n{includes}\nKERNEL({name}, {definition}").leak();
    let name = &*name.leak();
    known.insert(name, Source { name: "chain.cu", text });
    name
}

/// The sources of the kernels that this process has written so far.
pub fn generated_sources() -> Vec<Source> {
    GENERATED.lock().values().copied().collect()
}

/// One instance of a kernel template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The template's name.
    pub name: &'static str,
    /// The C++ name of the type that it computes in.
    pub wide: &'static str,
}

impl Kernel {
    /// The instance that computes on values of `dtype`.
    pub fn new(name: &'static str, dtype: DType) -> Self {
        let wide = match wide(dtype) {
            DType::I64 => "i64",
            DType::F32 => "f32",
            DType::F64 => "f64",
            _ => "c128",
        };
        Self { name, wide }
    }

    /// The file that declares this instance.
    pub fn source(self) -> Result<Source> {
        let found = SOURCES.iter().find(|source| source.kernels().any(|kernel| kernel == self));
        let found = found.copied().or_else(|| GENERATED.lock().get(self.name).copied());
        found.ok_or_else(|| Error::Device(format!("there is no CUDA kernel {self}")))
    }
}

/// The C++ expression for the instance.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel_{}<{}>", self.name, self.wide)
    }
}

impl Source {
    /// The files that this one may include.
    pub(crate) fn includes(self) -> impl Iterator<Item = Source> {
        HEADERS
            .iter()
            .chain(OP_TABLES.iter().filter(move |table| self.text.contains(&format!("#include \"{}\"", table.name))))
            .copied()
    }

    /// Every instance that the file declares.
    pub fn kernels(self) -> impl Iterator<Item = Kernel> {
        let declarations = self.text.lines().filter_map(|line| {
            let (head, rest) = line.split_once('(')?;
            let mut words = rest.split([',', ')']).map(str::trim);
            let is_macro = !head.is_empty() && head.bytes().all(|letter| letter.is_ascii_uppercase());
            is_macro.then_some((words.next()?, words.next()?))
        });
        declarations.flat_map(|(name, types)| {
            let wides: &[&str] = match types {
                "integer" => &["i64"],
                "single" => &["f32"],
                "floating" => &["f32", "f64"],
                "complex" => &["c128"],
                "real" => &["i64", "f32", "f64"],
                "inexact" => &["f32", "f64", "c128"],
                "any" => &["i64", "f32", "f64", "c128"],
                _ => panic!("kernel {name} names an unknown set of types: {types}"),
            };
            wides.iter().map(move |&wide| Kernel { name, wide })
        })
    }
}

/// The type that arithmetic on `dtype` is done in, as on the CPU.
pub(crate) fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F64,
        _ if dtype.is_floating_point() => DType::F32,
        _ if dtype.is_complex() => DType::Complex128,
        _ => DType::I64,
    }
}
