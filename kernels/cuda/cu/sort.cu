// Sorting, selection and searching, all of which answer with positions.
#include "reduce.cuh"

// An integer in the order of the value. NaN follows infinity, and the two zeros are equal.
template <class W>
FN i64 key_of(W value) {
  if constexpr (is<W, i64>) return value;
  i64 bits = bits_as<i64>(f64(value));
  return is_nan(value) ? I64_MAX : bits < 0 ? I64_MIN - bits : bits;
}

// Writes `[chunks, count]` extremes and their positions: the first of equals, and NaN beats every number. The
// positions of the elements are `given`, or else their own.
KERNEL(arg_extreme, real, View<W> x, Exact<i64> given, Sets<2> sets, i64 largest, Exact<W> values,
       Exact<i64> positions) {
  struct Entry {
    W value;
    i64 position;
  };
  auto better = [=](Entry a, Entry b) {
    auto rank = [=](W value) { return largest || is_nan(value) ? key_of(value) : ~key_of(value); };
    if (a.position == I64_MAX || b.position == I64_MAX || rank(a.value) == rank(b.value))
      return a.position < b.position ? a : b;
    return rank(a.value) > rank(b.value) ? a : b;
  };
  for (i64 item : work) {
    Entry best = {0, I64_MAX};
    sets.each(work, sets(item), [&](auto at) { best = better(best, {x[at[0]], given ? given[at[0]] : at[1]}); });
    best = work.reduce(best, better);
    if (work.lane() == 0 && values) values[item] = best.value;
    if (work.lane() == 0) positions[item] = best.position;
  }
}

// Sorted runs of each line. A run stands for `span` elements, but keeps only the first `kept` of their order: those
// that can be among the wanted ones. A line has room for `count` runs of `kept`.
struct Runs {
  Exact<i64> keys, positions;
  i64 count, span, kept;

  FN i64 start(i64 line, i64 run) const { return (line * count + run) * kept; }

  // How many elements a run keeps, in a line of `len`.
  FN i64 size(i64 run, i64 len) const { return least(kept, len - run * span); }

  FN void put(i64 line, i64 run, i64 place, i64 key, i64 position) const {
    if (place < kept) keys[start(line, run) + place] = key, positions[start(line, run) + place] = position;
  }
};

// The first step of a stable merge sort: each element counts those before it in its short run, and moves there.
KERNEL(sort_runs, real, View<W> x, Lines<1> lines, i64 descending, Runs runs) {
  for (i64 line : work) {
    i64 at = take(line, lines.len), start = lines.starts(line)[0], run = at / runs.span, first = run * runs.span;
    auto key = [&](i64 i) { return key_of(x[start + i * lines.strides[0]]) ^ -descending; };
    i64 own = key(at), place = 0;
    for (i64 other = first; other < least(first + runs.span, lines.len); other++)
      place += other < at ? key(other) <= own : key(other) < own;
    runs.put(line, run, place, own, at);
  }
}

// Merges pairs of runs: each element finds by bisection how many of the other run come before it.
KERNEL(merge_runs, integer, Runs runs, i64 len, Runs merged) {
  for (i64 item : work) {
    i64 line = item, at = take(line, runs.kept), run = take(line, runs.count);
    if (at >= runs.size(run, len)) continue;
    i64 own = runs.keys[item];
    const i64* rivals = &runs.keys[runs.start(line, run ^ 1)];
    auto is_before = [&](i64 i) { return run & 1 ? rivals[i] <= own : rivals[i] < own; };
    merged.put(line, run / 2, at + partition_point(runs.size(run ^ 1, len), is_before), own, runs.positions[item]);
  }
}

KERNEL(searchsorted, real, View<W> sorted, i64 len, View<W> values, i64 per_row, i64 right, Exact<i64> out) {
  for (i64 item : work) {
    i64 row = item, own = key_of(values[item]);
    take(row, per_row);
    out[item] = partition_point(
        len, [&](i64 i) { return right ? key_of(sorted[row * len + i]) <= own : key_of(sorted[row * len + i]) < own; });
  }
}

// Lists the positions at which a running count of flags goes up.
KERNEL(compact, integer, Exact<i64> counts, Exact<i64> out) {
  for (i64 item : work) {
    i64 before = item ? counts[item - 1] : 0;
    if (counts[item] > before) out[before] = item;
  }
}
