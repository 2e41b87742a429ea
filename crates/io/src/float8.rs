//! The floating-point formats of one byte, whose every value is also an `f32`.

/// A format is named for its bits of exponent and mantissa. `fn` means that it has no infinity, `uz` that it has no
/// negative zero, and `u` that it has no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Float8 {
    E4m3fn,
    E4m3fnuz,
    E5m2,
    E5m2fnuz,
    E5m3fnu,
    E8m0fnu,
}

impl Float8 {
    /// The value of each byte.
    pub(crate) fn table(self) -> [f32; 256] {
        std::array::from_fn(|byte| self.decode(byte as u8) as f32)
    }

    fn decode(self, byte: u8) -> f64 {
        let sign = if byte < 0x80 { 1.0 } else { -1.0 };
        let unsigned = byte & 0x7f;
        match self {
            Self::E4m3fn if unsigned == 0x7f => f64::NAN,
            Self::E4m3fn => sign * magnitude(unsigned, 3, 7),
            Self::E5m2 if unsigned > 0x7c => f64::NAN,
            Self::E5m2 if unsigned == 0x7c => sign * f64::INFINITY,
            Self::E5m2 => sign * magnitude(unsigned, 2, 15),
            Self::E4m3fnuz | Self::E5m2fnuz if byte == 0x80 => f64::NAN,
            Self::E4m3fnuz => sign * magnitude(unsigned, 3, 8),
            Self::E5m2fnuz => sign * magnitude(unsigned, 2, 16),
            Self::E5m3fnu | Self::E8m0fnu if byte == 0xff => f64::NAN,
            Self::E5m3fnu => magnitude(byte, 3, 15),
            Self::E8m0fnu => power_of_two(i32::from(byte) - 127),
        }
    }
}

/// The value of a biased exponent followed by a mantissa. As in IEEE 754, an exponent of 0 marks a subnormal.
fn magnitude(bits: u8, mantissa_bits: i32, bias: i32) -> f64 {
    let exponent = i32::from(bits) >> mantissa_bits;
    let leading_one = 1 << mantissa_bits;
    let mantissa = i32::from(bits) % leading_one;
    let significand = if exponent == 0 { mantissa } else { leading_one + mantissa };
    f64::from(significand) * power_of_two(exponent.max(1) - bias - mantissa_bits)
}

/// Exact, which `powi` does not promise to be.
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
