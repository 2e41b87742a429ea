// Reading and writing along one dimension at the positions that an index gives. An index out of range is
// reported; it reads zero and writes nothing.
#include "reduce.cuh"

// `walk` gives the offsets of an index and of the start of its line in `x`.
KERNEL(gather, any, View<W> x, i64 size, i64 stride, Exact<i64> indices, View<W> out, Walk<2> walk) {
  for (i64 item : work) {
    auto at = walk(item);
    i64 index = indices[at[0]];
    out.set(item, work.check_index(index, size) ? x[at[1] + index * stride] : W(0));
  }
}

enum { TARGET, INDEX, SOURCE, RANKED };

// `ranked` lists each line's positions in the order of their indices, so equal ones are neighbours. The thread
// at the first of them serves them all, in order, as the CPU does. `walk` gives the starts of the four lines,
// whose `strides` follow, and then the rank. Without `combines`, the last value stands.
KERNEL(scatter, any, View<W> target, i64 size, Exact<i64> indices, View<W> source, Exact<i64> ranked, Walk<5> walk,
       Several<i64, 4> strides, i64 len, i64 combines, Op op) {
  for (i64 item : work) {
    auto start = walk(item);
    auto position = [&](i64 rank) { return ranked ? ranked[start[RANKED] + rank * strides[RANKED]] : 0; };
    auto index = [&](i64 rank) { return indices[start[INDEX] + position(rank) * strides[INDEX]]; };
    i64 rank = start[4], own = index(rank);
    if ((rank > 0 && index(rank - 1) == own) || !work.check_index(own, size)) continue;
    i64 to = start[TARGET] + own * strides[TARGET];
    W total = combines ? target[to] : W(0);
    for (; rank < len && index(rank) == own; rank++) {
      W value = source[start[SOURCE] + position(rank) * strides[SOURCE]];
      total = combines ? apply(op, total, value) : value;
    }
    target.set(to, total);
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
