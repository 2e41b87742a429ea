//! Python's pickle as data. What a pickle asks to call is noted, never called.
//!
//! Objects live in one list and refer to each other by position, so cycles and deep nesting cost nothing to build or
//! to drop.

use std::ops::Range;

/// Text is checked at each use, so only short text counts as a name.
const MOST_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Value {
    #[default]
    None,
    /// An integer or a boolean.
    Int(i64),
    Float(f64),
    /// A position in [`Pickle::objects`].
    Object(usize),
    /// An integer beyond `i64`, or a class that is known only by a number.
    Other,
}

pub(super) enum Object {
    /// A string or some bytes, in [`Pickle::text`].
    Text(Range<usize>),
    /// A tuple, a list or a set.
    List(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    /// A class or a function. The positions are those of two texts.
    Global {
        module: usize,
        name: usize,
    },
    Call(Box<Call>),
    /// A reference to something outside the pickle.
    Persistent(Value),
}

/// The result of a call, which is how a pickle makes every object that is not built into Python.
#[derive(Default)]
pub(super) struct Call {
    pub(super) callee: Value,
    /// A list.
    pub(super) arguments: Value,
    /// A dict, or none.
    pub(super) keywords: Value,
    /// What `__setstate__` gets. By default that is a dict of the attributes.
    pub(super) state: Value,
    /// What was appended to the result.
    pub(super) items: Vec<Value>,
    /// The keys and values that were set in the result, in turn.
    pub(super) pairs: Vec<Value>,
}

/// A module, and a name in it.
pub(super) type Class<'a> = (&'a str, &'a str);

#[derive(Default)]
pub(super) struct Pickle {
    pub(super) root: Value,
    pub(super) objects: Vec<Object>,
    /// All texts, end to end.
    pub(super) text: Vec<u8>,
}

impl Pickle {
    pub(super) fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(index) = value { self.objects.get(index) } else { None }
    }

    pub(super) fn bytes(&self, value: Value) -> Option<&[u8]> {
        if let Object::Text(range) = self.object(value)? { Some(&self.text[range.clone()]) } else { None }
    }

    pub(super) fn name(&self, value: Value) -> Option<&str> {
        str::from_utf8(self.bytes(value).filter(|bytes| bytes.len() <= MOST_NAME_BYTES)?).ok()
    }

    pub(super) fn list(&self, value: Value) -> Option<&[Value]> {
        if let Object::List(items) = self.object(value)? { Some(items) } else { None }
    }

    pub(super) fn dict(&self, value: Value) -> Option<&[[Value; 2]]> {
        if let Object::Dict(pairs) = self.object(value)? { Some(pairs.as_chunks().0) } else { None }
    }

    pub(super) fn call(&self, value: Value) -> Option<&Call> {
        if let Object::Call(call) = self.object(value)? { Some(call) } else { None }
    }

    pub(super) fn arguments(&self, call: &Call) -> &[Value] {
        self.list(call.arguments).unwrap_or_default()
    }

    pub(super) fn global(&self, value: Value) -> Option<Class<'_>> {
        let &Object::Global { module, name } = self.object(value)? else { return None };
        self.name(Value::Object(module)).zip(self.name(Value::Object(name)))
    }

    /// Protocols 1 and 2 lack bytes, and write a call that encodes a string of one character for each. This is the
    /// string.
    pub(super) fn latin1(&self, value: Value) -> Option<Value> {
        let call = self.call(value)?;
        self.arguments(call).first().copied().filter(|_| self.global(call.callee) == Some(("_codecs", "encode")))
    }
}

impl Value {
    pub(super) fn size(self) -> Option<usize> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}

impl Object {
    /// Every value that it holds.
    pub(super) fn children(&self) -> impl Iterator<Item = Value> {
        let (fields, items, pairs): (_, &[Value], &[Value]) = match self {
            Self::List(values) | Self::Dict(values) => (None, values, &[]),
            Self::Call(call) => {
                (Some([call.callee, call.arguments, call.keywords, call.state]), &call.items, &call.pairs)
            }
            Self::Text(_) | Self::Global { .. } | Self::Persistent(_) => (None, &[], &[]),
        };
        fields.into_iter().flatten().chain(items.iter().chain(pairs).copied())
    }
}
