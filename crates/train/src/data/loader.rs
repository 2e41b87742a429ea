//! Batches of a dataset, shuffled and prepared in the background.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{Generator, Result, Tensor, Tree, bail, ensure, options};

use super::order::{Order, Steps};
use super::progress::{PassId, Position, Progress};
use super::{Collate, Dataset};
use crate::distributed::World;

options! {
    /// The options of [`Loader::new_with`].
    LoaderOptions {
        /// Whether each epoch has a random order of its own.
        shuffle: bool = false,
        /// What the order and the samples' generators follow from. Without it, one is drawn from the default generator.
        seed: Option<u64>,
        /// Whether a last batch that is not full is left out.
        drop_last: bool = false,
        /// How many threads prepare batches. With none, the caller does. It never changes the batches.
        num_workers: usize = 1usize,
        /// How many finished batches each worker may hold.
        prefetch_factor: usize = 2usize,
        /// Splits each epoch among the ranks of a job: it sets `rank` and `world_size`, and takes the seed of rank 0.
        /// Every rank must make the loader.
        world: Option<World>,
        /// Which of the `world_size` shares of each batch this loader yields.
        rank: usize = 0usize,
        /// How many loaders with the same seed split each epoch, without loss or overlap and in equally many steps.
        /// The batch size is each one's. Their last batches may differ by one sample, and exceed that size by one.
        world_size: usize = 1usize,
    }
}

/// Cuts a [`Dataset`] into batches, epoch by epoch.
///
/// ```
/// # use tapegrad_tensor::*;
/// # use tapegrad_train::data::*;
/// let dataset = (Tensor::zeros([100, 8])?, Tensor::zeros([100])?);
/// let loader = Loader::new_with(dataset, 25, |o| o.shuffle(true))?;
/// for epoch in loader.current_epoch()..3 {
///     for batch in loader.epoch(epoch) {
///         let (x, y) = batch?.to(&Device::cpu())?;
///         assert_eq!((x.shape(), y.shape()), (&[25, 8][..], &[25][..]));
///     }
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct Loader<D> {
    dataset: Arc<D>,
    batch_size: usize,
    options: LoaderOptions,
    progress: Arc<Mutex<Progress>>,
}

impl<D: Dataset<Item: Collate>> Loader<D> {
    /// A loader that keeps the dataset's order.
    #[doc(alias("DataLoader"))]
    #[track_caller]
    pub fn new(dataset: D, batch_size: usize) -> Result<Self> {
        Self::new_with(dataset, batch_size, |options| options)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        dataset: D,
        batch_size: usize,
        options: impl FnOnce(LoaderOptions) -> LoaderOptions,
    ) -> Result<Self> {
        let op = "Loader::new";
        let mut options = options(LoaderOptions::default());
        let len = dataset.len();
        let mut seed = options.seed.unwrap_or_else(|| Generator::current().next_u64());
        if let Some(world) = options.world.take() {
            let LoaderOptions { shuffle, drop_last, .. } = options;
            let subject = format!("{len} samples in batches of {batch_size}, shuffle {shuffle}, drop_last {drop_last}");
            seed = world.meet(op, &subject, seed)?.numbers[0];
            options.rank = world.rank();
            options.world_size = world.size();
        }
        let LoaderOptions { rank, world_size, .. } = options;
        ensure!(batch_size > 0, Argument, op, "the batch size is 0");
        ensure!(rank < world_size, Argument, op, "there is no rank {rank} among {world_size}");
        ensure!(len == 0 || len >= world_size, Argument, op, "{len} samples cannot be split over {world_size} ranks");
        let progress = Arc::new(Mutex::new(Progress::new(seed)));
        Ok(Self { dataset: Arc::new(dataset), batch_size, options, progress })
    }

    /// The batches of one epoch, whose number decides the shuffle. After a state was [loaded](Self::load_state_dict),
    /// the first call for its epoch skips what that had already yielded.
    ///
    /// The loader's position follows this pass, unless another is under way. A pass over an earlier epoch, such as an
    /// evaluation, gives the position back when it ends.
    ///
    /// A sample that fails makes its batch an error, and a panic in a worker continues in the caller.
    pub fn epoch(&self, epoch: usize) -> Batches<<D::Item as Collate>::Batch> {
        let (pass, start) = self.progress.lock().begin(epoch);
        self.batches(start, Some(pass))
    }

    /// All the batches of one [`epoch`](Self::epoch), in a pass that neither uses nor moves the loader's position.
    pub fn untracked_epoch(&self, epoch: usize) -> Batches<<D::Item as Collate>::Batch> {
        self.batches(Position::start_of(epoch), None)
    }

    fn batches(&self, position: Position, pass: Option<PassId>) -> Batches<<D::Item as Collate>::Batch> {
        let len = self.dataset.len();
        let steps = Steps::new(position.done..len, self.batch_size, &self.options);
        let seed = self.progress.lock().seed;
        let order = Order::new(steps, seed, position.epoch, self.options.shuffle.then_some(len));
        let dataset = Arc::clone(&self.dataset);
        let make: Arc<Maker<_>> = Arc::new(move |step| {
            let order = order.as_ref().map_err(Clone::clone)?;
            Collate::collate(order.gather(step, |index, generator| dataset.get(index, generator))?)
        });
        let count = self.options.num_workers.min(steps.count);
        let start = |first| {
            Worker::start(&make, (first..steps.count).step_by(count), self.options.prefetch_factor.min(steps.count))
        };
        let workers = (0..count).map(start).collect();
        Batches { make, workers, steps, next: 0, epoch: position.epoch, pass, progress: Arc::clone(&self.progress) }
    }
}

impl<D: Dataset> Loader<D> {
    /// The batches in a whole epoch.
    pub fn len(&self) -> usize {
        Steps::new(0..self.dataset.len(), self.batch_size, &self.options).count
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The samples.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The epoch that is under way, or the next one once its iterator has ended. A resumed run starts from it.
    pub fn current_epoch(&self) -> usize {
        self.progress.lock().position().epoch
    }

    /// The seed, and the position after the last batch that was yielded. Prefetched batches do not count.
    pub fn state_dict(&self) -> Result<Tree> {
        let progress = self.progress.lock();
        let Position { epoch, done } = progress.position();
        let numbers = [progress.seed as i64, epoch as i64, done as i64, self.dataset.len() as i64];
        KEYS.into_iter().zip(numbers).map(|(key, number)| Ok((key, Tensor::new(number)?))).collect()
    }

    /// Returns to a saved position, even with another batch size or number of ranks.
    #[track_caller]
    pub fn load_state_dict(&self, state: &Tree) -> Result<()> {
        let [seed, epoch, done, len] = KEYS.map(|key| state.leaf(key)?.item::<i64>());
        let op = "load_state_dict";
        let own = self.dataset.len();
        let len = len?;
        ensure!(len == own as i64, Argument, op, "the loader was saved with {len} samples, but this one has {own}");
        let (Ok(epoch), Some(done)) = (epoch?.try_into(), usize::try_from(done?).ok().filter(|&done| done <= own))
        else {
            bail!(Argument, op, "the loader's saved position is outside its dataset");
        };
        self.progress.lock().restore(seed? as u64, Position { epoch, done });
        Ok(())
    }
}

const KEYS: [&str; 4] = ["seed", "epoch", "done", "len"];

type Maker<B> = dyn Fn(usize) -> Result<B> + Send + Sync;

/// The iterator of [`Loader::epoch`]. Dropping it stops the workers.
pub struct Batches<B> {
    make: Arc<Maker<B>>,
    /// They take turns, so batches arrive in order. Where the system gave no thread, the caller stands in.
    workers: Vec<Option<Worker<B>>>,
    steps: Steps,
    next: usize,
    epoch: usize,
    /// An untracked pass has none, and neither has one that has ended.
    pass: Option<PassId>,
    progress: Arc<Mutex<Progress>>,
}

impl<B> Iterator for Batches<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        let step = self.next;
        if step == self.steps.count {
            if let Some(pass) = self.pass.take() {
                self.progress.lock().finish(pass, self.epoch);
            }
            return None;
        }
        self.next += 1;
        if let Some(pass) = self.pass {
            let position = Position { epoch: self.epoch, done: self.steps.span(step).end };
            self.progress.lock().advance(pass, position, self.next == self.steps.count);
        }
        let worker = step.checked_rem(self.workers.len()).and_then(|turn| Worker::receive(&mut self.workers[turn]));
        Some(worker.unwrap_or_else(|| (self.make)(step)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.steps.count - self.next, Some(self.steps.count - self.next))
    }
}

impl<B> ExactSizeIterator for Batches<B> {}

impl<B> Drop for Batches<B> {
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.progress.lock().leave(pass);
        }
        // Hanging up on all of them first lets them finish their batches side by side.
        let threads: Vec<_> = self.workers.drain(..).flatten().map(|worker| worker.thread).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

struct Worker<B> {
    batches: Receiver<Result<B>>,
    thread: JoinHandle<()>,
}

impl<B> Worker<B> {
    fn start(
        make: &Arc<Maker<B>>,
        mut steps: impl Iterator<Item = usize> + Send + 'static,
        ahead: usize,
    ) -> Option<Self>
    where
        B: Send + 'static,
    {
        let make = Arc::clone(make);
        let (sender, batches) = mpsc::sync_channel(ahead);
        let work = move || _ = steps.try_for_each(|step| sender.send(make(step)));
        Some(Self { batches, thread: thread::Builder::new().name("tapegrad-loader".into()).spawn(work).ok()? })
    }

    fn receive(seat: &mut Option<Self>) -> Option<Result<B>> {
        match seat.as_ref()?.batches.recv() {
            Ok(batch) => Some(batch),
            // Only a panic ends a worker before its last batch.
            Err(_) => std::panic::resume_unwind(seat.take()?.thread.join().err()?),
        }
    }
}
