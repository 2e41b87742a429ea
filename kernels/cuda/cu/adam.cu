// Adam and AdamW, for all parameters in one launch. The CPU's `Coefficients` gives the formula.
#include "work.cuh"

constexpr i64 PIECE = 2048;

// Dense arrays of one layout. `largest` is present for AMSGrad.
template <class W>
struct Update {
  View<W> param, m, v, largest, grad;
  i64 len, first_piece;
  f64 grad_scale, coupled_decay, shrink, beta1, beta2, step_size, root_scale, eps;
};

KERNEL(adam, floating, Exact<Update<W>> updates, i64 count, Exact<u8> condition) {
  if (condition && !condition[0]) return;
  for (i64 piece : work) {
    i64 found = partition_point(count, [&](i64 i) { return updates[i].first_piece <= piece; }) - 1;
    Update<W> u = updates[found];
    i64 start = (piece - u.first_piece) * PIECE;
    for (i64 i : work.share(least(u.len, start + PIECE), start)) {
      W p = u.param[i], g = W(u.grad_scale) * u.grad[i] + (u.coupled_decay == 0 ? 0 : W(u.coupled_decay) * p);
      W m = W(u.beta1) * u.m[i] + W(1 - u.beta1) * g, v = W(u.beta2) * u.v[i] + W(1 - u.beta2) * g * g;
      u.m.set(i, m);
      u.v.set(i, v);
      if (u.largest) u.largest.set(i, v = greatest(v, u.largest[i]));
      u.param.set(i, W(u.shrink) * p - W(u.step_size) * (m / (sqrt(v) * W(u.root_scale) + W(u.eps))));
    }
  }
}
