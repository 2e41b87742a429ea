// The element-wise ops: one line for each line of the CPU's table, but for those in `special.cu`.
#include "complex.cuh"
#include "map.cuh"

// Integers must not take the way through `double` that C++ would give them.
FN i64 fabs(i64 x) { return x < 0 ? -u64(x) : x; }
FN i64 floor(i64 x) { return x; }
FN i64 ceil(i64 x) { return x; }
FN i64 trunc(i64 x) { return x; }
FN i64 rint(i64 x) { return x; }

// A negative power is the reciprocal, truncated.
FN i64 pow(i64 base, i64 exponent) {
  return exponent < 0 && fabs(base) != 1 ? 0 : whole_power<u64>(base, fabs(exponent));
}

// The quotient rounded toward zero, and what it leaves.
FN i64 quotient(Work work, i64 a, i64 b) { return !work.check_divisor(b) ? 0 : b == -1 ? -u64(a) : a / b; }
FN i64 rest(Work work, i64 a, i64 b) { return a - u64(quotient(work, a, b)) * b; }
template <class W> FN W quotient(Work, W a, W b) { return trunc(a / b); }
template <class W> FN W rest(Work, W a, W b) { return fmod(a, b); }

template <class W> FN bool opposes(W rest, W divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }
template <class W> FN W toward(W divisor, W rest) { return opposes(rest, divisor) ? rest + divisor : rest; }

FN i64 floor_divide(Work work, i64 a, i64 b) { return quotient(work, a, b) - opposes(rest(work, a, b), b); }

// Python's `//`. It starts from the exact remainder, since 1 / 0.1 rounds up to 10 although 0.1 fits only 9 times.
template <class W>
FN W floor_divide(Work, W a, W b) {
  f64 left = fmod(a, b);
  return b == 0 ? a / b : copysign(W(round((a - left) / b - opposes<f64>(left, b))), a / b);
}

FN i64 gcd(i64 a, i64 b) {
  u64 larger = fabs(a), smaller = fabs(b);
  for (u64 next; smaller; larger = smaller, smaller = next) next = larger % smaller;
  return larger;
}

template <class W>
FN W exponent_of(W x) {
  int exponent;
  frexp(x, &exponent);
  return fabs(x) < INF ? exponent : 0;
}

template <class W> FN W maximum(W a, W b) { return a < b || is_nan(b) ? b : a; }
template <class W> FN W minimum(W a, W b) { return a > b || is_nan(b) ? b : a; }

// A NaN stays, and a bound that is NaN has no effect.
template <class W>
FN W clamp(W x, W low, W high) {
  W raised = x < low ? low : x;
  return raised > high ? high : raised;
}

// `a - b`, which is zero for equal infinities too.
template <class W> FN W gap(W a, W b) { return a == b ? 0 : a - b; }

template <class W>
FN W huber(W error, W delta) {
  W limited = clamp(error, -delta, delta);
  return (error - limited / 2) * limited;
}

// `x * logarithm`, where the logarithm is of `y`. A zero weight gives zero unless `y` is NaN.
template <class W> FN W weighted(W x, W y, W logarithm) { return x == 0 && !is_nan(y) ? 0 : x * logarithm; }

template <class W> FN W sigmoid(W x) { return 1 / (1 + exp(-x)); }
FN c128 sigmoid(c128 z) { return z.re < 0 ? exp(z) / (exp(z) + 1) : c128(1) / (exp(-z) + 1); }

// The standard normal distribution function and density, for GELU.
FN f64 normal_cdf(f64 x) { return erfc(x * -0.7071067811865476) / 2; }
template <class W> FN W normal_pdf(W x) { return quick_exp(x * x * W(-0.5)) * W(0.3989422804014327); }

// `erfc` would take twice as long as the memory traffic. This has the CPU's polynomial for the logarithm of the tail.
// Its error is a few units in the last place of 1, not of the result.
FN f32 normal_cdf(f32 x) {
  constexpr f32 TERMS[] = {-9.335770627e-7, 1.598023424e-5,  -7.306944555e-5, -4.123781276e-4, 7.423120032e-3,
                           -5.274348706e-2, -4.591269404e-1, -1.151115204,    -9.999997908e-1};
  f32 power = TERMS[0];
#pragma unroll
  for (int i = 1; i < 9; i++) power = power * fabs(x) + TERMS[i];
  f32 tail = exp2f(power);
  return x < 0 ? tail : 1 - tail;
}

// The approximate GELU is x sigmoid(u), where u = LINEAR x + CUBIC x^3.
constexpr f64 LINEAR = 1.5957691216057308, CUBIC = 0.044715 * LINEAR;
template <class W> FN W gelu_gate(W x) { return sigmoid(x * (W(LINEAR) + W(CUBIC) * x * x)); }

// The derivative of x sigmoid(u), from the value of the sigmoid and the derivative of u.
template <class W> FN W gated_slope(W x, W gate, W slope) { return gate + x * (gate * (1 - gate) * slope); }

// softplus(x) - max(x, 0), which never overflows.
template <class W> FN W softplus_excess(W x) { return log1p(exp(-fabs(x))); }

template <class W> FN W hardsigmoid(W x) { return x < -3 ? 0 : x > 3 ? 1 : (x + 3) / 6; }
template <class W> FN W mish_gate(W x) { return tanh(log1p(exp(x))); }

// Signs and rounding
UNARY(Neg, any, -x)
UNARY(Conj, complex, x.re, -x.im)
UNARY(Abs, real, fabs(x))
UNARY(Sign, real, (x > 0) - (x < 0))
BINARY(CopySign, floating, copysign(a, b))
UNARY(Floor, real, floor(x))
UNARY(Ceil, real, ceil(x))
UNARY(Trunc, real, trunc(x))
UNARY(Round, real, rint(x))

// Arithmetic
BINARY(Add, any, a + b)
BINARY(Sub, any, a - b)
BINARY(Mul, any, a * b)
BINARY(Div, inexact, a / b)
BINARY(FloorDivide, real, floor_divide(work, a, b))
BINARY(TruncDivide, real, quotient(work, a, b))
BINARY(Remainder, real, toward(b, rest(work, a, b)))
BINARY(Fmod, real, rest(work, a, b))
TERNARY(AddMul, any, a + b * c)
TERNARY(Lerp, inexact, fabs(c) < 0.5f ? a + c * (b - a) : b + (c - 1) * (b - a))
BINARY(SquaredError, floating, (a - b) * (a - b))
TERNARY(Huber, floating, huber(a - b, c))
TERNARY(HuberSlope, floating, clamp(a - b, -c, c))
BINARY(Maximum, real, maximum(a, b))
BINARY(Minimum, real, minimum(a, b))
BINARY(ClampMin, real, maximum(a, b))
BINARY(ClampMax, real, minimum(a, b))
TERNARY(Clamp, floating, clamp(a, b, c))
TERNARY(NanToNum, floating, fabs(a) < INF ? a : is_nan(a) ? b : a < 0 ? -c : c)

// Powers and logarithms
BINARY(Pow, any, pow(a, b))
UNARY(Sqrt, inexact, sqrt(x))
UNARY(Rsqrt, inexact, W(1) / sqrt(x))
BINARY(Hypot, floating, hypot(a, b))
UNARY(Exp, inexact, exp(x))
UNARY(Exp2, inexact, exp2(x))
UNARY(Expm1, inexact, expm1(x))
UNARY(Log, inexact, log(x))
UNARY(Log2, inexact, log2(x))
UNARY(Log10, inexact, log10(x))
UNARY(Log1p, inexact, log1p(x))
BINARY(LogAddExp, floating, maximum(a, b) + softplus_excess(gap(a, b)))
BINARY(Xlogy, floating, weighted(a, b, log(b)))
BINARY(Xlog1py, floating, weighted(a, b, log1p(b)))
BINARY(Ldexp, floating, ldexp(a, int(greatest(least(cast<i64>(b), 9999ll), -9999ll))))
UNARY(Exponent, floating, exponent_of(x))

// Trigonometric and hyperbolic functions
UNARY(Sin, inexact, sin(x))
UNARY(Cos, inexact, cos(x))
UNARY(Tan, inexact, tan(x))
UNARY(Asin, inexact, asin(x))
UNARY(Acos, inexact, acos(x))
UNARY(Atan, inexact, atan(x))
BINARY(Atan2, floating, atan2(a, b))
UNARY(Sinh, inexact, sinh(x))
UNARY(Cosh, inexact, cosh(x))
UNARY(Tanh, inexact, tanh(x))
UNARY(Asinh, inexact, asinh(x))
UNARY(Acosh, inexact, acosh(x))
UNARY(Atanh, inexact, atanh(x))

// Activations
UNARY(Relu, real, x < 0 ? 0 : x)
BINARY(LeakyRelu, floating, a > 0 ? a : a * b)
BINARY(Elu, floating, a > 0 ? a : b * expm1(a))
UNARY(Sigmoid, inexact, sigmoid(x))
UNARY(Silu, floating, x / (1 + exp(-x)))
UNARY(Softplus, floating, fmax(x, W(0)) + softplus_excess(x))
UNARY(LogSigmoid, floating, fmin(x, W(0)) - softplus_excess(x))
UNARY(Gelu, floating, x * normal_cdf(x))
UNARY(GeluTanh, floating, x * gelu_gate(x))
UNARY(Relu6, floating, x < 0 ? 0 : x > 6 ? 6 : x)
UNARY(Hardsigmoid, floating, hardsigmoid(x))
UNARY(Hardswish, floating, hardsigmoid(x) * x)
UNARY(Mish, floating, x * mish_gate(x))

// Derivatives in one pass, from the gradient `a` and the op's input or output `b`
TERNARY(SquaredErrorBackward, floating, (a + a) * (b - c))
TERNARY(ClampMinBackward, floating, b > c ? a : 0)
TERNARY(ClampMaxBackward, floating, b < c ? a : 0)
TERNARY(LogAddExpBackward, floating, a * sigmoid(gap(b, c)))
BINARY(ReluBackward, floating, b <= 0 ? 0 : a)
TERNARY(LeakyReluBackward, floating, b > 0 ? a : a * c)
TERNARY(EluBackward, floating, b > 0 ? a : a * (c * exp(b)))
BINARY(TanhBackward, inexact, a * (W(1) - b * b))
BINARY(SigmoidBackward, inexact, a * b * (W(1) - b))
BINARY(SiluBackward, floating, a * gated_slope(b, sigmoid(b), W(1)))
BINARY(GeluBackward, floating, a * (normal_cdf(b) + b * normal_pdf(b)))
BINARY(GeluTanhBackward, floating, a * gated_slope(b, gelu_gate(b), W(LINEAR) + W(3 * CUBIC) * b * b))
BINARY(Relu6Backward, floating, b > 0 && b < 6 ? a : 0)
BINARY(HardsigmoidBackward, floating, fabs(b) < 3 ? a / 6 : 0)
BINARY(HardswishBackward, floating, b <= -3 ? 0 : b < 3 ? a * (b / 3 + W(0.5)) : a)
BINARY(MishBackward, floating, a * (mish_gate(b) + b * sigmoid(b) * (1 - mish_gate(b) * mish_gate(b))))

// Integers and bits
BINARY(BitAnd, integer, a & b)
BINARY(BitOr, integer, a | b)
BINARY(BitXor, integer, a ^ b)
BINARY(Shl, integer, u64(b) < 64 ? u64(a) << b : 0)
BINARY(Shr, integer, a >> least<u64>(b, 63))
BINARY(Gcd, integer, gcd(a, b))
BINARY(Lcm, integer, a == 0 ? 0 : fabs(i64(u64(a / gcd(a, b)) * b)))

// Comparison and choice
BINARY(Eq, any, a == b)
BINARY(Ne, any, a != b)
BINARY(Lt, real, a < b)
BINARY(Le, real, a <= b)
BINARY(Gt, real, a > b)
BINARY(Ge, real, a >= b)
UNARY(SignBit, real, bits_as<i64>(f64(x)) < 0)
TERNARY(Where, any, a == W(0) ? c : b)
