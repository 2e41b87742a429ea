//! The stack machine that reads a pickle of protocol 1 to 5. Python's `pickletools` describes the opcodes.

use std::io::Read;

use tapegrad_tensor::{Error, Result, bail};

use self::opcode::*;
use super::pickle::{Call, Object, Pickle, Value};
use crate::fault::{damaged, require};
use crate::input::Input;

/// What an object is counted as: itself, and what the allocator adds to its contents.
const OBJECT_BYTES: usize = size_of::<Object>() + 16;
/// The longest line, which holds a name or an integer. Python itself writes no integer of over 4,300 digits.
const MOST_LINE_BYTES: usize = 8192;

mod opcode {
    pub(super) const MARK: u8 = b'(';
    pub(super) const STOP: u8 = b'.';
    pub(super) const POP: u8 = b'0';
    pub(super) const POP_MARK: u8 = b'1';
    pub(super) const DUP: u8 = b'2';
    pub(super) const PROTO: u8 = 0x80;
    pub(super) const FRAME: u8 = 0x95;

    pub(super) const BINPUT: u8 = b'q';
    pub(super) const LONG_BINPUT: u8 = b'r';
    pub(super) const MEMOIZE: u8 = 0x94;
    pub(super) const BINGET: u8 = b'h';
    pub(super) const LONG_BINGET: u8 = b'j';
    /// Only protocol 0 has this one.
    pub(super) const PUT: u8 = b'p';

    pub(super) const NONE: u8 = b'N';
    pub(super) const NEWTRUE: u8 = 0x88;
    pub(super) const NEWFALSE: u8 = 0x89;
    pub(super) const INT: u8 = b'I';
    pub(super) const LONG: u8 = b'L';
    pub(super) const BININT: u8 = b'J';
    pub(super) const BININT1: u8 = b'K';
    pub(super) const BININT2: u8 = b'M';
    pub(super) const LONG1: u8 = 0x8a;
    pub(super) const LONG4: u8 = 0x8b;
    pub(super) const BINFLOAT: u8 = b'G';

    pub(super) const SHORT_BINSTRING: u8 = b'U';
    pub(super) const SHORT_BINBYTES: u8 = b'C';
    pub(super) const SHORT_BINUNICODE: u8 = 0x8c;
    pub(super) const BINSTRING: u8 = b'T';
    pub(super) const BINBYTES: u8 = b'B';
    pub(super) const BINUNICODE: u8 = b'X';
    pub(super) const BINBYTES8: u8 = 0x8e;
    pub(super) const BINUNICODE8: u8 = 0x8d;
    pub(super) const BYTEARRAY8: u8 = 0x96;

    pub(super) const EMPTY_TUPLE: u8 = b')';
    pub(super) const EMPTY_LIST: u8 = b']';
    pub(super) const EMPTY_SET: u8 = 0x8f;
    pub(super) const EMPTY_DICT: u8 = b'}';
    pub(super) const TUPLE1: u8 = 0x85;
    pub(super) const TUPLE2: u8 = 0x86;
    pub(super) const TUPLE3: u8 = 0x87;
    pub(super) const TUPLE: u8 = b't';
    pub(super) const LIST: u8 = b'l';
    pub(super) const FROZENSET: u8 = 0x91;
    pub(super) const DICT: u8 = b'd';
    pub(super) const APPEND: u8 = b'a';
    pub(super) const APPENDS: u8 = b'e';
    pub(super) const ADDITEMS: u8 = 0x90;
    pub(super) const SETITEM: u8 = b's';
    pub(super) const SETITEMS: u8 = b'u';

    pub(super) const GLOBAL: u8 = b'c';
    pub(super) const STACK_GLOBAL: u8 = 0x93;
    pub(super) const EXT1: u8 = 0x82;
    pub(super) const EXT2: u8 = 0x83;
    pub(super) const EXT4: u8 = 0x84;
    pub(super) const REDUCE: u8 = b'R';
    pub(super) const NEWOBJ: u8 = 0x81;
    pub(super) const NEWOBJ_EX: u8 = 0x92;
    pub(super) const BUILD: u8 = b'b';
    pub(super) const BINPERSID: u8 = b'Q';
}

/// Reads one pickle, whose values may take `most_memory` bytes.
pub(super) fn unpickle(input: &mut Input<impl Read>, most_memory: u64) -> Result<Pickle> {
    let mut machine = Unpickler {
        input,
        pickle: Pickle::default(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        memory: 0,
        most_memory,
    };
    loop {
        match machine.input.value()? {
            STOP => return Ok(Pickle { root: machine.pop()?, ..machine.pickle }),
            code => machine.step(code)?,
        }
    }
}

struct Unpickler<'a, R> {
    input: &'a mut Input<R>,
    pickle: Pickle,
    stack: Vec<Value>,
    marks: Vec<usize>,
    /// Picklers number what they memoize in order, so a list serves as the map.
    memo: Vec<Option<Value>>,
    memory: u64,
    most_memory: u64,
}

impl<R: Read> Unpickler<'_, R> {
    fn step(&mut self, code: u8) -> Result<()> {
        // Most opcodes leave one value somewhere. Counting one for each also bounds the time.
        self.reserve(size_of::<Value>())?;
        match code {
            // The protocol and the frames tell us nothing.
            PROTO => _ = self.number(1)?,
            FRAME => _ = self.number(8)?,
            MARK => self.marks.push(self.stack.len()),
            POP => self.pop().map(|value| self.discard(value))?,
            POP_MARK => _ = self.pop_marked()?,
            DUP => self.stack.push(self.top()?),
            MEMOIZE => self.memoize(self.memo.len())?,
            BINPUT => self.number(1).and_then(|key| self.memoize(key))?,
            LONG_BINPUT => self.number(4).and_then(|key| self.memoize(key))?,
            APPEND => self.pop_many(1).and_then(|items| self.append(items))?,
            APPENDS | ADDITEMS => self.pop_marked().and_then(|items| self.append(items))?,
            SETITEM => self.pop_many(2).and_then(|pairs| self.set_items(pairs))?,
            SETITEMS => self.pop_marked().and_then(|pairs| self.set_items(pairs))?,
            BUILD => self.pop().and_then(|state| self.set_state(state))?,
            _ => self.value(code).map(|value| self.stack.push(value))?,
        }
        Ok(())
    }

    /// Runs an opcode that makes a value.
    fn value(&mut self, code: u8) -> Result<Value> {
        Ok(match code {
            NONE => Value::None,
            NEWFALSE => Value::Int(0),
            NEWTRUE => Value::Int(1),
            BININT1 => Value::Int(self.input.value::<u8>()?.into()),
            BININT2 => Value::Int(self.input.value::<u16>()?.into()),
            BININT => Value::Int(self.input.value::<i32>()?.into()),
            LONG1 => self.long(1)?,
            LONG4 => self.long(4)?,
            INT | LONG => {
                let digits = self.line()?;
                String::from_utf8_lossy(&digits).trim_end_matches('L').parse().map_or(Value::Other, Value::Int)
            }
            BINFLOAT => Value::Float(f64::from_be_bytes(self.input.value()?)),
            BINGET => self.recall(1)?,
            LONG_BINGET => self.recall(4)?,
            EXT1 | EXT2 | EXT4 => self.number(1 << (code - EXT1)).map(|_| Value::Other)?,
            _ => Value::Object(self.object(code).and_then(|object| self.add(object))?),
        })
    }

    /// Runs an opcode that makes an object.
    fn object(&mut self, code: u8) -> Result<Object> {
        Ok(match code {
            SHORT_BINSTRING | SHORT_BINBYTES | SHORT_BINUNICODE => self.text(1)?,
            BINSTRING | BINBYTES | BINUNICODE => self.text(4)?,
            BINBYTES8 | BINUNICODE8 | BYTEARRAY8 => self.text(8)?,
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Object::List(Vec::new()),
            TUPLE1 | TUPLE2 | TUPLE3 => Object::List(self.pop_many(usize::from(code - TUPLE1) + 1)?),
            TUPLE | LIST | FROZENSET => Object::List(self.pop_marked()?),
            EMPTY_DICT => Object::Dict(Vec::new()),
            DICT => Object::Dict(self.pop_marked()?),
            GLOBAL => Object::Global { module: self.add_line()?, name: self.add_line()? },
            STACK_GLOBAL => match self.pop_many(2)?[..] {
                [Value::Object(module), Value::Object(name)] => Object::Global { module, name },
                _ => return Err(broken()),
            },
            REDUCE | NEWOBJ | NEWOBJ_EX => {
                self.reserve(size_of::<Call>())?;
                let keywords = if code == NEWOBJ_EX { self.pop()? } else { Value::None };
                let arguments = self.pop()?;
                let callee = self.pop()?;
                Object::Call(Box::new(Call { callee, arguments, keywords, ..Call::default() }))
            }
            BINPERSID => Object::Persistent(self.pop()?),
            PUT => bail!(Format, "", "its pickle has protocol 0, whose tensors `torch.load` cannot read either"),
            _ => bail!(Format, "", "its pickle is damaged, or uses the unsupported opcode {code:#04x}"),
        })
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.memory = self.memory.saturating_add(bytes as u64);
        require!(
            self.memory <= self.most_memory,
            "its pickle holds too many values: the limit is {} MiB; if you trust it, raise `max_expansion` in \
             `load_with`",
            self.most_memory >> 20
        );
        Ok(())
    }

    fn add(&mut self, object: Object) -> Result<usize> {
        self.reserve(OBJECT_BYTES)?;
        self.pickle.objects.push(object);
        Ok(self.pickle.objects.len() - 1)
    }

    fn memoize(&mut self, key: usize) -> Result<()> {
        if key >= self.memo.len() {
            let skipped = key - self.memo.len();
            self.reserve(skipped.saturating_mul(size_of::<Value>()))?;
            self.memo.resize(key + 1, None);
        }
        self.memo[key] = Some(self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: usize) -> Result<Value> {
        let key = self.number(width)?;
        self.memo.get(key).copied().flatten().ok_or_else(broken)
    }

    fn append(&mut self, items: Vec<Value>) -> Result<()> {
        match self.top_object()? {
            Object::List(all) => all.extend(items),
            Object::Call(call) => call.items.extend(items),
            _ => return Err(broken()),
        }
        Ok(())
    }

    fn set_items(&mut self, pairs: Vec<Value>) -> Result<()> {
        match self.top_object()? {
            Object::Dict(all) => all.extend(pairs),
            Object::Call(call) => call.pairs.extend(pairs),
            _ => return Err(broken()),
        }
        Ok(())
    }

    fn set_state(&mut self, state: Value) -> Result<()> {
        let Object::Call(call) = self.top_object()? else { return Err(broken()) };
        call.state = state;
        Ok(())
    }

    /// A call whose result is dropped is a class's own way to set its state: `set_state(object, state)`.
    fn discard(&mut self, value: Value) {
        if let Some(setter) = self.pickle.call(value)
            && let &[Value::Object(index), state] = self.pickle.arguments(setter)
            && self.stack.last() == Some(&Value::Object(index))
            && let Object::Call(call) = &mut self.pickle.objects[index]
        {
            call.state = state;
        }
    }

    /// An unsigned little-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<usize> {
        let mut bytes = [0; 8];
        self.input.fill(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes).try_into().unwrap_or(usize::MAX))
    }

    /// A length of `width` bytes, for which there is room in the file and in memory.
    fn length(&mut self, width: usize) -> Result<usize> {
        let len = self.number(width)?;
        self.input.expect(len as u64)?;
        self.reserve(len).map(|()| len)
    }

    /// A little-endian integer in two's complement, after its length.
    fn long(&mut self, width: usize) -> Result<Value> {
        let len = self.length(width)?;
        let bytes = self.input.bytes(len as u64)?;
        let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
        let number = bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte));
        Ok(if len <= size_of::<i64>() { Value::Int(number) } else { Value::Other })
    }

    /// Text after its length.
    fn text(&mut self, width: usize) -> Result<Object> {
        let len = self.length(width)?;
        let start = self.pickle.text.len();
        self.pickle.text.resize(start + len, 0);
        self.input.fill(&mut self.pickle.text[start..])?;
        Ok(Object::Text(start..start + len))
    }

    fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        while line.len() <= MOST_LINE_BYTES {
            match self.input.value()? {
                b'\n' => return self.reserve(line.len()).map(|()| line),
                byte => line.push(byte),
            }
        }
        Err(broken())
    }

    /// Makes a text of the next line.
    fn add_line(&mut self) -> Result<usize> {
        let line = self.line()?;
        let start = self.pickle.text.len();
        self.pickle.text.extend(line);
        self.add(Object::Text(start..self.pickle.text.len()))
    }

    fn top(&self) -> Result<Value> {
        self.stack.last().copied().ok_or_else(broken)
    }

    fn top_object(&mut self) -> Result<&mut Object> {
        let Value::Object(index) = self.top()? else { return Err(broken()) };
        Ok(&mut self.pickle.objects[index])
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().ok_or_else(broken)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Value>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(broken)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Value>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(broken)?)
    }
}

fn broken() -> Error {
    damaged("its pickle is damaged")
}
