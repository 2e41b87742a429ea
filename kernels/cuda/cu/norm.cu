// Batch, instance, group, layer and RMS normalisation. A set holds the elements that share a statistic, and its
// two layouts give an element's offset and its channel.
//
// A set of one chunk is measured and normalised in one launch. Otherwise a first launch leaves two numbers
// for each chunk in `partial`, and a second combines them.
#include "reduce.cuh"

enum Phase : i64 { WHOLE, MEASURE, APPLY };

KERNEL(norm, floating, View<W> x, View<W> weight, View<W> bias, View<W> out, Exact<W> means, Exact<W> variances,
       Sets<2> sets, i64 centred, f64 eps, Exact<W> partial, Phase phase) {
  for (i64 item : work) {
    auto chunk = sets(item);
    W mean = 0, squares = 0;
    if (phase == APPLY) {
      // Chan's formula: the squares about the common mean, from those about each chunk's own.
      auto size = [&](i64 other) { return W(sets(other).end - sets(other).first); };
      Range others = {chunk.set + work.lane() * sets.count, work.count, work.team * sets.count};
      for (i64 other : others) mean += partial[2 * other] * size(other);
      mean = work.sum(mean) / sets.len;
      for (i64 other : others) {
        W apart = partial[2 * other] - mean;
        squares += partial[2 * other + 1] + apart * apart * size(other);
      }
    } else {
      if (centred) sets.each(work, chunk, [&](auto at) { mean += x[at[0]]; });
      mean = work.sum(mean) / greatest(chunk.end - chunk.first, 1ll);
      sets.each(work, chunk, [&](auto at) {
        W apart = x[at[0]] - mean;
        squares += apart * apart;
      });
    }
    squares = work.sum(squares);
    if (phase == MEASURE) {
      if (work.lane() == 0) partial[2 * item] = mean, partial[2 * item + 1] = squares;
      continue;
    }
    W variance = squares / sets.len, scale = 1 / sqrt(variance + W(eps));
    if (work.lane() == 0 && chunk.index == 0) means[chunk.set] = mean, variances[chunk.set] = variance;
    sets.each(work, chunk, [&](auto at) {
      out.set(at[0], (x[at[0]] - mean) * scale * (weight ? weight[at[1]] : 1) + (bias ? bias[at[1]] : 0));
    });
  }
}

// r (g w - mean(g w) - (x - mean) r^2 mean(g w (x - mean))), where r is the inverse deviation.
KERNEL(norm_backward, floating, View<W> grad, View<W> x, View<W> weight, View<W> out, View<W> means,
       View<W> variances, Sets<2> sets, i64 centred, f64 eps, Exact<W> partial, Phase phase) {
  for (i64 item : work) {
    auto chunk = sets(item);
    auto weighted = [&](auto at) { return grad[at[0]] * (weight ? weight[at[1]] : 1); };
    W mean = means[chunk.set], r = 1 / sqrt(variances[chunk.set] + W(eps)), sum = 0, dot = 0;
    if (phase == APPLY) {
      for (i64 index : work.share(sets.chunks)) {
        sum += partial[2 * (index * sets.count + chunk.set)];
        dot += partial[2 * (index * sets.count + chunk.set) + 1];
      }
    } else {
      sets.each(work, chunk, [&](auto at) { sum += weighted(at), dot += weighted(at) * (x[at[0]] - mean); });
    }
    sum = work.sum(sum), dot = work.sum(dot);
    if (phase == MEASURE) {
      if (work.lane() == 0) partial[2 * item] = sum, partial[2 * item + 1] = dot;
      continue;
    }
    W shift = centred ? sum / sets.len : 0, slope = dot / sets.len * r * r;
    sets.each(work, chunk, [&](auto at) { out.set(at[0], r * (weighted(at) - shift - (x[at[0]] - mean) * slope)); });
  }
}

// Each chunk's share of the gradients of the weight and the bias, as `[chunks, 2, channels]`. Here a set is a
// channel, and its second layout gives an element's statistic.
KERNEL(norm_parameters, floating, View<W> grad, View<W> x, View<W> means, View<W> variances, Sets<2> sets, f64 eps,
       Exact<W> shares) {
  for (i64 item : work) {
    auto chunk = sets(item);
    W dot = 0, sum = 0;
    sets.each(work, chunk, [&](auto at) {
      W g = grad[at[0]];
      dot += g * (x[at[0]] - means[at[1]]) * rsqrt(variances[at[1]] + W(eps));
      sum += g;
    });
    dot = work.sum(dot), sum = work.sum(sum);
    i64 at = 2 * chunk.index * sets.count + chunk.set;
    if (work.lane() == 0) shares[at] = dot, shares[at + sets.count] = sum;
  }
}
