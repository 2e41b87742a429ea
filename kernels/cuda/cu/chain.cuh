// The loop under every fused element-wise kernel. `chain.rs` writes the steps, and the parameters.
#pragma once
#include "map.cuh"

// `x` as a half-precision dtype holds it.
FN f32 rounded(DType dtype, f32 x) { return from_half_precision(dtype, to_half_precision(dtype, x)); }

// An array that is broadcast to the layout of the results. If `packed`, four neighbouring results read one aligned
// pack.
template <class W>
struct ChainInput {
  View<W> array;
  i64 packed;
  Walk<1> walk;
};

// `N` arrays, `C` constants and `M` dense outputs. If `packed`, an item of work is a pack of each output.
template <class W, int N, int C, int M>
struct Chain {
  ChainInput<W> inputs[N];
  f64 constants[C];
  View<W> outputs[M];
  i64 packed;

  // Writes `f(values)`, where `values` holds one element of each array.
  template <class F>
  FN void run(Work work, F f) const {
    constexpr int MOST = is<W, f32> ? PACK : 1;
    int count = MOST > 1 && packed ? MOST : 1;
#pragma unroll 1
    for (i64 item : work) {
      Several<W, N> values[MOST];
#pragma unroll
      for (int k = 0; k < N; k++) {
        const ChainInput<W>& input = inputs[k];
        if (count > 1 && input.packed) {
          Several<W, PACK> pack = read_pack(input.array, input.walk(item * PACK)[0]);
          for (int i = 0; i < MOST; i++) values[i][k] = pack[i];
        } else {
#pragma unroll
          for (int i = 0; i < MOST; i++) values[i][k] = i < count ? input.array[input.walk(item * count + i)[0]] : W(0);
        }
      }
      Several<W, M> results[MOST];
#pragma unroll
      for (int i = 0; i < MOST; i++) results[i] = f(values[i]);
#pragma unroll
      for (int k = 0; k < M; k++) {
        Pack<W> pack;
        for (int i = 0; i < MOST; i++) pack[i] = results[i][k];
        if (count > 1) write_pack(outputs[k], item * PACK, pack); else outputs[k].set(item, pack[0]);
      }
    }
  }
};
