//! The typed values of a GGUF header.

use tapegrad_tensor::{Result, bail};

use crate::fault::{damaged, require};
use crate::input::{Input, MOST_DEPTH};

/// Twice the other formats' limit, because a vocabulary may be among the metadata.
const MOST_HEADER_BYTES: u64 = 2 * crate::input::MOST_HEADER_BYTES;

/// Fails unless the file and the limit both leave room for `count` items of at least `size` bytes.
pub(super) fn expect_in_header(input: &Input, count: u64, size: u64) -> Result<()> {
    input.expect(count.saturating_mul(size))?;
    require!(
        input.position + count * size <= MOST_HEADER_BYTES,
        "its header is over the limit of {MOST_HEADER_BYTES} bytes"
    );
    Ok(())
}

/// What metadata is made of.
pub(super) trait Field: Sized {
    /// The fewest bytes that one takes.
    const SIZE: u64;

    fn read(input: &mut Input, depth: usize) -> Result<Self>;

    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const SIZE: u64 = size_of::<Self>() as u64;

            fn read(input: &mut Input, _: usize) -> Result<Self> {
                input.value()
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

    fn read(input: &mut Input, _: usize) -> Result<Self> {
        input.value::<u8>()?.try_into().map_err(|_| damaged("a boolean is neither 0 nor 1"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Field for String {
    const SIZE: u64 = 8;

    fn read(input: &mut Input, _: usize) -> Result<Self> {
        let len = input.value()?;
        expect_in_header(input, len, 1)?;
        // Some vocabularies hold pieces of characters.
        Ok(String::from_utf8_lossy(&input.bytes(len)?).into_owned())
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        out.extend(self.as_bytes());
    }
}

fn read_list<T: Field>(input: &mut Input, depth: usize) -> Result<Vec<T>> {
    require!(depth < MOST_DEPTH, "its arrays are nested over {MOST_DEPTH} deep");
    let count = input.value()?;
    expect_in_header(input, count, T::SIZE)?;
    (0..count).map(|_| T::read(input, depth + 1)).collect()
}

macro_rules! values {
    ($($code:literal $variant:ident($type:ty),)*) => {
        /// One value of a GGUF file's metadata.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufValue {
            $(#[doc = concat!("One `", stringify!($type), "`.")] $variant($type),)*
        }

        /// A list of values of one type, in a GGUF file's metadata.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum GgufArray {
            $(#[doc = concat!("A list of `", stringify!($type), "`.")] $variant(Vec<$type>),)*
        }

        impl GgufValue {
            pub(super) fn read(input: &mut Input, code: u32) -> Result<Self> {
                match code {
                    $($code => Field::read(input, 0).map(Self::$variant),)*
                    _ => bail!(Format, "", "it has the unknown type {code}"),
                }
            }

            pub(super) fn write(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant(value) => {
                        u32::write(&$code, out);
                        value.write(out);
                    }
                )*}
            }
        }

        impl Field for GgufArray {
            const SIZE: u64 = 12;

            fn read(input: &mut Input, depth: usize) -> Result<Self> {
                match input.value::<u32>()? {
                    $($code => read_list(input, depth).map(Self::$variant),)*
                    code => bail!(Format, "", "it is a list of the unknown type {code}"),
                }
            }

            fn write(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant(items) => {
                        u32::write(&$code, out);
                        (items.len() as u64).write(out);
                        items.iter().for_each(|item| item.write(out));
                    }
                )*}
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
    8 String(String),
    9 Array(GgufArray),
    10 U64(u64),
    11 I64(i64),
    12 F64(f64),
}
