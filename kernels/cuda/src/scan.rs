//! Running totals and extremes along one dimension.

use tapegrad_core::ops::scan::{Op, ScanKernels};
use tapegrad_core::{DType, Result};

use crate::launch::{BUSY, Lines, WARP, Work};
use crate::{Array, Buffer, Context, OnDevice};

/// The steps that repay a chunk of their own.
const STEPS: usize = 32;

impl ScanKernels<Buffer> for &'static Context {
    fn scan(self, op: Op, x: &Array, dim: usize, reverse: bool) -> Result<Array> {
        let out = x.like(if matches!(op, Op::ArgMax | Op::ArgMin) { DType::I64 } else { x.dtype })?;
        let lines = Lines::new([x, &out], dim)?;
        let count = lines.starts.numel();
        let team = lines.work().team.min(WARP);
        // Each chunk adds up the totals of those before it, so they must not outnumber its own elements.
        let chunks = (BUSY / (count.max(1) * team)).min(lines.len / (STEPS * team)).min(lines.len.isqrt()).max(1);
        let work = Work::teams(count * chunks, team);
        // A total is a value of up to 16 bytes and a position.
        let totals = (chunks > 1).then(|| self.empty(DType::I64, &[work.count, 3])).transpose()?;
        for target in totals.iter().map(|_| None).chain([Some(&out)]) {
            self.launch(
                "scan",
                x.dtype,
                work,
                &[&(op as usize), x, &target, &lines, &reverse, &chunks, &totals.as_ref()],
            )?;
        }
        Ok(out)
    }

    fn recurrence(self, factors: &Array, terms: &Array, dim: usize, reverse: bool) -> Result<Array> {
        let out = terms.like(terms.dtype)?;
        let lines = Lines::new([terms, factors, &out], dim)?;
        let work = Work::threads(lines.starts.numel());
        self.launch("recurrence", out.dtype, work, &[terms, factors, &out, &lines, &reverse])?;
        Ok(out)
    }
}
