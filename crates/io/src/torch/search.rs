//! Finding the tensors in what `torch.save` pickled.

use tapegrad_tensor::seam::kernels::{Layout, Sizes};
use tapegrad_tensor::{DType, Result, bail};

use super::pickle::{Object, Pickle, Value};
use crate::fault::{damaged, in_part, require};
use crate::input::{MOST_DEPTH, MOST_DIMS, MOST_HEADER_BYTES};

/// A pickle can name one container many times, so that a few bytes stand for billions of values.
const MOST_VISITS: usize = 4 << 20;
const MOST_TENSORS: usize = 1 << 16;

/// The class of a storage or, for those that have none, the name of the dtype.
const DTYPES: [(&str, DType); 15] = [
    ("BoolStorage", DType::Bool),
    ("ByteStorage", DType::U8),
    ("UntypedStorage", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("CharStorage", DType::I8),
    ("ShortStorage", DType::I16),
    ("IntStorage", DType::I32),
    ("LongStorage", DType::I64),
    ("HalfStorage", DType::F16),
    ("BFloat16Storage", DType::BF16),
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
    ("ComplexFloatStorage", DType::Complex64),
    ("ComplexDoubleStorage", DType::Complex128),
];

/// A tensor as a view of a storage that lies outside the pickle.
pub(super) struct Found<'a> {
    pub(super) name: String,
    pub(super) storage: Storage<'a>,
    pub(super) dtype: DType,
    pub(super) layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub(super) key: &'a str,
    pub(super) dtype: DType,
}

/// The tensors under their dotted paths. A tensor that is the whole pickle is named `tensor`.
pub(super) fn find_tensors<'a>(pickle: &Pickle<'a>) -> Result<Vec<Found<'a>>> {
    let mut search = Search { pickle, path: Vec::new(), found: Vec::new(), visits: 0, name_bytes: 0, skipped: None };
    search.visit(pickle.root, None)?;
    if let Some((module, name)) = search.skipped.filter(|_| search.found.is_empty()) {
        bail!(Format, "", "it holds no tensor, but a call of {module:.80}.{name:.80}, and no code is run from files");
    }
    Ok(search.found)
}

type Class<'a> = (&'a str, &'a str);

struct Search<'p, 'a> {
    pickle: &'p Pickle<'a>,
    /// The keys and positions that lead to the value in hand.
    path: Vec<Value>,
    found: Vec<Found<'a>>,
    visits: usize,
    name_bytes: usize,
    skipped: Option<Class<'a>>,
}

impl<'a> Search<'_, 'a> {
    /// `owner` is the outermost unknown object around `value`. A tensor inside one is an error, never left out.
    fn visit(&mut self, value: Value, owner: Option<Class<'a>>) -> Result<()> {
        let pickle = self.pickle;
        self.visits += 1;
        require!(self.visits <= MOST_VISITS, "its pickle expands to over {MOST_VISITS} values");
        require!(self.path.len() <= MOST_DEPTH, "its pickle is nested over {MOST_DEPTH} deep, or contains itself");
        match pickle.object(value) {
            Some(Object::List(items)) => self.visit_all(items, owner),
            Some(Object::Dict(items)) => {
                items.as_chunks().0.iter().try_for_each(|&[key, item]| self.enter(key, item, owner))
            }
            Some(Object::Call(parts)) => match (pickle.global(parts[0]), pickle.list(parts[1]), owner) {
                (Some(("torch._utils", name)), Some(&[tensor, ..]), None) if name.starts_with("_rebuild_parameter") => {
                    self.add(tensor)
                }
                (Some(("torch._utils", name)), _, None) if name.starts_with("_rebuild_tensor") => self.add(value),
                (class, ..) => {
                    let owner = owner.or(class).or(Some(("an unknown", "class")));
                    self.skipped = self.skipped.or(owner.filter(|class| class.0 != "collections"));
                    self.visit_all(&parts[1..], owner)
                }
            },
            Some(Object::Persistent(_)) => {
                let (module, name) = owner.unwrap_or(("torch", "Storage"));
                bail!(Format, "", "it holds tensors inside {module:.80}.{name:.80}; save a state dict of dense tensors")
            }
            _ => Ok(()),
        }
    }

    fn visit_all(&mut self, items: &[Value], owner: Option<Class<'a>>) -> Result<()> {
        (0..).zip(items).try_for_each(|(index, &item)| self.enter(Value::Int(index), item, owner))
    }

    fn enter(&mut self, key: Value, value: Value, owner: Option<Class<'a>>) -> Result<()> {
        self.path.push(key);
        self.visit(value, owner)?;
        self.path.pop();
        Ok(())
    }

    fn add(&mut self, call: Value) -> Result<()> {
        require!(self.found.len() < MOST_TENSORS, "it holds over {MOST_TENSORS} tensors");
        let mut keys = Vec::new();
        for &key in &self.path {
            let key = match (key, self.pickle.text(key)) {
                (Value::Int(number), _) => number.to_string(),
                (_, Some(text)) => text.into(),
                _ => bail!(Format, "", "a tensor's key is neither a string nor an integer"),
            };
            self.name_bytes += key.len() + 1;
            require!(self.name_bytes as u64 <= MOST_HEADER_BYTES, "its names take over {MOST_HEADER_BYTES} bytes");
            keys.push(key);
        }
        let name = if keys.is_empty() { "tensor".into() } else { keys.join(".") };
        let (storage, dtype, layout) = self.describe(call).map_err(|error| in_part(&name, error))?;
        self.found.push(Found { name, storage, dtype, layout });
        Ok(())
    }

    /// Reads `_rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks, flags)`. The third version
    /// has a dtype before the flags, and the first stops after the strides.
    fn describe(&self, call: Value) -> Result<(Storage<'a>, DType, Layout)> {
        let (pickle, broken) = (self.pickle, || damaged("it is damaged, or not a dense tensor"));
        let Some(Object::Call(parts)) = pickle.object(call) else { return Err(broken()) };
        let Some(&[storage, offset, shape, strides, ref rest @ ..]) = pickle.list(parts[1]) else {
            return Err(broken());
        };
        let Some(&Object::Persistent(id)) = pickle.object(storage) else { return Err(broken()) };
        // The sixth part, in the old format, makes the storage a slice of another.
        let Some(&([_, class, key, _, _] | [_, class, key, _, _, Value::Other])) = pickle.list(id) else {
            return Err(broken());
        };

        let storage = Storage { key: pickle.text(key).ok_or_else(broken)?, dtype: self.dtype(class)? };
        let dtype = match (pickle.global(parts[0]), rest) {
            (Some((_, "_rebuild_tensor_v3")), &[_, _, dtype, ..]) => self.dtype(dtype)?,
            _ => storage.dtype,
        };
        if let Some(Object::Dict(flags)) = rest.get(2..).and_then(|rest| pickle.object(*rest.last()?)) {
            require!(flags.is_empty(), "it is a lazily conjugated or negated view; clone it before saving");
        }
        let size = |value: &Value| if let &Value::Int(size) = value { usize::try_from(size).ok() } else { None };
        let sizes = |list| {
            pickle.list(list).filter(|list| list.len() <= MOST_DIMS)?.iter().map(size).collect::<Option<Sizes>>()
        };
        match (sizes(shape), sizes(strides), size(&offset)) {
            (Some(shape), Some(strides), Some(offset)) if shape.len() == strides.len() => {
                Ok((storage, dtype, Layout { shape, strides, offset }))
            }
            _ => Err(broken()),
        }
    }

    fn dtype(&self, class: Value) -> Result<DType> {
        let name = self.pickle.global(class).map_or("", |(_, name)| name);
        let found = DTYPES.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        found.ok_or_else(|| damaged(format!("it has the dtype {name:.80}, which tapegrad lacks")))
    }
}
