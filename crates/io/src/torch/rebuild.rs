//! What the calls by which PyTorch rebuilds its tensors would return.

use tapegrad_tensor::DType;
use tapegrad_tensor::seam::core::{Layout, Sizes};

use super::ndarray;
use super::pickle::{Class, Object, Pickle, Value};
use super::view::{Place, Storage, View};
use crate::encoding::Encoding;
use crate::entry::{Entry, Unsupported};
use crate::float8::Float8;
use crate::limits::MOST_DIMS;

/// The class of a storage or, for those that have none, the name of the dtype.
const ENCODINGS: [(&str, Encoding); 24] = [
    ("BoolStorage", Encoding::Plain(DType::Bool)),
    ("ByteStorage", Encoding::Plain(DType::U8)),
    ("UntypedStorage", Encoding::Plain(DType::U8)),
    ("CharStorage", Encoding::Plain(DType::I8)),
    ("ShortStorage", Encoding::Plain(DType::I16)),
    ("IntStorage", Encoding::Plain(DType::I32)),
    ("LongStorage", Encoding::Plain(DType::I64)),
    ("HalfStorage", Encoding::Plain(DType::F16)),
    ("BFloat16Storage", Encoding::Plain(DType::BF16)),
    ("FloatStorage", Encoding::Plain(DType::F32)),
    ("DoubleStorage", Encoding::Plain(DType::F64)),
    ("ComplexFloatStorage", Encoding::Plain(DType::Complex64)),
    ("ComplexDoubleStorage", Encoding::Plain(DType::Complex128)),
    ("uint16", Encoding::Plain(DType::U16)),
    ("uint32", Encoding::Plain(DType::U32)),
    ("uint64", Encoding::U64),
    ("complex32", Encoding::HalfComplex(DType::F16)),
    ("bcomplex32", Encoding::HalfComplex(DType::BF16)),
    ("float8_e4m3fn", Encoding::Float8(Float8::E4m3fn)),
    ("float8_e4m3fnuz", Encoding::Float8(Float8::E4m3fnuz)),
    ("float8_e5m2", Encoding::Float8(Float8::E5m2)),
    ("float8_e5m2fnuz", Encoding::Float8(Float8::E5m2fnuz)),
    ("float8_e5m3fnu", Encoding::Float8(Float8::E5m3fnu)),
    ("float8_e8m0fnu", Encoding::Float8(Float8::E8m0fnu)),
];

/// An object that is a tensor to Python.
pub(super) enum Rebuilt<'a> {
    /// A tensor, with the attributes that were set on it.
    Tensor { view: Entry<View<'a>>, attributes: Value },
    /// A parameter or the like, which has the elements of another object.
    Wrapper { inner: Value, attributes: Value },
}

impl<'a> Rebuilt<'a> {
    /// The tensor that `value` stands for, unless it is something else.
    pub(super) fn of(pickle: &'a Pickle, value: Value) -> Option<Self> {
        let call = match pickle.object(value)? {
            Object::Call(call) => call,
            Object::Persistent(_) => return StorageId::of(pickle, value).map(|_| unsupported("a bare storage")),
            _ => return None,
        };
        if let Some(view) = ndarray::describe(pickle, call) {
            return Some(Self::Tensor { view: Ok(view), attributes: Value::None });
        }
        match (pickle.global(call.callee)?, pickle.arguments(call)) {
            // A subclass, or a tensor with attributes, as `nn.Buffer` is.
            (
                ("torch._tensor" | "torch.tensor", "_rebuild_from_type" | "_rebuild_from_type_v2"),
                &[function, _, arguments, attributes],
            ) => {
                let function = pickle.global(function).unwrap_or_default();
                let rebuilt = Self::by(pickle, function, pickle.list(arguments).unwrap_or_default(), attributes);
                rebuilt.or_else(|| Some(unsupported("a tensor of an unknown kind")))
            }
            (function, arguments) => Self::by(pickle, function, arguments, Value::None),
        }
    }

    fn by(pickle: &'a Pickle, (module, function): Class<'_>, arguments: &[Value], attributes: Value) -> Option<Self> {
        if !module.starts_with("torch.") {
            return None;
        }
        Some(match (function, arguments) {
            ("_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3", _) => {
                Self::Tensor { view: dense(pickle, arguments, function.ends_with("v3")), attributes }
            }
            ("_rebuild_parameter_with_state", &[inner, _, _, attributes]) => Self::Wrapper { inner, attributes },
            (
                "_rebuild_parameter"
                | "_rebuild_device_tensor_from_cpu_tensor"
                | "_rebuild_device_tensor_from_numpy"
                | "_rebuild_xla_tensor"
                | "Parameter",
                &[inner, ..],
            ) => Self::Wrapper { inner, attributes },
            ("_rebuild_meta_tensor_no_storage", _) => unsupported("a meta tensor, which has no values"),
            ("UninitializedParameter" | "UninitializedBuffer", _) => unsupported("uninitialized, and has no values"),
            ("_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor", _) => unsupported("a sparse tensor"),
            ("_rebuild_qtensor", _) => unsupported("a quantized tensor"),
            ("_rebuild_nested_tensor" | "_rebuild_njt", _) => unsupported("a nested tensor"),
            ("_rebuild_wrapper_subclass", &[class, ..]) => {
                let (module, name) = pickle.global(class).unwrap_or_default();
                unsupported(&format!("a {module:.80}.{name:.80}, whose values only that class can compute"))
            }
            _ if function.starts_with("_rebuild") => unsupported(&format!("made by {module:.80}.{function:.80}")),
            _ => return None,
        })
    }
}

fn unsupported(what: &str) -> Rebuilt<'static> {
    Rebuilt::Tensor { view: Err(Unsupported(format!("it is {what}"))), attributes: Value::None }
}

/// Reads `_rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks, flags)`. The third version has a
/// dtype before the flags, which are optional, and the first stops after the strides.
fn dense<'a>(pickle: &'a Pickle, arguments: &[Value], has_dtype: bool) -> Entry<View<'a>> {
    let unknown = || Unsupported(format!("it is damaged, or not a dense tensor of up to {MOST_DIMS} dimensions"));
    let &[storage, offset, shape, strides, ref rest @ ..] = arguments else { return Err(unknown()) };
    let id = StorageId::of(pickle, storage).filter(|id| !id.is_slice).ok_or_else(unknown)?;
    let mut options = rest.iter().copied().skip(2);
    let dtype =
        if has_dtype { pickle.global(options.next().unwrap_or_default()).ok_or_else(unknown)?.1 } else { id.class };

    let encoding = encoding(dtype).ok_or_else(|| Unsupported::dtype(dtype))?;
    let mut storage = Storage { place: Place::Beside(id.key), encoding, is_conjugated: false, is_negated: false };
    for &[flag, _] in options.next().and_then(|flags| pickle.dict(flags)).unwrap_or_default() {
        match pickle.name(flag) {
            Some("conj") if !storage.is_conjugated => storage.is_conjugated = true,
            Some("neg") if !storage.is_negated => storage.is_negated = true,
            _ => return Err(unknown()),
        }
    }
    match (sizes(pickle, shape), sizes(pickle, strides), offset.size()) {
        (Some(shape), Some(strides), Some(offset)) if shape.len() == strides.len() => {
            Ok(View { storage, layout: Layout { shape, strides, offset } })
        }
        _ => Err(unknown()),
    }
}

/// A shape, or strides.
pub(super) fn sizes(pickle: &Pickle, list: Value) -> Option<Sizes> {
    pickle.list(list).filter(|list| list.len() <= MOST_DIMS)?.iter().map(|value| value.size()).collect()
}

fn encoding(name: &str) -> Option<Encoding> {
    ENCODINGS.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
}

/// How a pickle refers to a storage: `("storage", class, key, device, length)`.
pub(super) struct StorageId<'a> {
    pub(super) key: &'a str,
    class: &'a str,
    /// A sixth part, in the old format, can make the storage a slice of another.
    is_slice: bool,
}

impl<'a> StorageId<'a> {
    pub(super) fn of(pickle: &'a Pickle, value: Value) -> Option<Self> {
        let &Object::Persistent(id) = pickle.object(value)? else { return None };
        let &[_, class, key, _, _, ref rest @ ..] = pickle.list(id)? else { return None };
        let is_slice = !matches!(rest, [] | [Value::None]);
        Some(Self { key: pickle.name(key)?, class: pickle.global(class)?.1, is_slice })
    }

    pub(super) fn element_size(&self) -> Option<u64> {
        match self.class {
            "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => Some(1),
            "QInt32Storage" => Some(4),
            class => encoding(class).map(|encoding| encoding.carrier().size() as u64),
        }
    }
}
