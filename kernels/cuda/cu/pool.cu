// Max pooling over up to three dimensions, and its backward pass. A pack holds neighbouring channels.
#include "work.cuh"

// One pooled dimension. A `size` of zero asks for adaptive windows. `step` is the stride of the array that is read.
struct Windows {
  i64 inputs, outputs, step, size, stride, padding, dilation;

  // The positions in window `at` that exist.
  FN Range operator()(Index at) const {
    if (size == 0) return Range(at * inputs / outputs, ((at + 1) * inputs + outputs - 1) / outputs, 1);
    Index first = at * stride - padding, end = least<Index>(inputs, first + (size - 1) * dilation + 1);
    return Range(first < 0 ? first + div_ceil(-first, dilation) * dilation : first, end, dilation);
  }

  // The windows whose ends lie on either side of position `at`.
  FN Range around(Index at) const {
    if (size == 0) return Range(at * outputs / inputs, ((at + 1) * outputs + inputs - 1) / inputs, 1);
    Index earliest = greatest<Index>(at + padding - (size - 1) * dilation, 0);
    return Range(div_ceil(earliest, stride), least<Index>(outputs, Index(at + padding) / Index(stride) + 1), 1);
  }
};

// The offset of a position in a plane of the array that is read.
FN Index offset_of(const Several<Windows, 3>& dims, Index slice, Index row, Index column) {
  return slice * Index(dims[0].step) + row * Index(dims[1].step) + column * Index(dims[2].step);
}

// `walk` gives the offset of an output, that of its input plane, and its position in its own plane. The first
// of equal values wins, and the last NaN.
KERNEL(max_pool, real, View<W> x, View<W> values, Exact<i64> indices, Walk<3> walk, Several<Windows, 3> dims,
       i64 lowest) {
  specialise(work, x, values, indices, walk, dims, lowest);
  for (Index item : work) {
    auto offsets = walk(item * PACK);
    Index at = offsets[2];
    Range columns = dims[2](take(at, dims[2].outputs)), rows = dims[1](take(at, dims[1].outputs));
    Pack<W> best = repeated(is<W, i64> ? W(lowest) : cast<W>(-INF));
    Pack<Index> found = repeated<Index>(-1);
    for (Index slice : dims[0](at)) {
      for (Index row : rows) {
        for (Index column : columns) {
          Pack<W> tap = x.load(offsets[1] + offset_of(dims, slice, row, column));
          Index position = (slice * Index(dims[1].inputs) + row) * Index(dims[2].inputs) + column;
#pragma unroll
          for (int i = 0; i < PACK; i++) {
            if (found[i] < 0 || tap[i] > best[i] || is_nan(tap[i])) best[i] = tap[i], found[i] = position;
          }
        }
      }
    }
    values.store(offsets[0], best);
    if (indices) indices.store(offsets[0], pack_of([&](int i) { return i64(found[i]); }));
  }
}

// Each input gathers the gradients of the windows that chose it. `grad` and `indices` have one layout, and `walk`
// gives the offset of a result, that of its plane in them, and its position in its own plane.
KERNEL(max_pool_backward, real, View<W> grad, Exact<i64> indices, View<W> out, Walk<3> walk, Several<Windows, 3> dims) {
  specialise(work, grad, indices, out, walk, dims);
  for (Index item : work) {
    auto offsets = walk(item * PACK);
    Index at = offsets[2];
    Range columns = dims[2].around(take(at, dims[2].inputs)), rows = dims[1].around(take(at, dims[1].inputs));
    Pack<W> sums = {};
    for (Index slice : dims[0].around(at)) {
      for (Index row : rows) {
        for (Index column : columns) {
          Index from = offsets[1] + offset_of(dims, slice, row, column);
          Pack<i64> chosen = indices.load(from);
          Pack<W> g = grad.load(from);
          sums = pack_of([&](int i) { return Index(chosen[i]) == offsets[2] ? sums[i] + g[i] : sums[i]; });
        }
      }
    }
    out.store(offsets[0], sums);
  }
}
