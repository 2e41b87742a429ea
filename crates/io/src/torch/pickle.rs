//! Python's pickle, read as data. What a pickle asks to call is noted, never called.
//!
//! Containers live in one list and refer to each other by position, so cycles and deep nesting cost nothing to
//! build or to drop.

use std::collections::HashMap;

use tapegrad_tensor::{Error, Result, bail};

use crate::fault::{damaged, require};

/// The most memory that a pickle's values may take, and what each step, object and note is counted as.
const MOST_BYTES: usize = 64 << 20;
const STEP_BYTES: usize = 24;
const OBJECT_BYTES: usize = 96;
const MEMO_BYTES: usize = 64;
const MOST_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Int(i64),
    Object(usize),
    /// `None`, a float, or anything else that cannot lead to a tensor.
    Other,
}

pub(super) enum Object<'a> {
    Text(&'a [u8]),
    /// A tuple, a list or a set.
    List(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    /// A module and a name in it.
    Global(&'a [u8], &'a [u8]),
    /// A callable, its arguments, and whatever was later put into its result.
    Call(Vec<Value>),
    /// A reference to something outside the pickle.
    Persistent(Value),
}

pub(super) struct Pickle<'a> {
    pub(super) root: Value,
    pub(super) objects: Vec<Object<'a>>,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle from the front of `bytes`.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        while machine.step()? {}
        *bytes = machine.rest;
        Ok(Self { root: machine.pop()?, objects: machine.objects })
    }

    pub(super) fn object(&self, value: Value) -> Option<&Object<'a>> {
        if let Value::Object(index) = value { self.objects.get(index) } else { None }
    }

    pub(super) fn text(&self, value: Value) -> Option<&'a str> {
        if let Object::Text(text) = self.object(value)? { name(text) } else { None }
    }

    pub(super) fn list(&self, value: Value) -> Option<&[Value]> {
        if let Object::List(items) = self.object(value)? { Some(items) } else { None }
    }

    pub(super) fn global(&self, value: Value) -> Option<(&'a str, &'a str)> {
        if let Object::Global(module, member) = self.object(value)? { name(module).zip(name(member)) } else { None }
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
    objects: Vec<Object<'a>>,
    steps: usize,
}

impl<'a> Machine<'a> {
    /// Runs one opcode, and returns whether more follow.
    fn step(&mut self) -> Result<bool> {
        self.steps += 1;
        let used = self.steps * STEP_BYTES + self.objects.len() * OBJECT_BYTES + self.memo.len() * MEMO_BYTES;
        require!(used <= MOST_BYTES, "its pickle holds too many values: the limit is {} MiB", MOST_BYTES >> 20);
        match self.take(1)?[0] {
            b'.' => return Ok(false),
            // The protocol and the frames tell us nothing.
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_marked()?,
            b'2' => self.stack.push(self.top()?),
            code @ (b'q' | b'r' | 0x94) => {
                let key =
                    if code == 0x94 { self.memo.len() as u64 } else { self.number(if code == b'q' { 1 } else { 4 })? };
                self.memo.insert(key, self.top()?);
            }
            code @ (b'a' | b's' | b'e' | b'u' | 0x90 | b'b') => {
                let items = match code {
                    b'a' | b'b' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_marked()?,
                };
                self.fill(items, code == b'b')?;
            }
            code => {
                let value = self.value(code)?;
                self.stack.push(value);
            }
        }
        Ok(true)
    }

    /// Runs an opcode that makes a value.
    fn value(&mut self, code: u8) -> Result<Value> {
        let object = match code {
            b'N' => return Ok(Value::Other),
            b'G' => return self.take(8).map(|_| Value::Other),
            0x88 | 0x89 => return Ok(Value::Int((code == 0x88).into())),
            b'K' | b'M' => return Ok(Value::Int(self.number(if code == b'K' { 1 } else { 2 })? as i64)),
            b'J' => return self.take(4).map(signed),
            0x8a | 0x8b => return self.counted(if code == 0x8a { 1 } else { 4 }).map(signed),
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                return self.memo.get(&key).copied().ok_or_else(broken);
            }
            b'U' | b'C' | 0x8c => Object::Text(self.counted(1)?),
            b'X' | b'T' | b'B' => Object::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Object::Text(self.counted(8)?),
            b')' | b']' | 0x8f => Object::List(Vec::new()),
            0x85..=0x87 => Object::List(self.pop_many(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Object::List(self.pop_marked()?),
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(self.pop_marked()?),
            b'c' => Object::Global(self.line()?, self.line()?),
            0x93 => {
                let (name, module) = (self.pop_text()?, self.pop_text()?);
                Object::Global(module, name)
            }
            b'Q' => Object::Persistent(self.pop()?),
            b'R' | 0x81 => Object::Call(self.pop_many(2)?),
            0x92 => Object::Call(self.pop_many(3)?),
            _ => bail!(Format, "", "its pickle is damaged, or uses the unsupported opcode {code:#04x}"),
        };
        self.objects.push(object);
        Ok(Value::Object(self.objects.len() - 1))
    }

    /// Puts items, or the attributes in them if `is_state`, into the object on top of the stack.
    fn fill(&mut self, items: Vec<Value>, is_state: bool) -> Result<()> {
        let Value::Object(index) = self.top()? else { return Err(broken()) };
        if let Object::Call(parts) = &self.objects[index]
            && let Value::Object(callee) = parts[0]
            && let Object::Global(b"collections", b"OrderedDict" | b"defaultdict") = self.objects[callee]
        {
            self.objects[index] = Object::Dict(Vec::new());
        }
        match &mut self.objects[index] {
            // A state dict has version numbers in an attribute.
            Object::Dict(_) if is_state => {}
            Object::List(all) | Object::Dict(all) | Object::Call(all) => all.extend(items),
            _ => return Err(broken()),
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| damaged("its pickle is cut short or damaged"))
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count.try_into().unwrap_or(usize::MAX))
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').unwrap_or(self.rest.len());
        Ok(&self.take(len + 1)?[..len])
    }

    fn top(&self) -> Result<Value> {
        self.stack.last().copied().ok_or_else(broken)
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().ok_or_else(broken)
    }

    fn pop_text(&mut self) -> Result<&'a [u8]> {
        let Value::Object(index) = self.pop()? else { return Err(broken()) };
        if let Object::Text(text) = self.objects[index] { Ok(text) } else { Err(broken()) }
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

/// Text is checked at each use, so only short text counts as a name.
fn name(bytes: &[u8]) -> Option<&str> {
    if bytes.len() <= MOST_NAME_BYTES { str::from_utf8(bytes).ok() } else { None }
}

fn broken() -> Error {
    damaged("its pickle is damaged")
}

/// A little-endian integer in two's complement.
fn signed(bytes: &[u8]) -> Value {
    let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
    let number = bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte));
    if bytes.len() <= 8 { Value::Int(number) } else { Value::Other }
}
