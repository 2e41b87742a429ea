// Scalars, and arrays whose dtype is known only at run time. NVRTC has no standard headers, so all is here.
//
// As on the CPU, arithmetic is done in one of four wide types: i64, f32, f64 or c128. The others are widened
// as they are read and narrowed as they are written.
#pragma once
#include "variant.cuh"

#define FN __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

template <class A, class B> constexpr bool is = false;
template <class A> constexpr bool is<A, A> = true;

template <class To, class From>
FN To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

constexpr f64 PI = 3.141592653589793;
constexpr i64 I64_MAX = 0x7fffffffffffffff, I64_MIN = -I64_MAX - 1;
#define INF bits_as<f32>(0x7f800000)
#define NOT_A_NUMBER bits_as<f32>(0x7fc00000)

template <class T> FN T least(T a, T b) { return b < a ? b : a; }
template <class T> FN T greatest(T a, T b) { return b > a ? b : a; }
template <class T> FN bool is_nan(T x) { return x != x; }
FN Index div_ceil(Index a, Index b) { return (a + b - 1) / b; }

struct c128 {
  f64 re, im;
  c128() = default;
  FN c128(f64 re, f64 im = 0) : re(re), im(im) {}
};

FN c128 operator-(c128 a) { return {-a.re, -a.im}; }
FN c128 operator+(c128 a, c128 b) { return {a.re + b.re, a.im + b.im}; }
FN c128 operator-(c128 a, c128 b) { return {a.re - b.re, a.im - b.im}; }
FN c128 operator*(c128 a, c128 b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
FN void operator+=(c128& a, c128 b) { a = a + b; }
FN bool operator==(c128 a, c128 b) { return a.re == b.re && a.im == b.im; }
FN bool operator!=(c128 a, c128 b) { return !(a == b); }

// Smith's method, which does not overflow in the square of the divisor.
FN c128 operator/(c128 a, c128 b) {
  if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.re)};
  if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
  f64 ratio = b.im / b.re, scale = b.re + b.im * ratio;
  return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
}

// Casts as the CPU does: an imaginary part is dropped, and floats saturate on their way to i64.
template <class To, class From>
FN To cast(From x) {
  if constexpr (is<From, c128> && !is<To, c128>) {
    return cast<To>(x.re);
  } else if constexpr (is<To, i64> && (is<From, f32> || is<From, f64>)) {
    return x != x ? 0 : x >= From(0x1p63) ? I64_MAX : x <= From(-0x1p63) ? I64_MIN : i64(x);
  } else {
    return To(x);
  }
}

FN f32 from_half(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

FN u16 to_half(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

FN f32 from_brain(u16 bits) { return bits_as<f32>(u32(bits) << 16); }

FN u16 to_brain(f32 value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  u32 bits = bits_as<u32>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// An exponential for the terms of a softmax, in half the instructions. Its error grows with the argument, but there a
// term is negligible beside the largest.
FN f32 quick_exp(f32 x) { return __expf(x); }
FN f64 quick_exp(f64 x) { return exp(x); }

// The lowest finite value. As the first maximum of a softmax, it spares that from subtracting infinities.
template <class W>
constexpr W LOWEST = is<W, f32> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;

// In the order of the Rust enum. The last is that of an operand that is left out.
enum DType : i64 { BOOL, U8, U16, U32, I8, I16, I32, I64, F16, BF16, F32, F64, COMPLEX64, COMPLEX128, ABSENT };

FN u16 to_half_precision(DType dtype, f32 value) { return dtype == F16 ? to_half(value) : to_brain(value); }
FN f32 from_half_precision(DType dtype, u16 bits) { return dtype == F16 ? from_half(bits) : from_brain(bits); }

template <class W>
constexpr DType dtype_of = is<W, i64> ? I64 : is<W, f32> ? F32 : is<W, f64> ? F64 : COMPLEX128;

template <class W>
FOR_ANY_DTYPE W read_any(const void* data, DType dtype, i64 i) {
  switch (dtype) {
    case BOOL: return W(((u8*)data)[i] != 0);
    case U8: return W(((u8*)data)[i]);
    case U16: return W(((u16*)data)[i]);
    case U32: return W(((u32*)data)[i]);
    case I8: return W(((i8*)data)[i]);
    case I16: return W(((i16*)data)[i]);
    case I32: return W(((i32*)data)[i]);
    case I64: return W(((i64*)data)[i]);
    case F16: return cast<W>(from_half(((u16*)data)[i]));
    case BF16: return cast<W>(from_brain(((u16*)data)[i]));
    case F32: return cast<W>(((f32*)data)[i]);
    case F64: return cast<W>(((f64*)data)[i]);
    case COMPLEX64: return cast<W>(c128(((f32*)data)[2 * i], ((f32*)data)[2 * i + 1]));
    default: return cast<W>(((c128*)data)[i]);
  }
}

template <class W>
FOR_ANY_DTYPE void write_any(void* data, DType dtype, i64 i, W x) {
  switch (dtype) {
    case BOOL: ((u8*)data)[i] = x != W(0); break;
    case U8: case I8: ((u8*)data)[i] = cast<i64>(x); break;
    case U16: case I16: ((u16*)data)[i] = cast<i64>(x); break;
    case U32: case I32: ((u32*)data)[i] = cast<i64>(x); break;
    case I64: ((i64*)data)[i] = cast<i64>(x); break;
    case F16: ((u16*)data)[i] = to_half(cast<f32>(x)); break;
    case BF16: ((u16*)data)[i] = to_brain(cast<f32>(x)); break;
    case F32: ((f32*)data)[i] = cast<f32>(x); break;
    case F64: ((f64*)data)[i] = cast<f64>(x); break;
    case COMPLEX64: ((f32*)data)[2 * i] = cast<f32>(x), ((f32*)data)[2 * i + 1] = cast<c128>(x).im; break;
    default: ((c128*)data)[i] = cast<c128>(x);
  }
}

// A few values that can be passed and returned together.
template <class T, int N>
struct Several {
  T items[N];

  FN T& operator[](int i) { return items[i]; }
  FN const T& operator[](int i) const { return items[i]; }
};

// Neighbouring elements, which one thread takes together.
template <class T>
using Pack = Several<T, PACK>;

// The pack whose element `i` is `f(i)`.
template <class F>
FN auto pack_of(F f) {
  Pack<decltype(f(0))> values;
#pragma unroll
  for (int i = 0; i < PACK; i++) values[i] = f(i);
  return values;
}

template <class T>
FN Pack<T> repeated(T value) {
  return pack_of([=](int) { return value; });
}

// `SIZE` bytes that move in as few instructions as their alignment allows.
template <int SIZE, int ALIGNMENT = (SIZE < 16 ? SIZE : 16)>
struct alignas(ALIGNMENT) Aligned {
  u32 words[SIZE / 4];
};
template <> struct Aligned<1> { u8 byte; };
template <> struct Aligned<2> { u16 bytes; };

// The pack at `offset`, which is a multiple of its length.
template <class T>
FN Pack<T> read_pack(const void* data, i64 offset) {
  Aligned<sizeof(Pack<T>)> bytes = *(const Aligned<sizeof(Pack<T>)>*)((const T*)data + offset);
  return bits_as<Pack<T>>(bytes);
}

template <class T>
FN void write_pack(void* data, i64 offset, Pack<T> values) {
  *(Aligned<sizeof values>*)((T*)data + offset) = bits_as<Aligned<sizeof values>>(values);
}

// Elements of any dtype, read and written as `W`. An absent operand tests false.
template <class W>
struct View {
  void* data;
  DType dtype;

  FN explicit operator bool() const { return dtype != ABSENT; }

  FN W operator[](i64 i) const {
    if (dtype == dtype_of<W>) return ((W*)data)[i];
    if constexpr (is<W, f32>) {
      if (dtype == F16 || dtype == BF16) return from_half_precision(dtype, ((u16*)data)[i]);
    }
    return read_any<W>(data, dtype, i);
  }

  FN void set(i64 i, W x) const {
    if (dtype == dtype_of<W>) return void(((W*)data)[i] = x);
    if constexpr (is<W, f32>) {
      if (dtype == F16 || dtype == BF16) return void(((u16*)data)[i] = to_half_precision(dtype, x));
    }
    write_any(data, dtype, i, x);
  }

  // The pack at `offset`. With a `step` of zero, it is the element there, repeated. Otherwise the dtype is one of those
  // that `variant.rs` lets a pack have.
  FN Pack<W> load(i64 offset, i64 step = 1) const {
    if (PACK == 1 || step == 0) return repeated((*this)[offset]);
    auto converted = [](auto stored, auto convert) {
      return pack_of([&](int i) { return cast<W>(convert(stored[i])); });
    };
    auto same = [](auto value) { return value; };
    switch (dtype) {
      case BOOL: return converted(read_pack<u8>(data, offset), [](u8 byte) { return byte != 0; });
      case I64: return converted(read_pack<i64>(data, offset), same);
      case F16: return converted(read_pack<u16>(data, offset), [](u16 bits) { return from_half(bits); });
      case BF16: return converted(read_pack<u16>(data, offset), [](u16 bits) { return from_brain(bits); });
      case F32: return converted(read_pack<f32>(data, offset), same);
      default: return converted(read_pack<f64>(data, offset), same);
    }
  }

  FN void store(i64 offset, Pack<W> x) const {
    if (PACK == 1) return set(offset, x[0]);
    auto write = [&](auto convert) { write_pack(data, offset, pack_of([&](int i) { return convert(x[i]); })); };
    switch (dtype) {
      case BOOL: return write([](W value) { return u8(value != W(0)); });
      case I64: return write([](W value) { return cast<i64>(value); });
      case F16: return write([](W value) { return to_half(cast<f32>(value)); });
      case BF16: return write([](W value) { return to_brain(cast<f32>(value)); });
      case F32: return write([](W value) { return cast<f32>(value); });
      default: return write([](W value) { return cast<f64>(value); });
    }
  }
};

// Elements whose dtype is certain to be `T`.
template <class T>
struct Exact {
  T* data;
  DType dtype;

  FN explicit operator bool() const { return dtype != ABSENT; }
  FN T& operator[](i64 i) const { return data[i]; }
  FN Pack<T> load(i64 offset, i64 step = 1) const {
    return PACK == 1 || step == 0 ? repeated(data[offset]) : read_pack<T>(data, offset);
  }
  FN void store(i64 offset, Pack<T> x) const { write_pack(data, offset, x); }
};

// The first position below `len` for which `is_before` is false, given that it is true of all before that one.
template <class F>
FN i64 partition_point(i64 len, F is_before) {
  i64 low = 0, high = len;
  while (low < high) {
    i64 middle = low + (high - low) / 2;
    if (is_before(middle)) low = middle + 1; else high = middle;
  }
  return low;
}

// Column-major matrices as BLAS describes them: `ld` between columns and `stride` between matrices.
template <class W>
struct Matrices {
  View<W> data;
  i64 transposed, ld, stride;
};
