//! Finds how a number follows from the sizes of tensors, given all of them in several recordings.
//!
//! Formulas are tried from the simplest on, and one is taken only if it holds in every recording. None has more than
//! three free numbers, so most of the recordings serve as a check.

use super::graph::Id;

/// The largest divisor that is looked for: the total stride of an image network.
const MOST_DIVISOR: i64 = 32;

/// One dimension of a value, with its size in each recording.
#[derive(Clone, Debug)]
pub(super) struct Symbol {
    pub value: Id,
    pub dim: usize,
    pub sizes: Vec<i64>,
}

/// A whole number times a product of symbols, which are given by their indices.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub factor: i64,
    pub symbols: Vec<usize>,
}

/// The sum of the terms and the offset, divided and rounded down.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Formula {
    pub terms: Vec<Term>,
    pub offset: i64,
    pub divisor: i64,
}

/// `scale × base ^ power`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RealFormula {
    pub scale: f64,
    pub base: Formula,
    pub power: f64,
}

/// Every product of one to four symbols, the shorter ones first, with its values.
fn products(symbols: &[Symbol]) -> Vec<(Vec<usize>, Vec<i64>)> {
    /// Products of more symbols are tried only while there are fewer than this, which bounds the time of a search.
    const MOST_PRODUCTS: usize = 2000;

    let mut all: Vec<_> =
        symbols.iter().enumerate().map(|(index, symbol)| (vec![index], symbol.sizes.clone())).collect();
    let mut next = 0;
    while next < all.len() && all.len() < MOST_PRODUCTS && all[next].0.len() < 4 {
        let (factors, values) = all[next].clone();
        for (index, symbol) in symbols.iter().enumerate().skip(factors[factors.len() - 1]) {
            let product: Option<_> = values.iter().zip(&symbol.sizes).map(|(a, b)| a.checked_mul(*b)).collect();
            all.extend(product.map(|product| ([&factors[..], &[index]].concat(), product)));
        }
        next += 1;
    }
    all
}

/// The whole numbers `a` and `b` with `y = a x + b` throughout.
fn line(x: &[i64], y: &[i64]) -> Option<(i64, i64)> {
    let other = x.iter().position(|&value| value != x[0])?;
    let slope = y[other].checked_sub(y[0])? / (x[other] - x[0]);
    let offset = y[0].checked_sub(slope.checked_mul(x[0])?)?;
    let at = |x: i64| x.checked_mul(slope)?.checked_add(offset);
    x.iter().zip(y).all(|(&x, &y)| at(x) == Some(y)).then_some((slope, offset))
}

impl Formula {
    fn linear(terms: impl IntoIterator<Item = (i64, Vec<usize>)>, offset: i64) -> Self {
        Self {
            terms: terms.into_iter().map(|(factor, symbols)| Term { factor, symbols }).collect(),
            offset,
            divisor: 1,
        }
    }

    /// The simplest formula with these values, which are not all the same.
    pub(super) fn fit(values: &[i64], symbols: &[Symbol]) -> Option<Self> {
        if let Some(index) = symbols.iter().position(|symbol| symbol.sizes == values) {
            return Some(Self::linear([(1, vec![index])], 0));
        }
        let of_product = |(factors, product): (Vec<usize>, Vec<i64>)| {
            line(&product, values).map(|(factor, offset)| Self::linear([(factor, factors)], offset))
        };
        let found = products(symbols).into_iter().find_map(of_product);
        found.or_else(|| Self::fit_sum(values, symbols)).or_else(|| Self::fit_quotient(values, symbols))
    }

    /// `a p ± q + b`, as for the end of a slice or the length of two sequences together.
    fn fit_sum(values: &[i64], symbols: &[Symbol]) -> Option<Self> {
        for (second, q) in symbols.iter().enumerate() {
            for sign in [1, -1] {
                let rest: Vec<_> =
                    values.iter().zip(&q.sizes).map(|(value, q)| value.saturating_sub(sign * q)).collect();
                for (first, p) in symbols.iter().enumerate() {
                    if let Some((factor, offset)) = line(&p.sizes, &rest) {
                        return Some(Self::linear([(factor, vec![first]), (sign, vec![second])], offset));
                    }
                }
            }
        }
        None
    }

    /// `⌊(a p + b) / d⌋`, as for half a sequence or a count of windows. The recordings must leave only one choice of
    /// `b`.
    fn fit_quotient(values: &[i64], symbols: &[Symbol]) -> Option<Self> {
        for divisor in 2..=MOST_DIVISOR {
            for (index, p) in symbols.iter().enumerate() {
                for factor in 1..2 * divisor {
                    // Each recording allows `divisor` offsets, from this one on.
                    let least =
                        || values.iter().zip(&p.sizes).map(|(value, p)| value.saturating_mul(divisor) - factor * p);
                    let offset = least().max()?;
                    if offset.checked_sub(least().min()?) == Some(divisor - 1) {
                        return Some(Self { divisor, ..Self::linear([(factor, vec![index])], offset) });
                    }
                }
            }
        }
        None
    }
}

impl RealFormula {
    /// A formula with these values to within `tolerance`, such as `1 / (n - 1)` or `c / √n`.
    pub(super) fn fit(values: &[f64], tolerance: f64, symbols: &[Symbol]) -> Option<Self> {
        let is_close = |a: f64, b: f64| (a - b).abs() <= tolerance * b.abs();
        let all_products = products(symbols);
        [1.0, -1.0, 0.5, -0.5].into_iter().find_map(|power: f64| {
            let at = |base: i64| (base as f64).powf(power);
            let bases: Vec<_> = values.iter().map(|value| value.powf(power.recip()).round() as i64).collect();
            let are_whole = bases.iter().zip(values).all(|(&base, &value)| is_close(at(base), value));
            let plain = || Some(Self { scale: 1.0, base: Formula::fit(&bases, symbols)?, power });
            let scaled = |(factors, product): &(Vec<usize>, Vec<i64>)| {
                let scale = values[0] / at(product[0]);
                let holds = product.iter().zip(values).all(|(&base, &value)| is_close(scale * at(base), value));
                holds.then(|| Self { scale, base: Formula::linear([(1, factors.clone())], 0), power })
            };
            are_whole.then(plain).flatten().or_else(|| all_products.iter().find_map(scaled))
        })
    }
}
