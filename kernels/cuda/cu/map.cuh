// The loop under every element-wise kernel.
#pragma once
#include "work.cuh"

// Neighbouring elements that a thread moves with one instruction.
constexpr int PACK = 4;

template <class T>
struct alignas(sizeof(T) * PACK < 16 ? sizeof(T) * PACK : 16) Pack : Several<T, PACK> {};

template <class W>
FN Several<W, PACK> read_pack(View<W> x, i64 offset) {
  if (x.dtype == dtype_of<W>) return Pack<W>(*(Pack<W>*)((W*)x.data + offset));
  Several<W, PACK> values;
  if (is<W, f32> && (x.dtype == F16 || x.dtype == BF16)) {
    Pack<u16> bits = *(Pack<u16>*)((u16*)x.data + offset);
    for (int i = 0; i < PACK; i++) values[i] = cast<W>(x.dtype == F16 ? from_half(bits[i]) : from_brain(bits[i]));
  } else if (x.dtype == BOOL) {
    Pack<u8> bits = *(Pack<u8>*)((u8*)x.data + offset);
    for (int i = 0; i < PACK; i++) values[i] = W(bits[i] != 0);
  } else {
    for (int i = 0; i < PACK; i++) values[i] = read_any<W>(x.data, x.dtype, offset + i);
  }
  return values;
}

template <class W>
FN void write_pack(View<W> y, i64 offset, Pack<W> values) {
  if (y.dtype == dtype_of<W>) {
    *(Pack<W>*)((W*)y.data + offset) = values;
  } else if (is<W, f32> && (y.dtype == F16 || y.dtype == BF16)) {
    Pack<u16> bits;
    for (int i = 0; i < PACK; i++) bits[i] = y.dtype == F16 ? to_half(cast<f32>(values[i])) : to_brain(cast<f32>(values[i]));
    *(Pack<u16>*)((u16*)y.data + offset) = bits;
  } else if (y.dtype == BOOL) {
    Pack<u8> bits;
    for (int i = 0; i < PACK; i++) bits[i] = values[i] != W(0);
    *(Pack<u8>*)((u8*)y.data + offset) = bits;
  } else {
    for (int i = 0; i < PACK; i++) write_any(y.data, y.dtype, offset + i, values[i]);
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
    if constexpr (is<W, f32>) {
      if (packed) return run_packs(work, f);
    }
    for (i64 item : work) {
      auto offsets = walk(item);
      Several<W, N> values;
#pragma unroll
      for (int k = 0; k < N; k++) values[k] = single(k, offsets[k]);
      output.set(offsets[N], f(values));
    }
  }

 private:
  FN W single(int k, i64 offset) const { return inputs[k].array ? inputs[k].array[offset] : inputs[k].constant(); }

  template <class F>
  FN void run_packs(Work work, F f) const {
    for (i64 item : work) {
      auto offsets = walk(item * PACK);
      Several<W, N> values[PACK];
#pragma unroll
      for (int k = 0; k < N; k++) {
        Several<W, PACK> pack;
        if (inputs[k].array && walk.dims[0].strides[k]) {
          pack = read_pack(inputs[k].array, offsets[k]);
        } else {
          pack[0] = pack[1] = pack[2] = pack[3] = single(k, offsets[k]);
        }
        for (int i = 0; i < PACK; i++) values[i][k] = pack[i];
      }
      Pack<W> results;
#pragma unroll
      for (int i = 0; i < PACK; i++) results[i] = f(values[i]);
      write_pack(output, offsets[N], results);
    }
  }
};

// Declare the kernel of an element-wise op, under the name of its variant in the CPU's table. The operands of the
// expression are `x`, or `a` and `b`, or `a`, `b` and `c`.
#define ELEMENTWISE(name, types, arity, operands, ...)                                   \
  KERNEL(name, types, Map<W, arity> map) {                                               \
    map.run(work, [&](Several<W, arity> v) { W operands; return W(__VA_ARGS__); }); \
  }
#define OPERANDS(...) __VA_ARGS__
#define UNARY(name, types, ...) ELEMENTWISE(name, types, 1, x = v[0], __VA_ARGS__)
#define BINARY(name, types, ...) ELEMENTWISE(name, types, 2, OPERANDS(a = v[0], b = v[1]), __VA_ARGS__)
#define TERNARY(name, types, ...) ELEMENTWISE(name, types, 3, OPERANDS(a = v[0], b = v[1], c = v[2]), __VA_ARGS__)
