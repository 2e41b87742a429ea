//! Running totals and extremes along one dimension.

use tapegrad_core::ops::scan::Op;
use tapegrad_core::{DType, Result};

use crate::launch::{BUSY, Lines, WARP, Work};
use crate::{Array, OnDevice};

/// The steps that repay a chunk of their own.
const STEPS: usize = 32;

/// Scans along `dim`. Totals have the dtype of `x`; inexact ones are carried in double precision.
pub fn scan(op: Op, x: &Array, dim: usize) -> Result<Array> {
    let out = x.like(if matches!(op, Op::ArgMax | Op::ArgMin) { DType::I64 } else { x.dtype })?;
    let context = x.context();
    let lines = Lines::new([x, &out], dim)?;
    let count = lines.starts.numel();
    let team = lines.work().team.min(WARP);
    // Each chunk adds up the totals of those before it, so they must not outnumber its own elements.
    let chunks = (BUSY / (count.max(1) * team)).min(lines.len / (STEPS * team)).min(lines.len.isqrt()).max(1);
    let work = Work::teams(count * chunks, team);
    // A total is a value of up to 16 bytes and a position.
    let totals = (chunks > 1).then(|| context.empty(DType::I64, &[work.count, 3])).transpose()?;
    for target in totals.iter().map(|_| None).chain([Some(&out)]) {
        context.launch("scan", x.dtype, work, &[&(op as usize), x, &target, &lines, &chunks, &totals.as_ref()])?;
    }
    Ok(out)
}

/// `y[i] = terms[i] + factors[i - 1] * y[i - 1]` along `dim`, or in `reverse` `terms[i] + factors[i] * y[i + 1]`.
pub fn recurrence(factors: &Array, terms: &Array, dim: usize, reverse: bool) -> Result<Array> {
    let out = terms.like(terms.dtype)?;
    let lines = Lines::new([terms, factors, &out], dim)?;
    let work = Work::threads(lines.starts.numel());
    out.context().launch("recurrence", out.dtype, work, &[terms, factors, &out, &lines, &reverse])?;
    Ok(out)
}
