// Softmax and log-softmax along one dimension, and their gradients. A team takes a line, which stays in the
// cache between its passes.
#include "work.cuh"

KERNEL(softmax, floating, View<W> x, View<W> out, Lines<2> lines, i64 logarithm) {
  for (i64 line : work) {
    auto start = lines.starts(line);
    auto read = [&](i64 i) { return x[start[0] + i * lines.strides[0]]; };
    W peak = -INF, sum = 0;
    for (i64 i : work.share(lines.len)) peak = greatest(peak, read(i));
    peak = work.reduce(peak, [](W a, W b) { return greatest(a, b); });
    for (i64 i : work.share(lines.len)) sum += exp(read(i) - peak);
    sum = work.sum(sum);
    W term = logarithm ? log(sum) : 1 / sum;
    for (i64 i : work.share(lines.len)) {
      out.set(start[1] + i * lines.strides[1], logarithm ? read(i) - peak - term : exp(read(i) - peak) * term);
    }
  }
}

// y (g - sum(g y)), or g - exp(y) sum(g) for the logarithm.
KERNEL(softmax_backward, floating, View<W> output, View<W> grad, View<W> out, Lines<3> lines, i64 logarithm) {
  for (i64 line : work) {
    auto start = lines.starts(line);
    auto y = [&](i64 i) { return output[start[0] + i * lines.strides[0]]; };
    auto g = [&](i64 i) { return grad[start[1] + i * lines.strides[1]]; };
    W sum = 0;
    for (i64 i : work.share(lines.len)) sum += logarithm ? g(i) : g(i) * y(i);
    sum = work.sum(sum);
    for (i64 i : work.share(lines.len)) {
      out.set(start[2] + i * lines.strides[2], logarithm ? g(i) - exp(y(i)) * sum : y(i) * (g(i) - sum));
    }
  }
}
