//! The typed values of a GGUF header.

use tapegrad_tensor::{Result, bail};

use crate::fault::{damaged, require};
use crate::input::Input;
use crate::limits::{MOST_DEPTH, MOST_HEADER_BYTES, MOST_VALUE_BYTES};

/// GGUF's number for a string. It promises UTF-8, but some vocabularies hold pieces of characters.
const STRING: u32 = 8;
/// What the allocator adds to each value.
const ALLOCATION_BYTES: u64 = 32;

/// A header that is being read, and the memory that its values take so far.
pub(super) struct Header<'a> {
    pub(super) input: &'a mut Input,
    memory: u64,
}

impl<'a> Header<'a> {
    pub(super) fn new(input: &'a mut Input) -> Self {
        Self { input, memory: 0 }
    }

    /// Fails unless there is room for `count` items, each of at least `stored` bytes in the file and `held` in memory.
    pub(super) fn reserve(&mut self, count: u64, stored: u64, held: usize) -> Result<()> {
        self.input.expect(count.saturating_mul(stored))?;
        let end = self.input.position + count * stored;
        require!(end <= MOST_HEADER_BYTES, "its header is over the limit of {MOST_HEADER_BYTES} bytes");
        self.memory = self.memory.saturating_add(count.saturating_mul(held as u64)).saturating_add(ALLOCATION_BYTES);
        require!(
            self.memory <= MOST_VALUE_BYTES,
            "its header holds too many values: the limit is {} MiB",
            MOST_VALUE_BYTES >> 20
        );
        Ok(())
    }

    pub(super) fn read<T: Field>(&mut self) -> Result<T> {
        T::read(self, 0)
    }

    pub(super) fn list<T: Field>(&mut self, count: u64, depth: usize) -> Result<Vec<T>> {
        require!(depth < MOST_DEPTH, "its arrays are nested over {MOST_DEPTH} deep");
        self.reserve(count, T::SIZE, size_of::<T>())?;
        let mut items = Vec::with_capacity(count as usize);
        for _ in 0..count {
            items.push(T::read(self, depth + 1)?);
        }
        Ok(items)
    }
}

/// What metadata is made of.
pub(super) trait Field: Sized {
    /// The fewest bytes that one takes.
    const SIZE: u64;

    fn read(header: &mut Header<'_>, depth: usize) -> Result<Self>;

    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const SIZE: u64 = size_of::<Self>() as u64;

            fn read(header: &mut Header<'_>, _: usize) -> Result<Self> {
                header.input.value()
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Field for bool {
    const SIZE: u64 = 1;

    fn read(header: &mut Header<'_>, _: usize) -> Result<Self> {
        header.input.value::<u8>()?.try_into().map_err(|_| damaged("a boolean is neither 0 nor 1"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Field for Vec<u8> {
    const SIZE: u64 = 8;

    fn read(header: &mut Header<'_>, _: usize) -> Result<Self> {
        let len = header.read()?;
        header.reserve(len, 1, 1)?;
        header.input.bytes(len)
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_string(self, out);
    }
}

pub(super) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).write(out);
    out.extend(bytes);
}

fn write_list<T>(code: u32, items: &[T], out: &mut Vec<u8>, write: impl Fn(&T, &mut Vec<u8>)) {
    code.write(out);
    (items.len() as u64).write(out);
    items.iter().for_each(|item| write(item, out));
}

macro_rules! values {
    ($($code:tt $variant:ident($type:ty) $(= $doc:literal)?,)*) => {
        /// One value of a GGUF file's metadata.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufValue {
            $(#[doc = concat!("One `", stringify!($type), "`.", $(" ", $doc)?)] $variant($type),)*
            /// One `String`.
            String(String),
        }

        /// A list of values of one type, in a GGUF file's metadata.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufArray {
            $(#[doc = concat!("A list of `", stringify!($type), "`.", $(" ", $doc)?)] $variant(Vec<$type>),)*
            /// A list of `String`.
            String(Vec<String>),
        }

        impl GgufValue {
            pub(super) fn read(header: &mut Header<'_>, code: u32) -> Result<Self> {
                match code {
                    $($code => header.read().map(Self::$variant).map(Self::decode_text),)*
                    _ => bail!(Format, "", "it has the unknown type {code}"),
                }
            }

            pub(super) fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(value) => {
                        u32::write(&$code, out);
                        value.write(out);
                    })*
                    Self::String(text) => {
                        STRING.write(out);
                        write_string(text.as_bytes(), out);
                    }
                }
            }
        }

        impl Field for GgufArray {
            const SIZE: u64 = 12;

            fn read(header: &mut Header<'_>, depth: usize) -> Result<Self> {
                let code = header.read::<u32>()?;
                let count = header.read()?;
                match code {
                    $($code => header.list(count, depth).map(Self::$variant).map(Self::decode_text),)*
                    _ => bail!(Format, "", "it is a list of the unknown type {code}"),
                }
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(items) => write_list($code, items, out, Field::write),)*
                    Self::String(items) => write_list(STRING, items, out, |text, out| write_string(text.as_bytes(), out)),
                }
            }
        }
    };
}

values! {
    0 U8(u8),
    1 I8(i8),
    2 U16(u16),
    3 I16(i16),
    4 U32(u32),
    5 I32(i32),
    6 F32(f32),
    7 Bool(bool),
    STRING Bytes(Vec<u8>) = "It stands for `String` where the file's text is not all UTF-8, and is saved as text.",
    9 Array(GgufArray),
    10 U64(u64),
    11 I64(i64),
    12 F64(f64),
}

impl GgufValue {
    fn decode_text(self) -> Self {
        let Self::Bytes(bytes) = self else { return self };
        String::from_utf8(bytes).map_or_else(|invalid| Self::Bytes(invalid.into_bytes()), Self::String)
    }

    /// A count of any integer type.
    pub(super) fn count(&self) -> Option<u64> {
        match *self {
            Self::U8(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::U64(number) => Some(number),
            Self::I8(number) => number.try_into().ok(),
            Self::I16(number) => number.try_into().ok(),
            Self::I32(number) => number.try_into().ok(),
            Self::I64(number) => number.try_into().ok(),
            _ => None,
        }
    }
}

impl GgufArray {
    fn decode_text(self) -> Self {
        match self {
            Self::Bytes(items) if items.iter().all(|item| str::from_utf8(item).is_ok()) => {
                Self::String(items.into_iter().filter_map(|item| String::from_utf8(item).ok()).collect())
            }
            other => other,
        }
    }
}
