// The loop under every fused element-wise kernel. `chain.rs` writes the steps, and the parameters.
#pragma once
#include "map.cuh"

// `x` as a half-precision dtype holds it.
FN f32 rounded(DType dtype, f32 x) { return from_half_precision(dtype, to_half_precision(dtype, x)); }

// An array that is broadcast to the layout of the results.
template <class W>
struct ChainInput {
  View<W> array;
  Walk<1> walk;
};

// `N` arrays, `C` constants and `M` dense outputs. An item of work is a pack of each output.
template <class W, int N, int C, int M>
struct Chain {
  ChainInput<W> inputs[N];
  f64 constants[C];
  View<W> outputs[M];

  // Writes `f(values)`, where `values` holds one element of each array.
  template <class F>
  FN void run(Work work, F f) const {
#pragma unroll 1
    for (Index item : work) {
      Pack<Several<W, N>> values;
#pragma unroll
      for (int k = 0; k < N; k++) {
        const ChainInput<W>& input = inputs[k];
        Pack<W> pack = input.array.load(input.walk(item * PACK)[0], input.walk.step(0));
#pragma unroll
        for (int i = 0; i < PACK; i++) values[i][k] = pack[i];
      }
      Pack<Several<W, M>> results = pack_of([&](int i) { return f(values[i]); });
#pragma unroll
      for (int k = 0; k < M; k++) outputs[k].store(item * PACK, pack_of([&](int i) { return results[i][k]; }));
    }
  }
};
