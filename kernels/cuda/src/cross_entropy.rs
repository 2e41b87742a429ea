//! Cross-entropy and its gradient.

use tapegrad_core::Result;
use tapegrad_core::ops::cross_entropy::CrossEntropyKernels;

use crate::catalog::wide;
use crate::launch::{Lines, Work};
use crate::{Array, Buffer, Context, OnDevice};

impl CrossEntropyKernels<Buffer> for &'static Context {
    fn cross_entropy(self, logits: &Array, targets: &Array) -> Result<[Array; 2]> {
        let logits = logits.contiguous()?;
        let targets = targets.contiguous()?;
        let losses = self.empty(wide(logits.dtype), targets.shape())?;
        let statistics = self.empty(losses.dtype, &[targets.numel(), 2])?;
        let classes = logits.shape()[1];
        self.launch(
            "cross_entropy",
            logits.dtype,
            rows(&logits)?,
            &[&logits, &targets, &classes, &losses, &statistics],
        )?;
        Ok([losses, statistics])
    }

    fn cross_entropy_backward(
        self,
        grad: &Array,
        statistics: &Array,
        logits: &Array,
        targets: &Array,
    ) -> Result<Array> {
        let [grad, statistics, logits, targets] = [grad, statistics, logits, targets].map(Array::contiguous);
        let logits = logits?;
        let out = logits.like(logits.dtype)?;
        let classes = logits.shape()[1];
        let work = rows(&logits)?;
        self.launch(
            "cross_entropy_backward",
            out.dtype,
            work,
            &[&grad?, &statistics?, &logits, &targets?, &classes, &out],
        )?;
        Ok(out)
    }
}

fn rows(logits: &Array) -> Result<Work> {
    Ok(Lines::new([logits], 1)?.work_in_packs([logits]))
}
