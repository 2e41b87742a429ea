// Softmax and log-softmax along one dimension, cross-entropy, and their gradients. A team takes a line.
#include "work.cuh"

// The largest value of a line, and the sum of the exponentials of its values' distances from that.
template <class W>
struct Normaliser {
  W peak, sum;

  FN W sum_below(W higher) const { return sum * quick_exp(peak - higher); }
};

// It takes one pass, as the lines that a GPU works on at a time can outgrow its cache. `read` gives a pack.
template <class W, class F>
FN Normaliser<W> normaliser(Work work, Index len, F read) {
  Normaliser<W> own = {LOWEST<W>, 0};
  for (Index position : work.share_packs(len)) {
    Pack<W> values = read(position);
    W peak = own.peak;
    for (W value : values.items) peak = fmax(peak, value);
    own = {peak, own.sum_below(peak)};
    for (W value : values.items) own.sum += quick_exp(value - peak);
  }
  W peak = work.reduce(own.peak, [](W a, W b) { return fmax(a, b); });
  return {peak, work.sum(own.sum_below(peak))};
}

KERNEL(softmax, floating, View<W> x, View<W> out, Lines<2> lines, i64 logarithm) {
  specialise(work, x, out, lines, logarithm);
  for (Index line : work) {
    auto start = lines.starts(line);
    auto read = [&](Index position) { return x.load(lines.at(start, 0, position)); };
    Normaliser<W> found = normaliser<W>(work, lines.len, read);
    W term = logarithm ? log(found.sum) : 1 / found.sum;
    for (Index position : work.share_packs(lines.len)) {
      Pack<W> values = read(position);
      out.store(lines.at(start, 1, position), pack_of([&](int i) {
        return logarithm ? values[i] - found.peak - term : quick_exp(values[i] - found.peak) * term;
      }));
    }
  }
}

// y (g - sum(g y)), or g - exp(y) sum(g) for the logarithm.
KERNEL(softmax_backward, floating, View<W> output, View<W> grad, View<W> out, Lines<3> lines, i64 logarithm) {
  specialise(work, output, grad, out, lines, logarithm);
  for (Index line : work) {
    auto start = lines.starts(line);
    W sum = 0;
    for (Index position : work.share_packs(lines.len)) {
      Pack<W> y = output.load(lines.at(start, 0, position)), g = grad.load(lines.at(start, 1, position));
#pragma unroll
      for (int i = 0; i < PACK; i++) sum += logarithm ? g[i] : g[i] * y[i];
    }
    sum = work.sum(sum);
    for (Index position : work.share_packs(lines.len)) {
      Pack<W> y = output.load(lines.at(start, 0, position)), g = grad.load(lines.at(start, 1, position));
      out.store(lines.at(start, 2, position),
                pack_of([&](int i) { return logarithm ? g[i] - quick_exp(y[i]) * sum : y[i] * (g[i] - sum); }));
    }
  }
}

// `logits` is row-major. `statistics` gets each row's largest logit and the logarithm of its softmax's denominator.
KERNEL(cross_entropy, floating, View<W> logits, Exact<i64> targets, i64 classes, Exact<W> losses, Exact<W> statistics) {
  specialise(work, logits, targets, classes, losses, statistics);
  for (Index row : work) {
    Index start = row * Index(classes);
    auto found = normaliser<W>(work, classes, [&](Index position) { return logits.load(start + position); });
    if (work.lane() > 0) continue;
    W log_sum = log(found.sum);
    statistics[2 * row] = found.peak, statistics[2 * row + 1] = log_sum;
    losses[row] = work.check_index(targets[row], classes) ? log_sum - (logits[start + targets[row]] - found.peak) : 0;
  }
}

// g (softmax - 1) at the target, and g softmax elsewhere.
KERNEL(cross_entropy_backward, floating, Exact<W> grad, Exact<W> statistics, View<W> logits, Exact<i64> targets,
       i64 classes, View<W> out) {
  specialise(work, grad, statistics, logits, targets, classes, out);
  for (Index row : work) {
    Index start = row * Index(classes), target = targets[row];
    W g = grad[row], peak = statistics[2 * row], log_sum = statistics[2 * row + 1];
    for (Index position : work.share_packs(classes)) {
      Pack<W> values = logits.load(start + position);
      out.store(start + position, pack_of([&](int i) {
        return g * (quick_exp(values[i] - peak - log_sum) - (position + i == target ? W(1) : W(0)));
      }));
    }
  }
}
