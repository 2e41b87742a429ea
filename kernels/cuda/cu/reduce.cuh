// The four ways to fold values, which reductions, scans and scatters share.
#pragma once
#include "work.cuh"

// In the order of the Rust enum.
enum Op : i64 { SUM, PROD, MAX, MIN };

// The result for no values.
template <class W>
FN W identity(Op op) {
  if (op == SUM || op == PROD) return W(op == PROD);
  if constexpr (is<W, i64>) return op == MAX ? I64_MIN : I64_MAX;
  return cast<W>(op == MAX ? -INF : INF);
}

// Integers wrap, and NaN wins an extreme.
template <class W>
FN W apply(Op op, W a, W b) {
  if (op == SUM) return a + b;
  if (op == PROD) return a * b;
  if constexpr (!is<W, c128>) {
    if (is_nan(b) || (op == MAX ? b > a : b < a)) return b;
  }
  return a;
}

// `count` sets of `len` elements in `N` layouts. Each set is cut into `chunks`, and an item of work is one of those.
template <int N>
struct Sets {
  Walk<N> starts, members;
  i64 count, len, chunks;

  struct Chunk {
    i64 set, index, first, end;
    Several<i64, N> start;
  };

  FN Chunk operator()(i64 item) const {
    i64 set = take(item, count), size = div_ceil(len, chunks);
    return {set, item, least(item * size, len), least((item + 1) * size, len), starts(set)};
  }

  // Calls `visit(offsets)` for this thread's share of a chunk.
  template <class F>
  FN void each(Work work, const Chunk& chunk, F visit) const {
    for (i64 member : work.share(chunk.end, chunk.first)) {
      auto offsets = members(member);
      for (int k = 0; k < N; k++) offsets[k] += chunk.start[k];
      visit(offsets);
    }
  }
};
