// The backward pass of `unfold`. Each result gathers the windows that cover it, from first to last.
#include "work.cuh"

KERNEL(unfold_backward, any, View<W> grad, View<W> out, Walk<3> walk, i64 windows, i64 window_stride, i64 size,
       i64 inner_stride, i64 step) {
  for (i64 item : work) {
    auto [to, line, at] = walk(item).items;
    W sum = 0;
    for (i64 window = at < size ? 0 : (at - size) / step + 1; window < windows && window * step <= at; window++) {
      sum += grad[line + window * window_stride + (at - window * step) * inner_stride];
    }
    out.set(to, sum);
  }
}
