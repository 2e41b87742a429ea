//! NumPy arrays in a pickle, which hold their own bytes.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use tapegrad_tensor::Result;
use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::kernels::Array;

use super::pickle::{Call, Pickle, Value};
use super::rebuild::sizes;
use super::view::{Place, Storage, View, read_storage};
use crate::encoding::{ByteOrder, Encoding};
use crate::entry::Entry;
use crate::fault::damaged;
use crate::input::Input;
use crate::numpy::parse_dtype;

/// An array's bytes. Two are equal if they are the same text of the pickle.
#[derive(Clone, Copy, Eq)]
pub(super) struct Inline<'a> {
    text: &'a [u8],
    /// Whether the text is UTF-8 with one character for each byte.
    is_latin1: bool,
    order: ByteOrder,
}

impl Inline<'_> {
    pub(super) fn most_bytes(self) -> u64 {
        self.text.len() as u64
    }

    pub(super) fn read(self, encoding: Encoding) -> Result<Entry<Array>> {
        let bytes = if self.is_latin1 {
            let decode = |text: &str| text.chars().map(|character| u8::try_from(character).ok()).collect();
            let bytes: Option<Vec<u8>> = str::from_utf8(self.text).ok().and_then(decode);
            Cow::Owned(bytes.ok_or_else(|| damaged("its bytes are damaged"))?)
        } else {
            Cow::Borrowed(self.text)
        };
        let size = bytes.len() as u64;
        read_storage(&mut Input::new(&bytes[..], size), size, encoding, self.order)
    }

    fn identity(&self) -> (*const [u8], bool, ByteOrder) {
        (self.text, self.is_latin1, self.order)
    }
}

impl PartialEq for Inline<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Hash for Inline<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// The array of numbers that a call makes. An array of strings, records or objects is not one.
pub(super) fn describe<'a>(pickle: &'a Pickle, call: &Call) -> Option<View<'a>> {
    let (module, function) = pickle.global(call.callee)?;
    if !module.starts_with("numpy.") {
        return None;
    }
    let (data, dtype, shape, order) = match (function, pickle.arguments(call), pickle.list(call.state)) {
        ("_reconstruct", _, Some(&[_, shape, dtype, is_fortran, data])) => {
            (data, dtype, shape, if is_fortran == Value::Int(0) { Order::C } else { Order::Fortran })
        }
        // These two are protocol 5's.
        ("_frombuffer", &[data, dtype, shape, order] | &[data, dtype, shape, order, Value::None], _) => {
            (data, dtype, shape, if pickle.name(order)? == "F" { Order::Fortran } else { Order::C })
        }
        ("_frombuffer", &[data, dtype, shape, _, axes], _) => (data, dtype, shape, Order::Permuted(axes)),
        _ => return None,
    };
    let (encoding, byte_order) = describe_dtype(pickle, dtype)?;
    let latin1 = pickle.latin1(data);
    // Protocols 1 and 2 write empty bytes as yet another call.
    let text = pickle.bytes(latin1.unwrap_or(data)).unwrap_or_default();
    let place = Place::Inside(Inline { text, is_latin1: latin1.is_some(), order: byte_order });
    let storage = Storage { place, encoding, is_conjugated: false, is_negated: false };
    Some(View { storage, layout: order.layout(pickle, &sizes(pickle, shape)?)? })
}

/// How the dimensions are nested in memory.
enum Order {
    C,
    Fortran,
    /// Row-major, and then permuted by this list.
    Permuted(Value),
}

impl Order {
    fn layout(self, pickle: &Pickle, shape: &[usize]) -> Option<Layout> {
        Layout::count(shape).ok()?;
        match self {
            Self::C => Some(Layout::contiguous(shape)),
            Self::Fortran => Some(Layout::ordered(shape, &(0..shape.len()).rev().collect::<Vec<_>>())),
            Self::Permuted(axes) => {
                let axes = sizes(pickle, axes)?;
                let is_permutation = axes.len() == shape.len() && (0..shape.len()).all(|axis| axes.contains(&axis));
                is_permutation.then(|| Layout::contiguous(shape).permute(&axes))
            }
        }
    }
}

/// Reads `dtype("f8", ..)`, whose state has the byte order in second place.
fn describe_dtype(pickle: &Pickle, dtype: Value) -> Option<(Encoding, ByteOrder)> {
    let call = pickle.call(dtype)?;
    let code = pickle.name(*pickle.arguments(call).first()?)?;
    let order = pickle.name(*pickle.list(call.state)?.get(1)?)?;
    parse_dtype(&format!("{order}{code}"))
}
