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

// The first step of a stable merge sort: each element counts those before it in its short run, and moves there.
KERNEL(sort_runs, real, View<W> x, Lines<1> lines, i64 descending, i64 run, Exact<i64> keys, Exact<i64> positions) {
  for (i64 item : work) {
    i64 line = item, at = take(line, lines.len), start = lines.starts(line)[0], first = at & -run, place = first;
    auto key = [&](i64 i) { return key_of(x[start + i * lines.strides[0]]) ^ -descending; };
    i64 own = key(at);
    for (i64 other = first; other < least(first + run, lines.len); other++)
      place += other < at ? key(other) <= own : key(other) < own;
    keys[item - at + place] = own, positions[item - at + place] = at;
  }
}

// Merges pairs of runs: each element finds by bisection how many of the other run come before it.
KERNEL(merge_runs, integer, Exact<i64> keys, Exact<i64> positions, i64 len, i64 run, Exact<i64> merged_keys,
       Exact<i64> merged_positions) {
  for (i64 item : work) {
    i64 line = item, at = take(line, len), other = (at & -run) ^ run, own = keys[item];
    const i64* rivals = &keys[item - at] + other;
    i64 before =
        partition_point(least(run, len - other), [&](i64 i) { return at & run ? rivals[i] <= own : rivals[i] < own; });
    i64 place = item - (at & run) + before;
    merged_keys[place] = own, merged_positions[place] = positions[item];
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
