// Max pooling over up to three dimensions, and its backward pass.
#include "work.cuh"

// One pooled dimension. A `size` of zero asks for adaptive windows. `step` is the stride of the array that is read.
struct Windows {
  i64 inputs, outputs, step, size, stride, padding, dilation;

  // The positions in window `at` that exist.
  FN Range operator()(i64 at) const {
    if (size == 0) return {at * inputs / outputs, div_ceil((at + 1) * inputs, outputs), 1};
    i64 first = at * stride - padding, end = least(inputs, first + (size - 1) * dilation + 1);
    return {first < 0 ? first + div_ceil(-first, dilation) * dilation : first, end, dilation};
  }

  // The windows whose ends lie on either side of position `at`.
  FN Range around(i64 at) const {
    if (size == 0) return {at * outputs / inputs, div_ceil((at + 1) * outputs, inputs), 1};
    i64 earliest = greatest(at + padding - (size - 1) * dilation, 0ll);
    return {div_ceil(earliest, stride), least(outputs, (at + padding) / stride + 1), 1};
  }
};

// `walk` gives the offset of an output, that of its input plane, and its position in its own plane. The first
// of equal values wins, and the last NaN.
KERNEL(max_pool, real, View<W> x, View<W> values, Exact<i64> indices, Walk<3> walk, Several<Windows, 3> dims,
       i64 lowest) {
  for (i64 item : work) {
    auto [to, plane, at] = walk(item).items;
    Range columns = dims[2](take(at, dims[2].outputs)), rows = dims[1](take(at, dims[1].outputs));
    W best = is<W, i64> ? W(lowest) : cast<W>(-INF);
    i64 found = -1;
    for (i64 slice : dims[0](at)) {
      for (i64 row : rows) {
        for (i64 column : columns) {
          W value = x[plane + slice * dims[0].step + row * dims[1].step + column * dims[2].step];
          if (found >= 0 && !(value > best) && !is_nan(value)) continue;
          best = value, found = (slice * dims[1].inputs + row) * dims[2].inputs + column;
        }
      }
    }
    values.set(to, best);
    indices[to] = found;
  }
}

// Each input gathers the gradients of the windows that chose it. `grad` and `indices` have one layout, and `walk`
// gives the offset of a result, that of its plane in them, and its position in its own plane.
KERNEL(max_pool_backward, real, View<W> grad, Exact<i64> indices, View<W> out, Walk<3> walk, Several<Windows, 3> dims) {
  for (i64 item : work) {
    auto [to, plane, position] = walk(item).items;
    i64 at = position;
    Range columns = dims[2].around(take(at, dims[2].inputs)), rows = dims[1].around(take(at, dims[1].inputs));
    W sum = 0;
    for (i64 slice : dims[0].around(at)) {
      for (i64 row : rows) {
        for (i64 column : columns) {
          i64 from = plane + slice * dims[0].step + row * dims[1].step + column * dims[2].step;
          if (indices[from] == position) sum += grad[from];
        }
      }
    }
    out.set(to, sum);
  }
}
