// Elementary functions of complex numbers, by the CPU's formulas, which are Kahan's.
#pragma once
#include "types.cuh"

// Out of line, as each is long and has many callers.
#define ROUTINE __device__ __noinline__ inline

constexpr f64 LN_2 = 0.6931471805599453, LN_10 = 2.302585092994046;

FN f64 fabs(c128 z) { return hypot(z.re, z.im); }
FN c128 times_i(c128 z) { return {-z.im, z.re}; }
FN c128 over_i(c128 z) { return {z.im, -z.re}; }
FN c128 operator/(c128 z, f64 divisor) { return {z.re / divisor, z.im / divisor}; }

// `a * b`, but zero where `b` is, even if `a` is infinite.
FN f64 scaled(f64 a, f64 b) { return b == 0 && !is_nan(a) ? b * copysign(1.0, a) : a * b; }

ROUTINE c128 sqrt(c128 z) {
  if (fabs(z.im) == INF || z == 0) return {fabs(z.im), z.im};
  f64 larger = sqrt(0.5 * fabs(z.re) + 0.5 * fabs(z)), smaller = 0.5 * fabs(z.im) / larger;
  return z.re >= 0 ? c128(larger, copysign(smaller, z.im)) : c128(smaller, copysign(larger, z.im));
}

ROUTINE c128 exp(c128 z) {
  f64 radius = exp(z.re);
  return radius == 0 ? c128(0) : c128(radius * cos(z.im), scaled(radius, sin(z.im)));
}

ROUTINE c128 log(c128 z) { return {log(fabs(z)), atan2(z.im, z.re)}; }
FN c128 exp2(c128 z) { return exp(c128(z.re * LN_2, z.im * LN_2)); }
FN c128 log2(c128 z) { return log(z) / LN_2; }
FN c128 log10(c128 z) { return log(z) / LN_10; }

FN c128 expm1(c128 z) {
  f64 half = sin(0.5 * z.im);
  return {expm1(z.re) * cos(z.im) - 2 * half * half, exp(z).im};
}

FN c128 log1p(c128 z) {
  c128 far = log(c128(1 + z.re, z.im));
  return fabs(z) < 0.5 ? c128(0.5 * log1p(z.re * (2 + z.re) + z.im * z.im), far.im) : far;
}

// By squaring.
template <class T>
FN T whole_power(T base, u64 exponent) {
  T result = 1;
  for (; exponent; exponent /= 2, base = base * base) {
    if (exponent % 2) result = result * base;
  }
  return result;
}

FN c128 pow(c128 base, c128 exponent) {
  bool is_whole = exponent.im == 0 && exponent.re >= 0 && exponent.re <= 64 && exponent.re == trunc(exponent.re);
  return is_whole ? whole_power(base, exponent.re) : exp(exponent * log(base));
}

ROUTINE c128 sinh(c128 z) { return {sinh(z.re) * cos(z.im), scaled(cosh(z.re), sin(z.im))}; }
ROUTINE c128 cosh(c128 z) { return {cosh(z.re) * cos(z.im), scaled(sinh(z.re), sin(z.im))}; }

ROUTINE c128 tanh(c128 z) {
  if (fabs(z.re) > 40) return {copysign(1.0, z.re), 2 * sin(2 * z.im) * exp(-2 * fabs(z.re))};
  f64 t = tan(z.im), s = sinh(z.re), secant_squared = 1 + t * t;
  return c128(secant_squared * s * cosh(z.re), t) / (1 + secant_squared * s * s);
}

ROUTINE c128 asin(c128 z) {
  c128 a = sqrt(c128(1 - z.re, -z.im)), b = sqrt(c128(1 + z.re, z.im));
  return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}

ROUTINE c128 acos(c128 z) {
  c128 a = sqrt(c128(1 - z.re, -z.im)), b = sqrt(c128(1 + z.re, z.im));
  return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

ROUTINE c128 atanh(c128 z) {
  if (fabs(z) > 1e150) return {(c128(1) / z).re, copysign(PI / 2, z.im)};
  f64 x = fabs(z.re), y = z.im;
  return {copysign(0.25 * log1p(4 * x / ((1 - x) * (1 - x) + y * y)), z.re),
          0.5 * atan2(2 * y, (1 - x) * (1 + x) - y * y)};
}

FN c128 acosh(c128 z) {
  c128 angle = acos(z);
  return {fabs(angle.im), copysign(angle.re, z.im)};
}

FN c128 sin(c128 z) { return over_i(sinh(times_i(z))); }
FN c128 cos(c128 z) { return cosh(times_i(z)); }
FN c128 tan(c128 z) { return over_i(tanh(times_i(z))); }
FN c128 asinh(c128 z) { return over_i(asin(times_i(z))); }
FN c128 atan(c128 z) { return over_i(atanh(times_i(z))); }
