//! Codes that are packed into words, and GGML's block formats.

use tapegrad_tensor::ops::{QFormat, QTensor};
use tapegrad_tensor::{DType, Result, Tensor};

use super::shape::padded;
use super::{operators, positions};
use crate::format::{refuse, require};
use crate::import::call::{Call, checked, given};

operators! {
    "Pack" ("axis bits group_size output_type radix") => |call| pack(call);
    "Unpack" ("axis bits group_size radix") => |call| unpack(call);
    "DequantizePacked" ("format output_dtype shape") => |call| dequantize(call);
}

/// So many codes are the digits of one number, which takes so many bits.
struct Groups {
    radix: i64,
    len: usize,
    bits: usize,
}

impl Groups {
    fn of(call: &Call<'_>) -> Result<Self> {
        let (radix, len) = match call.optional_int("bits")? {
            Some(bits @ 1..=8) => (1 << bits, 1),
            Some(bits) => refuse!("a code cannot have {bits} bits"),
            None => (checked("radix", call.count("radix", None)?, 2)?, call.count("group_size", None)?),
        };
        let Some(numbers) = radix.checked_pow(len as u32) else {
            refuse!("{len} digits of radix {radix} pass 63 bits")
        };
        Ok(Self { radix, len: len as usize, bits: (numbers - 1).ilog2() as usize + 1 })
    }
}

fn powers(radix: i64, len: usize, like: &Tensor) -> Result<Tensor> {
    Tensor::new((0..len as u32).map(|place| radix.pow(place)).collect::<Vec<_>>())?.to(like.device())
}

/// Makes one number of every `len` digits of the last dimension, the least significant first.
fn joined(digits: &Tensor, radix: i64, len: usize) -> Result<Tensor> {
    let count = digits.size(-1)?.div_ceil(len);
    let whole = padded(digits, &[[0, (count * len - digits.size(-1)?) as i64]], 0)?;
    whole.unflatten(-1, [count, len])?.mul(powers(radix, len, digits)?)?.sum(-1)
}

/// The reverse of [`joined`].
fn digits(numbers: &Tensor, radix: i64, len: usize) -> Result<Tensor> {
    numbers.unsqueeze(-1)?.floor_divide(powers(radix, len, numbers)?)?.remainder(radix)?.flatten(-2, -1)
}

fn pack(call: &Call<'_>) -> Result<Tensor> {
    let codes = call.input(0)?;
    let dim = call.axis("axis", -1, &codes)?;
    let groups = Groups::of(call)?;
    let word = call.dtype("output_type")?.unwrap_or(DType::U8);
    require!(matches!(word, DType::U8 | DType::U32), "it cannot pack into {word}");
    let numbers = joined(&codes.movedim(dim, -1)?.to(DType::I64)?, groups.radix, groups.len)?;
    joined(&digits(&numbers, 2, groups.bits)?, 2, 8 * word.size())?.to(word)?.movedim(-1, dim)
}

fn unpack(call: &Call<'_>) -> Result<Tensor> {
    let words = call.input(0)?;
    require!(matches!(words.dtype(), DType::U8 | DType::U32), "it cannot unpack {}", words.dtype());
    let dim = call.axis("axis", -1, &words)?;
    let groups = Groups::of(call)?;
    let count = checked("count", call.number(1)?, 0)? as usize;
    let bits = digits(&words.movedim(dim, -1)?.to(DType::I64)?, 2, 8 * words.element_size())?;
    let numbers = joined(&bits.narrow(-1, 0, count.div_ceil(groups.len).saturating_mul(groups.bits))?, 2, groups.bits)?;
    digits(&numbers, groups.radix, groups.len)?.narrow(-1, 0, count)?.to(DType::U8)?.movedim(-1, dim)
}

/// The sixteen levels of GGML's `IQ4_NL`.
const IQ4_LEVELS: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
/// The values of a 4-bit float with two bits of exponent.
const FP4_LEVELS: [f32; 16] = [0., 0.5, 1., 1.5, 2., 3., 4., 6., 0., -0.5, -1., -1.5, -2., -3., -4., -6.];

fn dequantize(call: &Call<'_>) -> Result<Tensor> {
    let bytes = call.input(0)?;
    let name = given(call.text("format")?, "format")?;
    let values = match (name, name.strip_prefix("gguf:").and_then(|name| name.parse::<QFormat>().ok())) {
        ("gguf:iq4_nl", _) => {
            looked_up(&bytes, 2, &IQ4_LEVELS, |scales| scales.view_dtype(DType::F16)?.to(DType::F32))?
        }
        ("gguf:mxfp4", _) => looked_up(&bytes, 1, &FP4_LEVELS, |exponents| exponents.to(DType::F64)?.sub(127)?.exp2())?,
        (_, Some(format)) => QTensor::from_blocks(bytes, format)?.dequantize()?,
        (_, None) => refuse!("tapegrad lacks the format {name:?}"),
    };
    values
        .to(DType::F32)?
        .reshape(given(call.ints("shape")?, "shape")?)?
        .to(call.dtype("output_dtype")?.unwrap_or(DType::F32))
}

/// Decodes blocks that hold a scale in `scale_bytes`, and then 32 indices of `levels`: the first 16 in the low halves
/// of bytes.
fn looked_up(
    bytes: &Tensor,
    scale_bytes: usize,
    levels: &[f32],
    scale: fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let blocks = bytes.unflatten(0, [-1, scale_bytes as i64 + 16])?;
    let shifts = positions(2, bytes)?.mul(4)?.unsqueeze(1)?;
    let indices =
        blocks.slice(1, scale_bytes..)?.unsqueeze(1)?.bitwise_right_shift(shifts)?.bitwise_and(15)?.flatten(1, 2)?;
    Tensor::new(levels)?.to(bytes.device())?.take(indices)?.mul(scale(&blocks.slice(1, ..scale_bytes)?)?)
}
