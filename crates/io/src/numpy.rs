//! NumPy's `.npy`, a header in Python's syntax before one array, and `.npz`, a zip archive of those.

use std::io::{Read, Write};
use std::path::Path;

use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::{DType, Result, Tensor, Tree, bail};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::archive::{Archive, zip_error};
use crate::encoding::{ByteOrder, Encoding};
use crate::entry::{Entries, Entry, Unsupported};
use crate::fault::{damaged, in_part, require};
use crate::input::Input;
use crate::limits::Budget;
use crate::save::write_elements;
use crate::{LoadOptions, about_file, atomic};

pub(crate) const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// All that version 1 can hold. Later versions have more only for records.
const MOST_HEADER_BYTES: u64 = u16::MAX as u64;
const DTYPES: [(DType, &str); 13] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::Complex64, "c8"),
    (DType::Complex128, "c16"),
];

/// Reads a `.npy` file, in either byte order and either memory order. [`load`](crate::load) reads `.npz`.
#[track_caller]
pub fn load_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    about_file("load_npy", path, || read_npy(&mut Input::open(path)?)?.map_err(|Unsupported(reason)| damaged(reason)))
}

/// Writes a `.npy` file, atomically. NumPy has no bf16, so that is an error.
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    about_file("save_npy", path.as_ref(), || atomic::replace(path.as_ref(), |out| write_npy(out, tensor)))
}

/// Writes an uncompressed `.npz` file, atomically, with dotted paths for names.
#[track_caller]
pub fn save_npz(path: impl AsRef<Path>, tree: &Tree) -> Result<()> {
    about_file("save_npz", path.as_ref(), || write_npz(path.as_ref(), tree))
}

fn write_npz(path: &Path, tree: &Tree) -> Result<()> {
    atomic::replace(path, |out| {
        let mut zip = ZipWriter::new(out);
        for (name, tensor) in tree.iter() {
            let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
            zip.start_file(format!("{name}.npy"), options).map_err(zip_error)?;
            write_npy(&mut zip, tensor).map_err(|error| in_part(name, error))?;
        }
        zip.finish().map(drop).map_err(zip_error)
    })
}

pub(crate) fn read_npz(mut archive: Archive, options: &LoadOptions, budget: &mut Budget) -> Result<Entries> {
    if let Some(first) = archive.names().next() {
        let has_array = archive.names().any(|member| member.ends_with(".npy"));
        require!(has_array, "it is a zip archive, but neither PyTorch's nor NumPy's: it holds {first:?}");
    }
    let name_of = |member: &str| member.strip_suffix(".npy").unwrap_or(member).to_owned();
    let members: Vec<String> =
        archive.names().filter(|member| options.wants(&name_of(member))).map(Into::into).collect();
    // A bomb is refused by its declared sizes, before any of it is unpacked.
    for member in &members {
        budget.spend(archive.size(member).unwrap_or(0)).map_err(|error| in_part(member, error))?;
    }
    let read_member = |member: String| {
        if !member.ends_with(".npy") {
            return Ok((member, Err(Unsupported("it is not an array".into()))));
        }
        let entry = archive.read(&member, |input| match read_npy(input)? {
            Ok(tensor) => input.finish().map(|()| Ok(tensor)),
            unsupported => Ok(unsupported),
        });
        Ok((name_of(&member), entry?))
    };
    members.into_iter().map(read_member).collect()
}

pub(crate) fn read_npy(input: &mut Input<impl Read>) -> Result<Entry> {
    require!(input.value::<[u8; 6]>()? == *MAGIC, "it is not a .npy file");
    let len = match input.value::<[u8; 2]>()? {
        [1, _] => input.value::<u16>()?.into(),
        [2 | 3, _] => input.value::<u32>()?.into(),
        [major, minor] => bail!(Format, "", "it has the unknown version {major}.{minor}"),
    };
    require!(len <= MOST_HEADER_BYTES, "its header has {len} bytes, and the limit is {MOST_HEADER_BYTES}");
    let header = String::from_utf8_lossy(&input.bytes(len)?).replace('"', "'").replace(char::is_whitespace, "");
    if header.contains("'descr':[") {
        return Ok(Err(Unsupported("it is an array of records".into())));
    }
    let Some((code, fortran_order, shape)) = parse_header(&header) else {
        bail!(Format, "", "its header is damaged: {header:.200}");
    };
    let Some((encoding, byte_order)) = parse_dtype(code) else { return Ok(Err(Unsupported::dtype(code))) };
    Ok(encoding.read(input, &shape, byte_order)?.map(|mut array| {
        if fortran_order {
            array.layout = Layout::ordered(&shape, &(0..shape.len()).rev().collect::<Vec<_>>());
        }
        array.into()
    }))
}

/// Reads a code such as `<f4`, if it stands for numbers that we can hold.
pub(crate) fn parse_dtype(code: &str) -> Option<(Encoding, ByteOrder)> {
    let encoding = match code.trim_start_matches(['<', '>', '|', '=']) {
        "u8" => Encoding::U64,
        kind => Encoding::Plain(DTYPES.iter().find(|pair| pair.1 == kind)?.0),
    };
    Some((encoding, if code.starts_with('>') { ByteOrder::Big } else { ByteOrder::Little }))
}

/// Takes apart `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`.
fn parse_header(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let field = |start: &str, end: &[char]| Some(header.split_once(start)?.1.split_once(end)?.0);
    let fortran_order = field("'fortran_order':", &[',', '}'])?.to_lowercase().parse().ok()?;
    // Python 2 wrote long integers as `3L`.
    let sizes = field("'shape':(", &[')'])?.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok());
    Some((field("'descr':'", &['\''])?, fortran_order, sizes.collect::<Option<_>>()?))
}

fn write_npy(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let Some((_, code)) = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()) else {
        bail!(DType, "", "NumPy has no {}; convert the tensor with `to` first", tensor.dtype());
    };
    let sizes: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The data starts at a multiple of 64 bytes, after ten of preamble and a final newline.
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    out.write_all(&[&MAGIC[..], &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(out, "{header:width$}")?;
    write_elements(out, tensor)
}
