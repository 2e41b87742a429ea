// The loop under every element-wise kernel.
#pragma once
#include "work.cuh"

// Neighbouring elements that a thread moves with one instruction.
constexpr int PACK = 4;

template <class T>
struct alignas(sizeof(T) * PACK < 16 ? sizeof(T) * PACK : 16) Pack : Several<T, PACK> {};

// Packs hold `W`, a half-precision type or booleans.
template <class W>
FN Several<W, PACK> read_pack(View<W> x, i64 offset) {
  if (x.dtype == dtype_of<W>) return Pack<W>(*(Pack<W>*)((W*)x.data + offset));
  Several<W, PACK> values;
  if (x.dtype == BOOL) {
    Pack<u8> bits = *(Pack<u8>*)((u8*)x.data + offset);
    for (int i = 0; i < PACK; i++) values[i] = W(bits[i] != 0);
  } else {
    Pack<u16> bits = *(Pack<u16>*)((u16*)x.data + offset);
    for (int i = 0; i < PACK; i++) values[i] = cast<W>(from_half_precision(x.dtype, bits[i]));
  }
  return values;
}

template <class W>
FN void write_pack(View<W> y, i64 offset, Pack<W> values) {
  if (y.dtype == dtype_of<W>) {
    *(Pack<W>*)((W*)y.data + offset) = values;
  } else if (y.dtype == BOOL) {
    Pack<u8> bits;
    for (int i = 0; i < PACK; i++) bits[i] = values[i] != W(0);
    *(Pack<u8>*)((u8*)y.data + offset) = bits;
  } else {
    Pack<u16> bits;
    for (int i = 0; i < PACK; i++) bits[i] = to_half_precision(y.dtype, cast<f32>(values[i]));
    *(Pack<u16>*)((u16*)y.data + offset) = bits;
  }
}

// An array, or a constant that came with the launch.
template <class W>
struct Operand {
  View<W> array;
  c128 number;
  i64 integer;

  FN W constant() const { return is<W, i64> ? cast<W>(integer) : cast<W>(number); }
};

// `N` inputs and an output of one shape. If `packed`, an item of work is a pack: along the innermost dimension
// each input is then either constant or, like the output, contiguous and aligned.
template <class W, int N>
struct Map {
  Operand<W> inputs[N];
  View<W> output;
  Walk<N + 1> walk;
  i64 packed;

  // Writes `f(values)`, where `values` holds one element of each input.
  template <class F>
  FN void run(Work work, F f) const {
    // Other types are too rare to be worth four copies of `f`.
    constexpr int MOST = is<W, f32> ? PACK : 1;
    bool is_pack = MOST > 1 && packed;
#pragma unroll 1
    for (i64 item : work) {
      auto offsets = walk(is_pack ? item * PACK : item);
      Several<W, N> values[MOST];
#pragma unroll
      for (int k = 0; k < N; k++) {
        Several<W, PACK> pack;
        if (is_pack && walk.dims[0].strides[k]) {
          pack = read_pack(inputs[k].array, offsets[k]);
        } else {
          pack[0] = pack[1] = pack[2] = pack[3] = inputs[k].array ? inputs[k].array[offsets[k]] : inputs[k].constant();
        }
        for (int i = 0; i < MOST; i++) values[i][k] = pack[i];
      }
      Pack<W> results;
      results[0] = f(values[0]);
      if (!is_pack) {
        output.set(offsets[N], results[0]);
        continue;
      }
#pragma unroll
      for (int i = 1; i < MOST; i++) results[i] = f(values[i]);
      write_pack(output, offsets[N], results);
    }
  }
};

// Declare the kernel of an element-wise op, under the name of its variant in the CPU's table, and its function for the
// fused kernels to call. The operands of the expression are `x`, or `a` and `b`, or `a`, `b` and `c`.
#define ELEMENTWISE(name, types, arity, operands, ...)                        \
  template <class W>                                                          \
  FN W op_##name(Work work, Several<W, arity> v) {                            \
    W operands;                                                               \
    return W(__VA_ARGS__);                                                    \
  }                                                                           \
  KERNEL(name, types, Map<W, arity> map) {                                    \
    map.run(work, [&](Several<W, arity> v) { return op_##name<W>(work, v); }); \
  }
#define OPERANDS(...) __VA_ARGS__
#define UNARY(name, types, ...) ELEMENTWISE(name, types, 1, x = v[0], __VA_ARGS__)
#define BINARY(name, types, ...) ELEMENTWISE(name, types, 2, OPERANDS(a = v[0], b = v[1]), __VA_ARGS__)
#define TERNARY(name, types, ...) ELEMENTWISE(name, types, 3, OPERANDS(a = v[0], b = v[1], c = v[2]), __VA_ARGS__)
