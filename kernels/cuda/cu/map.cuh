// The loop under every element-wise kernel.
#pragma once
#include "work.cuh"

// An array, or a constant that came with the launch.
template <class W>
struct Operand {
  View<W> array;
  c128 number;
  i64 integer;

  FN W constant() const { return is<W, i64> ? cast<W>(integer) : cast<W>(number); }
};

// `N` inputs and an output of one shape. An item of work is a pack of the output.
template <class W, int N>
struct Map {
  Operand<W> inputs[N];
  View<W> output;
  Walk<N + 1> walk;

  // Writes `f(values)`, where `values` holds one element of each input.
  template <class F>
  FN void run(Work work, F f) const {
#pragma unroll 1
    for (Index item : work) {
      auto offsets = walk(item * PACK);
      Pack<Several<W, N>> values;
#pragma unroll
      for (int k = 0; k < N; k++) {
        const Operand<W>& input = inputs[k];
        Pack<W> pack = input.array ? input.array.load(offsets[k], walk.step(k)) : repeated(input.constant());
#pragma unroll
        for (int i = 0; i < PACK; i++) values[i][k] = pack[i];
      }
      output.store(offsets[N], pack_of([&](int i) { return f(values[i]); }));
    }
  }
};

// Declare the kernel of an element-wise op, under the name of its variant in the CPU's table, and its function for the
// fused kernels to call. The operands of the expression are `x`, or `a` and `b`, or `a`, `b` and `c`.
#define ELEMENTWISE(name, types, arity, operands, ...)                         \
  template <class W>                                                           \
  FN W op_##name(Work work, Several<W, arity> v) {                             \
    W operands;                                                                \
    return W(__VA_ARGS__);                                                     \
  }                                                                            \
  KERNEL(name, types, Map<W, arity> map) {                                     \
    specialise(work, map);                                                     \
    map.run(work, [&](Several<W, arity> v) { return op_##name<W>(work, v); }); \
  }
#define OPERANDS(...) __VA_ARGS__
#define UNARY(name, types, ...) ELEMENTWISE(name, types, 1, x = v[0], __VA_ARGS__)
#define BINARY(name, types, ...) ELEMENTWISE(name, types, 2, OPERANDS(a = v[0], b = v[1]), __VA_ARGS__)
#define TERNARY(name, types, ...) ELEMENTWISE(name, types, 3, OPERANDS(a = v[0], b = v[1], c = v[2]), __VA_ARGS__)
