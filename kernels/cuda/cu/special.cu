// The element-wise special functions. Those that CUDA lacks are computed in double precision.
#include "complex.cuh"
#include "map.cuh"

constexpr f64 EPSILON = 0x1p-53, ROOT_HALF = 0.7071067811865476;

ROUTINE f64 log_ndtr(f64 x) {
  return x < -1 ? log(erfcx(-x * ROOT_HALF) / 2) - x * x / 2 : log1p(-erfc(x * ROOT_HALF) / 2);
}

// The modified Bessel function of order 0 or 1, times exp(-|x|): by its power series, and from 20 on by its
// asymptotic one, whose error is about exp(-2 |x|).
ROUTINE f64 scaled_bessel(int order, f64 x) {
  f64 size = fabs(x), term = 1, sum = 1;
  for (int k = 1; k <= 40 && fabs(term) > EPSILON * sum; k++, sum += term) {
    term *= size < 20 ? size * size / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
  }
  if (size < 20) return sum * exp(-size) * (order ? x / 2 : 1);
  return sum / sqrt(2 * PI * size) * (order ? copysign(1.0, x) : 1);
}

// In two steps, as exp(|x|) overflows a little sooner than the result.
FN f64 bessel(int order, f64 x) { return scaled_bessel(order, x) * exp(fabs(x) / 2) * exp(fabs(x) / 2); }

// The sum of 1 / (x + k)^s over all k from 0, for positive x: ten terms, and Euler and Maclaurin's formula for the
// rest. For s = 1, where it diverges, it is minus the digamma function.
ROUTINE f64 hurwitz(f64 s, f64 x) {
  // Each Bernoulli number B(2j) over (2j)!.
  const f64 weights[] = {1 / 12.0, -1 / 720.0, 1 / 30240.0, -1 / 1209600.0, 1 / 47900160.0, -691 / 1307674368000.0,
                         1 / 74724249600.0, -3617 / 10670622842880000.0};
  f64 sum = 0;
  for (int k = 0; k < 10; k++, x += 1) sum += pow(x, -s);
  sum += (s == 1 ? -log(x) : pow(x, 1 - s) / (s - 1)) + pow(x, -s) / 2;
  f64 factor = s * pow(x, -s - 1);
  for (f64 weight : weights) sum += weight * factor, factor *= (s + 1) * (s + 2) / (x * x), s += 2;
  return sum;
}

ROUTINE f64 polygamma(f64 order, f64 x) {
  f64 s = order + 1, sign = fmod(s, 2.0) == 0 ? 1 : -1, part = x - floor(x);
  if (order == 0 && x <= 0 && !(part > 0)) return x == 0 ? copysign(f64(INF), -x) : NOT_A_NUMBER;
  if (x <= 0 && part == 0) return sign * INF;
  // The terms at negative arguments are the difference of two sums over positive ones.
  f64 sum = x < 0 ? hurwitz(s, part) + sign * (hurwitz(s, 1 - part) - hurwitz(s, 1 - x)) : hurwitz(s, x);
  return sign * tgamma(s) * sum;
}

// The regularised incomplete gamma function, from zero to x or from x on.
ROUTINE f64 incomplete_gamma(bool upper, f64 a, f64 x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == INF))) return NOT_A_NUMBER;
  if (a == 0 || x == INF) return !upper;
  if (x == 0 || a == INF) return upper;
  // Both expansions take about sqrt(a) steps. Wilson and Hilferty's normal approximation errs by about 1 / a.
  if (a > 1e7) return erfc((upper ? 3 : -3) * (cbrt(x / a) - 1 + 1 / (9 * a)) * sqrt(a / 2)) / 2;
  f64 front = exp(a * log(x) - x - lgamma(a));
  if (x < a + 1) {
    f64 sum = 0;
    for (f64 k = a, term = 1 / a; term > EPSILON * sum; k += 1, term *= x / k) sum += term;
    return upper ? 1 - front * sum : front * sum;
  }
  // Legendre's continued fraction, by Lentz's method.
  f64 b = x + 1 - a, c = INF, d = 1 / b, fraction = d, change = 0;
  for (f64 k = 1; k < 1e5 && fabs(change - 1) > 4 * EPSILON; k += 1, fraction *= change) {
    b += 2, d = 1 / (b + k * (a - k) * d), c = b + k * (a - k) / c;
    change = c * d;
  }
  return upper ? front * fraction : 1 - front * fraction;
}

// How log x must move with a for the incomplete gamma function to stay as it is. The CPU's `gamma.rs` explains the three
// methods and their bounds.
ROUTINE f64 gamma_log_slope(f64 a, f64 log_x) {
  f64 x = exp(log_x), offset = x / a - 1;
  if (a < 0 || offset != offset) return NOT_A_NUMBER;
  if (x == INF || a == INF) return 0;
  if (a > 1e5 && fabs(offset) < 0.03) {
    f64 leading = offset == 0 ? 1 : log1p(offset) / offset;
    return (leading + (1 / 6.0 - offset / 12 + offset * offset / 20) / a) / a;
  }
  if (x < a + 1) {
    f64 weight = polygamma(0, a + 1) - log_x, sum = 0;
    for (f64 shape = a + 1, term = 1; term > EPSILON / 4; shape += 1) {
      sum += term * weight;
      term *= x / shape;
      weight += 1 / shape;
    }
    return sum / a;
  }
  f64 b = x + 1 - a, c = INF, c_rate = 0, d = 1 / b, d_rate = d, fraction = d, rate = d;
  for (f64 k = 1; k < 1e5; k += 1) {
    f64 numerator = k * (a - k);
    b += 2;
    f64 next_d = 1 / (b + numerator * d), next_c = b + numerator / c;
    d_rate = (1 - (k + numerator * d_rate) * d) * next_d;
    c_rate = ((k - numerator * c_rate) / c - 1) / next_c;
    c = next_c, d = next_d;
    fraction *= c * d;
    rate += c_rate + d_rate;
    if (fabs(c * d - 1) + fabs(c_rate + d_rate) < 8 * EPSILON) break;
  }
  return fraction * (log_x - polygamma(0, a) + rate);
}

UNARY(Erf, floating, erf(x))
UNARY(Erfc, floating, erfc(x))
UNARY(Erfcx, floating, erfcx(x))
UNARY(Erfinv, floating, erfinv(x))
UNARY(Ndtri, floating, normcdfinv(x))
UNARY(LogNdtr, floating, log_ndtr(x))
UNARY(Logit, floating, log(x / (1 - x)))
UNARY(Entr, floating, x < 0 ? -INF : x == 0 ? 0 : -x * log(x))
UNARY(Lgamma, floating, lgamma(x))
BINARY(Polygamma, floating, polygamma(b, a))
BINARY(Igamma, floating, incomplete_gamma(false, a, b))
BINARY(Igammac, floating, incomplete_gamma(true, a, b))
BINARY(GammaLogSlope, floating, gamma_log_slope(a, b))
UNARY(I0, floating, bessel(0, x))
UNARY(I0e, floating, scaled_bessel(0, x))
UNARY(I1, floating, bessel(1, x))
UNARY(I1e, floating, scaled_bessel(1, x))
