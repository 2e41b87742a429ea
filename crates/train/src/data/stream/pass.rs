//! One pass over a stream, on the thread that reads it.

use std::collections::VecDeque;
use std::thread;

use tapegrad_tensor::{Generator, Result, ensure};

use super::shuffle::shuffled;
use crate::data::order::{Step, Steps, collate, with_default};
use crate::data::{Collate, LoaderOptions};

/// A batch, with the position after its step.
pub(super) struct Message<B> {
    pub(super) batch: Result<B>,
    pub(super) done: usize,
    pub(super) is_last: bool,
}

pub(super) struct Pass<'a> {
    /// The seed of the epoch, from which the shuffle's and each sample's are derived.
    pub(super) generator: Generator,
    /// How many records were yielded before.
    pub(super) start: usize,
    pub(super) batch_size: usize,
    pub(super) shuffle_buffer: usize,
    pub(super) options: &'a LoaderOptions,
}

impl Pass<'_> {
    /// Gives `send` each batch, until it returns false.
    pub(super) fn run<I: Iterator<Item = Result<R>>, R: Send, T: Collate + Send>(
        &self,
        open: impl FnOnce(&Generator) -> Result<I>,
        decode: &(impl Fn(R, &Generator) -> Result<T> + Sync),
        send: &dyn Fn(Message<T::Batch>) -> bool,
    ) -> Result<()> {
        // This thread is the pass's own, so its default generator can be the stream's from start to end.
        Generator::current().set_state(self.generator.state());
        let records = open(&Generator::current())?;
        // No position is this high, so the shuffle shares its seed with no sample.
        let mut records = shuffled(records, self.shuffle_buffer, self.generator.derive(u64::MAX / 2));
        let start = self.start;
        let ranks = self.options.world_size;
        // The last records before the start, which are repeated if too few follow them.
        let mut waiting = VecDeque::new();
        let mut skipped = 0;
        for record in records.by_ref().take(start) {
            waiting.push_back(record?);
            waiting.drain(..waiting.len().saturating_sub(ranks - 1));
            skipped += 1;
        }
        ensure!(skipped == start, Argument, "epoch", "the stream has {skipped} records, but was saved after {start}");

        // Two steps are enough to see whether the first is the last, and whether a remainder joins it.
        let lookahead = self.batch_size.saturating_mul(2 * ranks);
        let mut done = start;
        let mut len = start;
        loop {
            for record in records.by_ref().take(lookahead - (len - done)) {
                waiting.push_back(record?);
                len += 1;
            }
            ensure!(len == 0 || len >= ranks, Argument, "epoch", "{len} samples cannot be split over {ranks} ranks");
            let steps = Steps::even(done..len, self.batch_size, self.options);
            if steps.count() == 0 {
                return Ok(());
            }
            let Step { span, share } = steps.get(0);
            waiting.drain(..waiting.len() - (len - span.start));
            let own = span.clone().zip(waiting.drain(..span.len())).filter(|(position, _)| share.contains(position));
            let batch = self
                .decode_all(own.collect(), decode)
                .and_then(|samples| collate(samples, &self.generator, share.start));
            done = span.end;
            if !send(Message { batch, done, is_last: steps.count() == 1 }) {
                return Ok(());
            }
        }
    }

    /// Decodes records that come with their positions, on as many threads as there are workers.
    fn decode_all<R: Send, T: Send>(
        &self,
        mut records: Vec<(usize, R)>,
        decode: &(impl Fn(R, &Generator) -> Result<T> + Sync),
    ) -> Result<Vec<T>> {
        let generator = &self.generator;
        let decode_part = |part: Vec<(usize, R)>| -> Result<Vec<T>> {
            let decode_one = |(position, record)| {
                let sample = with_default(&generator.derive(position as u64), |own| decode(record, own));
                sample.map_err(|error| error.within(format_args!("record {position}")))
            };
            part.into_iter().map(decode_one).collect()
        };
        let part_size = records.len().div_ceil(self.options.num_workers.max(1));
        thread::scope(|scope| {
            let mut helpers = Vec::new();
            while records.len() > part_size {
                let part = records.split_off(records.len() - part_size);
                helpers.push(thread::Builder::new().spawn_scoped(scope, || decode_part(part))?);
            }
            let mut samples = decode_part(records)?;
            for helper in helpers.into_iter().rev() {
                samples.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(samples)
        })
    }
}
