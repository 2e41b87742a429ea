// Running totals and extremes along one dimension. A team is a thread or a warp, and takes a chunk of a line.
#include "complex.cuh"
#include "work.cuh"

// In the order of the Rust enum.
enum Op : i64 { SUM, PROD, LOG_SUM_EXP, ARG_MAX, ARG_MIN };

// What is known of some neighbouring elements. With no elements, the position is negative.
template <class T>
struct Running {
  T value;
  i64 position;
};

FN f64 log_add_exp(f64 a, f64 b) {
  // The difference of equal infinities would be NaN.
  return a == b && fabs(a) == INF ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

FN c128 log_add_exp(c128 a, c128 b) {
  c128 low = a.re < b.re ? a : b, high = a.re < b.re ? b : a;
  return low.re == -INF ? high : low.re == INF ? log(exp(a) + exp(b)) : high + log(exp(low - high) + 1);
}

// `b` follows `a`. The last of equal extremes wins, and NaN beats every number.
template <class T>
FN Running<T> join(Op op, Running<T> a, Running<T> b) {
  if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
  if (op == SUM || op == PROD) return {op == SUM ? a.value + b.value : a.value * b.value, 0};
  if constexpr (!is<T, i64>) {
    if (op == LOG_SUM_EXP) return {log_add_exp(a.value, b.value), 0};
  }
  if constexpr (!is<T, c128>) {
    if (!is_nan(b.value) && (is_nan(a.value) || (op == ARG_MAX ? a.value > b.value : a.value < b.value))) return a;
  }
  return b;
}

// Carries `total` through the positions from `first` to `end`, telling `write` of each step.
template <class T, class R, class F>
FN Running<T> sweep(Work work, Op op, Running<T> total, i64 first, i64 end, R read, F write) {
  for (; first < end; first += work.team) {
    i64 at = first + work.lane();
    Running<T> own = at < end ? read(at) : Running<T>{0, -1};
    for (int apart = 1; apart < work.team; apart *= 2) {
      Running<T> earlier = from_lane(own, work.lane() - apart);
      if (work.lane() >= apart) own = join(op, earlier, own);
    }
    own = join(op, total, own);
    if (at < end) write(at, own);
    total = work.team == 1 ? own : from_lane(own, WARP - 1);
  }
  return total;
}

// Single precision is carried in double, as on the CPU.
__device__ f64 carried(f32);
template <class W> __device__ W carried(W);
template <class W>
using Carried = decltype(carried(W()));

// Without `out`, leaves each chunk's total in `totals`. With it, starts each chunk from those before.
KERNEL(scan, any, Op op, View<W> x, View<Carried<W>> out, Lines<2> lines, i64 reverse, i64 chunks,
       Exact<Running<Carried<W>>> totals) {
  using T = Carried<W>;
  for (i64 item : work) {
    i64 line = item, chunk = take(line, chunks), size = div_ceil(lines.len, chunks);
    auto start = lines.starts(line);
    Running<T> total = {0, -1};
    if (out)
      total = sweep(work, op, total, item - chunk, item, [&](i64 at) { return totals[at]; }, [](i64, Running<T>) {});
    auto offset = [&](int array, i64 at) {
      return start[array] + (reverse ? lines.len - 1 - at : at) * lines.strides[array];
    };
    auto read = [&](i64 at) { return Running<T>{x[offset(0, at)], at}; };
    total =
        sweep(work, op, total, chunk * size, least(lines.len, (chunk + 1) * size), read, [&](i64 at, Running<T> own) {
          if (out && op >= ARG_MAX) ((i64*)out.data)[offset(1, at)] = own.position;
          if (out && op < ARG_MAX) out.set(offset(1, at), own.value);
        });
    if (!out && work.lane() == 0) totals[item] = total;
  }
}

// y[i] = terms[i] + factors[i - 1] y[i - 1], or in `reverse` terms[i] + factors[i] y[i + 1]. A thread takes a line.
KERNEL(recurrence, inexact, View<W> terms, View<W> factors, View<Carried<W>> out, Lines<3> lines, i64 reverse) {
  for (i64 line : work) {
    auto start = lines.starts(line);
    Carried<W> y = 0;
    for (i64 step = 0; step < lines.len; step++) {
      i64 i = reverse ? lines.len - 1 - step : step;
      Carried<W> term = terms[start[0] + i * lines.strides[0]];
      y = step == 0 ? term : term + factors[start[1] + (i - !reverse) * lines.strides[1]] * y;
      out.set(start[2] + i * lines.strides[2], y);
    }
  }
}
