// Scalars, and arrays whose dtype is known only at run time. NVRTC has no standard headers, so all is here.
//
// As on the CPU, arithmetic is done in one of four wide types: i64, f32, f64 or c128. The others are widened
// as they are read and narrowed as they are written. All threads take the same branch, which costs little
// beside the load itself.
#pragma once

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
FN i64 div_ceil(i64 a, i64 b) { return (a + b - 1) / b; }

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

#ifdef __CUDACC__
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
#endif

FN f32 from_brain(u16 bits) { return bits_as<f32>(u32(bits) << 16); }

FN u16 to_brain(f32 value) {
  u32 bits = bits_as<u32>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// In the order of the Rust enum.
enum DType : i64 { BOOL, U8, U16, U32, I8, I16, I32, I64, F16, BF16, F32, F64, COMPLEX64, COMPLEX128 };

FN u16 to_half_precision(DType dtype, f32 value) { return dtype == F16 ? to_half(value) : to_brain(value); }
FN f32 from_half_precision(DType dtype, u16 bits) { return dtype == F16 ? from_half(bits) : from_brain(bits); }

template <class W>
constexpr DType dtype_of = is<W, i64> ? I64 : is<W, f32> ? F32 : is<W, f64> ? F64 : COMPLEX128;

// The rare dtypes. Keeping these two out of line keeps kernels small and quick to compile.
template <class W>
__device__ __noinline__ W read_any(const void* data, DType dtype, i64 i) {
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
__device__ __noinline__ void write_any(void* data, DType dtype, i64 i, W x) {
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

// Elements of any dtype, read and written as `W`. An absent operand tests false.
template <class W>
struct View {
  void* data;
  DType dtype;

  FN explicit operator bool() const { return data; }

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
};

// Elements whose dtype is certain to be `T`.
template <class T>
struct Exact {
  T* data;
  DType dtype;

  FN explicit operator bool() const { return data; }
  FN T& operator[](i64 i) const { return data[i]; }
};

// A few values that can be passed and returned together.
template <class T, int N>
struct Several {
  T items[N];

  FN T& operator[](int i) { return items[i]; }
  FN const T& operator[](int i) const { return items[i]; }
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
