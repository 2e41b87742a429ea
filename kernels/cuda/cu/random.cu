// Random arrays. A thread turns one block of words into two or four neighbouring elements.
#include "random.cuh"
#include "work.cuh"

FN u64 pair(const Several<u32, 4>& words, int i) { return u64(words[2 * i + 1]) << 32 | words[2 * i]; }

// The block's `i`th number in [0, 1).
template <class W>
FN W unit(const Several<u32, 4>& words, int i) {
  if constexpr (is<W, f32>) return (words[i] >> 8) * 0x1p-24f;
  return (pair(words, i) >> 11) * 0x1p-53;
}

// Stores `draw(words, i)` as the `i`th of each block's `EACH` elements.
template <int EACH, class W, class F>
FN void fill(Work work, Stream stream, View<W> out, i64 len, F draw) {
  for (i64 item : work) {
    auto words = stream.block(item);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      if (item * EACH + i < len) out.set(item * EACH + i, draw(words, i));
    }
  }
}

KERNEL(uniform, floating, Stream stream, View<W> out, i64 len, f64 low, f64 width, f64 limit) {
  fill<16 / sizeof(W)>(work, stream, out, len, [=](auto& words, int i) {
    // The product is rounded before the sum, as on the CPU.
    return least(W(limit), W(low) + fma(unit<W>(words, i), W(width), W(0)));
  });
}

KERNEL(normal, floating, Stream stream, View<W> out, i64 len, f64 mean, f64 deviation) {
  fill<16 / sizeof(W)>(work, stream, out, len, [=](auto& words, int i) {
    W radius = W(deviation) * sqrt(-2 * log(1 - unit<W>(words, i & ~1))), half_turns = 2 * unit<W>(words, i | 1);
    return W(mean) + radius * (i % 2 ? sinpi(half_turns) : cospi(half_turns));
  });
}

KERNEL(bernoulli, floating, Stream stream, View<W> out, i64 len, u64 threshold, f64 value) {
  fill<4>(work, stream, out, len, [=](auto& words, int i) { return words[i] < threshold ? W(value) : 0; });
}

// `count` is zero when it is 2^64.
KERNEL(integers, integer, Stream stream, View<W> out, i64 len, i64 low, u64 count) {
  fill<2>(work, stream, out, len, [=](auto& words, int i) {
    return low + (count ? __umul64hi(pair(words, i), count) : pair(words, i));
  });
}
