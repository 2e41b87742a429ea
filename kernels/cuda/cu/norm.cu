// Batch, instance, group, layer and RMS normalisation. A set holds the elements that share a statistic.
//
// A set of one chunk is measured and normalised in one launch. Otherwise the chunks are measured, their results are
// combined, and a last launch normalises.
#include "reduce.cuh"

// The layouts of the sets, which give an element's offset, its channel and its statistic.
enum { ELEMENT, CHANNEL, STATISTIC };

// What is known of some values. Working from their mean keeps the digits of a variance that is small beside it.
template <class W>
struct Moments {
  W count, mean, variance;
};

// Chan's formula.
template <class W>
FN Moments<W> merged(Moments<W> a, Moments<W> b) {
  W count = a.count + b.count, share = b.count / greatest(count, W(1)), rest = 1 - share, apart = b.mean - a.mean;
  return {count, a.mean + share * apart, rest * a.variance + share * b.variance + (rest * apart) * (share * apart)};
}

// The moments of each chunk, as `[chunks, sets]`.
template <class W>
struct Summary {
  View<W> counts, means, variances;

  // Folds the team's moments, and writes and returns the chunk's.
  template <int N>
  FN Pack<Moments<W>> finish(Work work, const Sets<N>& sets, const typename Sets<N>::Chunk& chunk,
                             Pack<Moments<W>> own) const {
    auto all = sets.fold(work, own, [](Moments<W> a, Moments<W> b) { return merged(a, b); });
    if (counts) sets.write(work, counts, chunk, chunk.index, pack_of([&](int i) { return all[i].count; }));
    sets.write(work, means, chunk, chunk.index, pack_of([&](int i) { return all[i].mean; }));
    sets.write(work, variances, chunk, chunk.index, pack_of([&](int i) { return all[i].variance; }));
    return all;
  }
};

// The weight or the bias of each element of a pack.
template <class W>
FN Pack<W> per_channel(View<W> values, W otherwise, const Sets<3>& sets, Several<Index, 3> at) {
  return values ? values.load(at[CHANNEL], sets.step(CHANNEL)) : repeated(otherwise);
}

// It `measures` and writes the summary, or else reads that. It normalises if there is an `out`.
KERNEL(norm, floating, View<W> x, View<W> weight, View<W> bias, View<W> out, Summary<W> summary, Sets<3> sets,
       i64 centred, f64 eps, i64 measures) {
  specialise(work, x, weight, bias, out, summary, sets, centred, eps, measures);
  for (Index item : work) {
    auto chunk = sets(item);
    Pack<W> means = {}, variances = {};
    if (measures) {
      // Welford's method.
      W count = 0;
      Pack<W> squares = {};
      sets.each(work, chunk, [&](auto at) {
        Pack<W> values = x.load(at[ELEMENT]);
        W share = 1 / ++count;
#pragma unroll
        for (int i = 0; i < PACK; i++) {
          W apart = values[i] - means[i];
          if (centred) means[i] += share * apart;
          squares[i] += apart * (values[i] - means[i]);
        }
      });
      W share = 1 / greatest(count, W(1));
      auto own = pack_of([&](int i) { return Moments<W>{count, means[i], squares[i] * share}; });
      auto all = summary.finish(work, sets, chunk, own);
      means = pack_of([&](int i) { return all[i].mean; });
      variances = pack_of([&](int i) { return all[i].variance; });
    } else {
      means = sets.read(summary.means, chunk);
      variances = sets.read(summary.variances, chunk);
    }
    if (!out) continue;
    Pack<W> scales = pack_of([&](int i) { return rsqrt(variances[i] + W(eps)); });
    sets.each(work, chunk, [&](auto at) {
      Pack<W> values = x.load(at[ELEMENT]);
      Pack<W> weights = per_channel(weight, W(1), sets, at), biases = per_channel(bias, W(0), sets, at);
      auto normalised = [&](int i) { return (values[i] - means[i]) * scales[i] * weights[i] + biases[i]; };
      out.store(at[ELEMENT], pack_of(normalised));
    });
  }
}

// Merges the rows of a summary into fewer.
KERNEL(norm_combine, floating, Summary<W> from, Summary<W> to, Sets<1> sets) {
  specialise(work, from, to, sets);
  for (Index item : work) {
    auto chunk = sets(item);
    Pack<Moments<W>> own = {};
    sets.each(work, chunk, [&](auto at) {
      Pack<W> counts = from.counts.load(at[0]), means = from.means.load(at[0]), variances = from.variances.load(at[0]);
      own = pack_of([&](int i) { return merged(own[i], {counts[i], means[i], variances[i]}); });
    });
    to.finish(work, sets, chunk, own);
  }
}

// What the backward pass is given. `grad` lies as `x` does.
template <class W>
struct Saved {
  View<W> grad, x, means, variances;
  f64 eps;

  FN Pack<W> scales(Pack<W> variances) const {
    return pack_of([&](int i) { return rsqrt(variances[i] + W(eps)); });
  }

  // The sums over a chunk of `g w n` and of `g w`, where `n` is the normalised input.
  FN Several<Pack<W>, 2> sums(Work work, const Sets<3>& sets, const Sets<3>::Chunk& chunk, View<W> weight) const {
    Pack<W> dots = {}, sums = {};
    sets.each(work, chunk, [&](auto at) {
      Pack<W> g = grad.load(at[ELEMENT]), values = x.load(at[ELEMENT]), weights = per_channel(weight, W(1), sets, at);
      Pack<W> mean = means.load(at[STATISTIC], sets.step(STATISTIC));
      Pack<W> scale = scales(variances.load(at[STATISTIC], sets.step(STATISTIC)));
#pragma unroll
      for (int i = 0; i < PACK; i++) {
        dots[i] += g[i] * weights[i] * ((values[i] - mean[i]) * scale[i]);
        sums[i] += g[i] * weights[i];
      }
    });
    auto add = [](W a, W b) { return a + b; };
    return {sets.fold(work, dots, add), sets.fold(work, sums, add)};
  }
};

// Writes each chunk's `Saved::sums`, as `[chunks, 2, sets]`. With a set for each channel and no weight, they add up to
// the gradients of the weight and the bias.
KERNEL(norm_sums, floating, Saved<W> saved, View<W> weight, Sets<3> sets, View<W> out) {
  specialise(work, saved, weight, sets, out);
  for (Index item : work) {
    auto chunk = sets(item);
    auto sums = saved.sums(work, sets, chunk, weight);
    sets.write(work, out, chunk, 2 * chunk.index, sums[0]);
    sets.write(work, out, chunk, 2 * chunk.index + 1, sums[1]);
  }
}

// r (g w - mean(g w) - n mean(g w n)), where r is the inverse deviation. The `totals` of all chunks are given, unless
// there is only one. In batch norm they lack the weight, which is the same for a whole set.
KERNEL(norm_backward, floating, Saved<W> saved, View<W> weight, View<W> totals, i64 is_batch, Sets<3> sets, i64 centred,
       View<W> out) {
  specialise(work, saved, weight, totals, is_batch, sets, centred, out);
  for (Index item : work) {
    auto chunk = sets(item);
    Several<Pack<W>, 2> sums;
    if (totals) sums = {sets.read(totals, chunk), sets.read(totals, chunk, sets.count)};
    else sums = saved.sums(work, sets, chunk, weight);
    Pack<W> means = sets.read(saved.means, chunk), scales = saved.scales(sets.read(saved.variances, chunk));
    W share = 1 / W(sets.len);
    Pack<W> slopes = pack_of([&](int i) { return sums[0][i] * share * scales[i]; });
    Pack<W> shifts = pack_of([&](int i) { return centred ? sums[1][i] * share : 0; });
    sets.each(work, chunk, [&](auto at) {
      Pack<W> g = saved.grad.load(at[ELEMENT]), x = saved.x.load(at[ELEMENT]), w = per_channel(weight, W(1), sets, at);
      out.store(at[ELEMENT], pack_of([&](int i) {
        W through_statistics = shifts[i] + (x[i] - means[i]) * slopes[i];
        return scales[i] * (is_batch ? w[i] * (g[i] - through_statistics) : w[i] * g[i] - through_statistics);
      }));
    });
  }
}
