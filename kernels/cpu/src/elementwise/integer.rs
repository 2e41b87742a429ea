//! The table's longer functions of integers. They wrap on overflow.

pub(super) fn floor_divide(a: i64, b: i64) -> i64 {
    a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}

/// A negative power is the reciprocal, truncated.
pub(super) fn pow(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let mut result = 1i64;
    let mut bits = exponent.unsigned_abs();
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        bits >>= 1;
    }
    result
}

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    let mut a = a.unsigned_abs();
    let mut b = b.unsigned_abs();
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a as i64
}

pub(super) fn lcm(a: i64, b: i64) -> i64 {
    a.checked_div(gcd(a, b)).map_or(0, |share| share.wrapping_mul(b).wrapping_abs())
}
