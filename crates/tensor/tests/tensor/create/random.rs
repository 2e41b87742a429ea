use std::f64::consts::PI;

use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{DType, ErrorKind, Generator, Result, Tensor, manual_seed};

const COUNT: usize = 5000;

/// Zeros to draw into, from a known point of the stream.
fn blank(dtype: DType) -> Result<Tensor> {
    manual_seed(3);
    Tensor::zeros_with(COUNT, |o| o.dtype(dtype))
}

/// Kolmogorov and Smirnov's test at the 0.1% level: `cdf` must make the draws uniform.
#[track_caller]
fn follows(draws: Tensor, cdf: impl Fn(Tensor) -> Result<Tensor>) -> Result<()> {
    let mut levels = cdf(draws.to(DType::F64)?)?.to_vec::<f64>()?;
    levels.sort_by(f64::total_cmp);
    let count = levels.len() as f64;
    for (rank, level) in levels.into_iter().enumerate() {
        assert!((level - (rank as f64 + 0.5) / count).abs() < 1.95 / count.sqrt(), "draw {rank} is at level {level}");
    }
    Ok(())
}

/// Pearson's test at about the 0.1% level. `masses` are those of `first, first + 1, ..`; the rest is one more class.
#[track_caller]
fn counts_fit(draws: Tensor, first: i64, masses: impl IntoIterator<Item = f64>) -> Result<()> {
    let mut masses: Vec<f64> = masses.into_iter().collect();
    let classes = masses.len();
    masses.push((1.0 - masses.iter().sum::<f64>()).max(0.0));
    let mut counts = vec![0.0; classes + 1];
    for draw in draws.to(DType::I64)?.to_vec::<i64>()? {
        counts[usize::try_from(draw - first).map_or(classes, |class| class.min(classes))] += 1.0;
    }
    let expected = masses.iter().map(|mass| (mass * draws.numel() as f64).max(1e-9));
    let statistic: f64 = counts.iter().zip(expected).map(|(count, mean)| (count - mean).powi(2) / mean).sum();
    assert!(statistic < classes as f64 + 5.0 * (classes as f64).sqrt() + 5.0, "{counts:?} do not fit {masses:?}");
    Ok(())
}

fn log_factorial(n: i32) -> f64 {
    (1..=n).map(|k| f64::from(k).ln()).sum()
}

#[test]
fn continuous_distributions_fit() -> Result<()> {
    for dtype in [DType::F16, DType::F32, DType::F64] {
        let mut x = blank(dtype)?;
        follows(x.rand_like()?, Ok)?;
        follows(x.randn_like()?, |x| x.ndtr())?;
        follows(x.uniform(-3.0, 5.0)?, |x| x.add(3)?.div(8))?;
        follows(x.exponential(2.5)?, |x| x.mul(-2.5)?.expm1()?.neg())?;
        follows(x.cauchy(1.0, 0.5)?, |x| x.sub(1)?.div(0.5)?.atan()?.div(PI)?.add(0.5))?;
        follows(x.log_normal(0.5, 0.25)?, |x| x.log()?.sub(0.5)?.div(0.25)?.ndtr())?;
        follows(Tensor::normal(x.add(2)?, 3)?, |x| x.sub(2)?.div(3)?.ndtr())?;
        x.normal_(-1.0, 2.0)?;
        follows(x, |x| x.add(1)?.div(2)?.ndtr())?;
    }
    follows(Tensor::rand(COUNT)?, Ok)?;
    follows(Tensor::randn(COUNT)?, |x| x.ndtr())?;
    // The squared magnitude is exponential only if the two parts are independent, each of variance ½.
    follows(blank(DType::Complex64)?.randn_like()?.abs()?, |r| r.square()?.neg()?.expm1()?.neg())
}

#[test]
fn discrete_distributions_fit() -> Result<()> {
    let mut x = blank(DType::F32)?;
    counts_fit(Tensor::randint(-3, 4, COUNT)?, -3, [1.0 / 7.0; 7])?;
    counts_fit(blank(DType::I8)?.random(120, None)?, 120, [0.125; 8])?;
    counts_fit(x.add(0.3)?.bernoulli()?, 0, [0.7, 0.3])?;
    counts_fit(x.geometric(0.4)?, 1, (0..8).map(|failures| 0.4 * 0.6f64.powi(failures)))?;
    for (rate, classes) in [(2.5f64, 0..8), (40.0, 28..52)] {
        let mass = |k| (f64::from(k) * rate.ln() - rate - log_factorial(k)).exp();
        counts_fit(x.add(rate)?.poisson()?, classes.start.into(), classes.map(mass))?;
    }
    for (n, p, classes) in [(6, 0.3f64, 0..5), (100, 0.6, 50..70)] {
        let ways = |k| (log_factorial(n) - log_factorial(k) - log_factorial(n - k)).exp();
        let mass = |k| ways(k) * p.powi(k) * (1.0 - p).powi(n - k);
        counts_fit(x.add(n)?.binomial(p)?, classes.start.into(), classes.map(mass))?;
    }
    counts_fit(x.randint_like(2, 6)?, 2, [0.25; 4])?;
    x.bernoulli_(0.8)?;
    counts_fit(x, 0, [0.2, 0.8])
}

#[test]
fn categories_are_chosen_in_proportion() -> Result<()> {
    manual_seed(3);
    let masses = [0.2, 0.0, 0.5, 0.3];
    let weights = Tensor::new(masses)?.mul(f64::MAX)?;
    counts_fit(weights.multinomial_with(COUNT, |o| o.replacement(true))?, 0, masses)?;
    let rows = weights.expand((COUNT, 4))?;
    let order = rows.multinomial(4)?;
    counts_fit(order.select(1, 0)?, 0, masses)?;
    let second = |own: f64| own * (masses.iter().map(|first| first / (1.0 - first)).sum::<f64>() - own / (1.0 - own));
    counts_fit(order.select(1, 1)?, 0, masses.map(second))?;
    counts_fit(order.select(1, 3)?, 1, [1.0])?;
    counts_fit(rows.top_p_sampling(0.7)?.indices, 0, [0.0, 0.0, 0.625, 0.375])?;
    counts_fit(rows.top_p_sampling_with(1, |o| o.k(2))?.indices, 0, [0.0, 0.0, 0.625, 0.375])?;
    counts_fit(rows.top_p_sampling_with(1, |o| o.threshold(0.4))?.indices, 2, [1.0])?;
    counts_fit(rows.top_p_sampling(Tensor::zeros(COUNT)?)?.indices, 2, [1.0])?;
    counts_fit(rows.log()?.gumbel_softmax_with(1, |o| o.hard(true))?.argmax(1)?, 0, masses)
}

#[test]
fn every_permutation_is_equally_likely() -> Result<()> {
    manual_seed(3);
    let class = |_| {
        let order = Tensor::randperm(3)?.to_vec::<i64>()?;
        assert_eq!(order.iter().map(|value| 1 << value).sum::<i64>(), 0b111);
        Ok(2 * order[0] + i64::from(order[1] > order[2]))
    };
    counts_fit(Tensor::new((0..1200).map(class).collect::<Result<Vec<i64>>>()?)?, 0, [1.0 / 6.0; 6])
}

#[test]
fn dropout_keeps_the_moments_that_it_promises() -> Result<()> {
    let x = blank(DType::F32)?.add(1)?;
    counts_fit(x.dropout(0.75)?, 0, [0.75, 0.0, 0.0, 0.0, 0.25])?;
    counts_fit(x.dropout(1.0)?, 0, [1.0])?;
    counts_fit(x.reshape((50, -1, 2, 1))?.dropout2d(0.5)?.sum([2, 3])?, 0, [0.5, 0.0, 0.0, 0.0, 0.5])?;
    let y = x.randn_like()?.alpha_dropout(0.3)?;
    let [mean, power] = [y.sum(..)?.item::<f64>()?, y.square()?.sum(..)?.item()?].map(|sum| sum / COUNT as f64);
    assert!(mean.abs() < 0.05 && (power - 1.0).abs() < 0.07, "mean {mean}, power {power}");
    follows(x.neg()?.rrelu_with(|o| o.lower(0.25).upper(0.5).training(true))?, |y| y.add(0.5)?.mul(4))
}

#[test]
fn dropout_of_channels_takes_each_whole() -> Result<()> {
    let x = blank(DType::F32)?.add(1)?;
    // A channel has two ones, so its sum is 0 or 4.
    let all_or_nothing = [0.5, 0.0, 0.0, 0.0, 0.5];
    counts_fit(x.reshape((50, -1, 2))?.dropout1d(0.5)?.sum(2)?, 0, all_or_nothing)?;
    counts_fit(x.reshape((50, -1, 1, 2, 1))?.dropout3d(0.5)?.sum([2, 3, 4])?, 0, all_or_nothing)?;
    // A dropped element takes SELU's negative limit, scaled.
    let dropped = x.reshape((50, -1, 2))?.feature_alpha_dropout(0.3)?.lt(0)?;
    counts_fit(dropped.sum(2)?, 0, [0.7, 0.0, 0.3])
}

#[test]
fn no_uniform_half_is_one() -> Result<()> {
    manual_seed(3);
    for dtype in [DType::F16, DType::BF16] {
        assert!(
            Tensor::rand_with(100_000, |o| o.dtype(dtype))?.to_vec::<f32>()?.iter().all(|u| (0.0..1.0).contains(u))
        );
    }
    Ok(())
}

#[test]
fn a_short_draw_is_the_start_of_a_long_one() -> Result<()> {
    let draw = |count: usize| Tensor::randn_with(count, |o| o.generator(Generator::new(5)))?.to_vec::<f32>();
    for count in [0, 1, 7, 9] {
        assert_eq!(draw(count)?, draw(64)?[..count]);
    }
    Ok(())
}

#[test]
fn generators_resume_and_stay_apart() -> Result<()> {
    let mut generator = Generator::new(5);
    let child = generator.derive(0).next_u64();
    let first = generator.next_u64();
    let saved = generator.state();
    let second = generator.next_u64();
    generator.set_state(saved);
    assert_eq!(generator.clone().next_u64(), second);
    assert_eq!(generator.derive(0).next_u64(), child);
    for other in [first, child, generator.next_u64(), generator.derive(1).next_u64()] {
        assert_ne!(other, second);
    }
    manual_seed(5);
    std::thread::spawn(|| manual_seed(6)).join().unwrap();
    assert_eq!(Generator::current().next_u64(), first);
    Ok(())
}

#[test]
fn meaningless_parameters_are_named() -> Result<()> {
    let x = Tensor::new([0.5f32, -2.0])?;
    assert_eq!(x.bernoulli().unwrap_err().message(), "a probability must be from 0 to 1, but element 1 is -2");
    for result in [
        x.uniform(1.0, 0.0),
        x.uniform(-3e38, 3e38),
        x.exponential(f64::NAN),
        x.geometric(0.0),
        x.poisson(),
        x.multinomial(1),
        x.abs()?.multinomial(3),
        x.zeros_like()?.multinomial(1),
        x.dropout(1.5),
        Tensor::normal(0, &x),
        Tensor::randint(2, 2, 1),
        Tensor::randint_with(0, 257, 1, |o| o.dtype(DType::U8)),
        Tensor::randperm_with(300, |o| o.dtype(DType::BF16)),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Argument);
    }
    Ok(())
}
