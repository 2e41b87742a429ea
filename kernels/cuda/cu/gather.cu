// Reading and writing along one dimension at the positions that an index gives. An index out of range is
// reported; it reads zero and writes nothing.
#include "reduce.cuh"

// `walk` gives the offsets of an index and of the start of its line in `x`. The elements of a pack share their index.
KERNEL(gather, any, View<W> x, i64 size, i64 stride, Exact<i64> indices, View<W> out, Walk<2> walk) {
  specialise(work, x, size, stride, indices, out, walk);
  for (Index item : work) {
    auto at = walk(item * PACK);
    i64 index = indices[at[0]];
    out.store(item * PACK, work.check_index(index, size) ? x.load(at[1] + index * stride) : repeated(W(0)));
  }
}

enum { TARGET, INDEX, SOURCE, RANKED, TOTALS, POSITION };

// The lines of a scatter, each in the order of its indices, so that equal ones are neighbours. `ranked` lists a line's
// positions in that order. The ranks are cut into pieces, and `totals` has the fold of each piece that has one index.
template <class W>
struct Ranked {
  Exact<i64> indices;
  View<W> source;
  Exact<i64> ranked;
  View<W> totals;
  // It gives the starts of an item's five lines, and the item's position along them.
  Walk<6> walk;
  i64 strides[5], len, piece_len;
  Op op;

  using Starts = Several<Index, 6>;

  FN Index at(const Starts& start, int line, Index position) const {
    return start[line] + position * Index(strides[line]);
  }
  FN Index position(const Starts& start, Index rank) const { return ranked ? ranked[at(start, RANKED, rank)] : 0; }
  FN i64 index(const Starts& start, Index rank) const { return indices[at(start, INDEX, position(start, rank))]; }
  FN Pack<W> value(const Starts& start, Index rank) const {
    return source.load(at(start, SOURCE, position(start, rank)), walk.step(SOURCE));
  }
  FN Pack<W> fold(Pack<W> a, Pack<W> b) const {
    return pack_of([&](int i) { return apply(op, a[i], b[i]); });
  }
};

// Fills the `totals`. An item is a whole piece.
KERNEL(scatter_pieces, any, Ranked<W> lines) {
  specialise(work, lines);
  for (Index item : work) {
    auto start = lines.walk(item * PACK);
    Index first = start[POSITION] * Index(lines.piece_len), end = first + lines.piece_len;
    if (lines.index(start, first) != lines.index(start, end - 1)) continue;
    Pack<W> total = lines.value(start, first);
    for (Index rank = first + 1; rank < end; rank++) total = lines.fold(total, lines.value(start, rank));
    lines.totals.store(lines.at(start, TOTALS, start[POSITION]), total);
  }
}

// An item is a rank. If the scatter `combines`, the first of equal indices folds all their values, by whole pieces
// where it can. Otherwise the last of them writes its own.
KERNEL(scatter, any, View<W> target, i64 size, Ranked<W> lines, i64 combines) {
  specialise(work, target, size, lines, combines);
  for (Index item : work) {
    auto start = lines.walk(item * PACK);
    Index rank = start[POSITION], piece_len = lines.piece_len;
    i64 own = lines.index(start, rank);
    auto is_own = [&](Index other) {
      return other >= 0 && other < Index(lines.len) && lines.index(start, other) == own;
    };
    if (is_own(combines ? rank - 1 : rank + 1) || !work.check_index(own, size)) continue;
    Index to = lines.at(start, TARGET, own);
    Pack<W> total = combines ? target.load(to) : lines.value(start, rank);
    while (combines && is_own(rank)) {
      // A piece's length is a power of two.
      bool is_piece = lines.totals && (rank & (piece_len - 1)) == 0 && is_own(rank + piece_len - 1);
      Index piece = rank >> __popc(piece_len - 1);
      auto term = is_piece ? lines.totals.load(lines.at(start, TOTALS, piece)) : lines.value(start, rank);
      total = lines.fold(total, term);
      rank += is_piece ? piece_len : 1;
    }
    target.store(to, total);
  }
}

// Integer sums are the same in any order, so counting needs no sort. `walk` gives the start of a line of the
// target, and the offsets of an index and of its value.
KERNEL(scatter_count, integer, Exact<W> target, i64 size, i64 stride, Exact<i64> indices, Exact<W> source,
       Walk<3> walk) {
  for (i64 item : work) {
    auto at = walk(item);
    i64 index = indices[at[INDEX]];
    if (work.check_index(index, size)) atomicAdd((u64*)&target[at[TARGET] + index * stride], u64(source[at[SOURCE]]));
  }
}
