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

// `count` sets of `len` elements in `N` layouts. Each set is cut into chunks, and an item of work is one of those.
//
// A pack holds neighbouring members of one set. But where the sets lie `side_by_side` in memory, it holds one member
// each of neighbouring sets, and one thread takes the same chunk of all those.
template <int N>
struct Sets {
  Walk<N> starts, members;
  i64 count, len, chunk_len, side_by_side;

  struct Chunk {
    Index set, index, first, end;
    Several<Index, N> start;
  };

  FN Chunk operator()(Index item) const {
    int sets_per_item = side_by_side ? PACK : 1;
    Index set = take(item, Index(count) / sets_per_item) * sets_per_item, first = item * Index(chunk_len);
    return {set, item, first, least<Index>(first + chunk_len, len), starts(set)};
  }

  // The distance between the elements of a pack in layout `k`.
  FN i64 step(int k) const { return side_by_side ? starts.step(k) : members.step(k); }

  // Calls `visit(offsets)` for each pack of this thread's share of a chunk.
  template <class F>
  FN void each(Work work, const Chunk& chunk, F visit) const {
    // Two loads at a time keep enough of them in flight.
#pragma unroll(IS_SPECIALISED ? 2 : 1)
    for (Index member : side_by_side ? work.share(chunk.end, chunk.first) : work.share_packs(chunk.end, chunk.first)) {
      auto offsets = members(member);
#pragma unroll
      for (int k = 0; k < N; k++) offsets[k] += chunk.start[k];
      visit(offsets);
    }
  }

  // Folds what the team has found in each place of its packs. Each place then has the result for its set.
  template <class T, class F>
  FN Pack<T> fold(Work work, Pack<T> values, F combine) const {
    if (side_by_side) return values;
#pragma unroll
    for (int i = 1; i < PACK; i++) values[0] = combine(values[0], values[i]);
    return repeated(work.reduce(values[0], combine));
  }

  // Reads one value for each set, from `first` on, into the places that the sets have in a chunk's packs.
  template <class W>
  FN Pack<W> read(View<W> values, const Chunk& chunk, Index first = 0) const {
    return values.load(first + chunk.set, side_by_side);
  }

  // Writes what `fold` has given, into one row of `[.., count]`.
  template <class W>
  FN void write(Work work, View<W> out, const Chunk& chunk, Index row, Pack<W> values) const {
    Index at = row * Index(count) + chunk.set;
    if (side_by_side) out.store(at, values); else if (work.lane() == 0) out.set(at, values[0]);
  }
};
