//! Batches of a dataset, shuffled and prepared in the background.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{Device, Generator, Result, Tree, ensure, options};

use super::order::{Order, Sampling};
use super::progress::{PassId, Position, Progress};
use super::{Batch, BatchSampler, Collate, Dataset, Sampler};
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

impl LoaderOptions {
    /// Agrees with the other ranks on the seed, which it returns. They must all describe their data as `subject`.
    #[track_caller]
    pub(super) fn settle(&mut self, op: &'static str, subject: &str) -> Result<u64> {
        let mut seed = self.seed.unwrap_or_else(|| Generator::current().next_u64());
        if let Some(world) = self.world.take() {
            let subject = format!("{subject}, shuffle {}, drop_last {}", self.shuffle, self.drop_last);
            seed = world.meet(op, &subject, seed)?[0];
            self.rank = world.rank();
            self.world_size = world.size();
        }
        ensure!(self.rank < self.world_size, Argument, op, "there is no rank {} among {}", self.rank, self.world_size);
        Ok(seed)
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
    sampling: Sampling,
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
        Self::of(dataset, Sampling::Whole(batch_size), options(Default::default()))
    }

    /// A loader whose samples a [`Sampler`] chooses.
    #[track_caller]
    pub fn from_sampler(dataset: D, batch_size: usize, sampler: impl Sampler) -> Result<Self> {
        Self::from_sampler_with(dataset, batch_size, sampler, |options| options)
    }

    /// [`from_sampler`](Self::from_sampler) with options. The sampler decides the order, so `shuffle` is an error.
    #[track_caller]
    pub fn from_sampler_with(
        dataset: D,
        batch_size: usize,
        sampler: impl Sampler,
        options: impl FnOnce(LoaderOptions) -> LoaderOptions,
    ) -> Result<Self> {
        Self::of(dataset, Sampling::Samples(Arc::new(sampler), batch_size), options(Default::default()))
    }

    /// A loader whose batches a [`BatchSampler`] chooses.
    #[track_caller]
    pub fn from_batch_sampler(dataset: D, sampler: impl BatchSampler) -> Result<Self> {
        Self::from_batch_sampler_with(dataset, sampler, |options| options)
    }

    /// [`from_batch_sampler`](Self::from_batch_sampler) with options. The sampler decides the order, so `shuffle` is an
    /// error.
    ///
    /// Ranks take whole batches in turn. If too few are left at the end, the ranks share out their samples, unless
    /// `drop_last` leaves them out.
    #[track_caller]
    pub fn from_batch_sampler_with(
        dataset: D,
        sampler: impl BatchSampler,
        options: impl FnOnce(LoaderOptions) -> LoaderOptions,
    ) -> Result<Self> {
        Self::of(dataset, Sampling::Batches(Arc::new(sampler)), options(Default::default()))
    }

    #[track_caller]
    fn of(dataset: D, sampling: Sampling, mut options: LoaderOptions) -> Result<Self> {
        let op = "Loader::new";
        let len = dataset.len();
        let (batch_size, expected_len) = match &sampling {
            Sampling::Whole(batch_size) => (Some(*batch_size), None),
            Sampling::Samples(sampler, batch_size) => (Some(*batch_size), sampler.dataset_len()),
            Sampling::Batches(sampler) => (None, sampler.dataset_len()),
        };
        let size = batch_size.map_or("a sampler's choice".into(), |size| size.to_string());
        let seed = options.settle(op, &format!("{len} samples in batches of {size}"))?;
        ensure!(batch_size != Some(0), Argument, op, "the batch size is 0");
        let expected_len = expected_len.unwrap_or(len);
        ensure!(
            expected_len == len,
            Argument,
            op,
            "the sampler is for {expected_len} samples, but the dataset has {len}"
        );
        let has_sampler = !matches!(sampling, Sampling::Whole(_));
        ensure!(
            !(has_sampler && options.shuffle),
            Argument,
            op,
            "a sampler decides the order, so it cannot be shuffled"
        );

        let progress = Arc::new(Mutex::new(Progress::new(seed)));
        let loader = Self { dataset: Arc::new(dataset), sampling, options, progress };
        let caller = std::panic::Location::caller();
        loader.outline(seed, 0).map_err(|error| error.blame(op, caller))?;
        Ok(loader)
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
        self.batches(start, Some(pass), Ok)
    }

    /// [`epoch`](Self::epoch) with each batch on `device`. The workers send it there, so that it travels while a GPU is
    /// still busy with the steps before.
    #[doc(alias("pin_memory", "non_blocking"))]
    pub fn epoch_on(&self, epoch: usize, device: &Device) -> Batches<<D::Item as Collate>::Batch>
    where
        <D::Item as Collate>::Batch: Batch,
    {
        let (pass, start) = self.progress.lock().begin(epoch);
        let device = device.clone();
        self.batches(start, Some(pass), move |batch| batch.to(&device))
    }

    /// All the batches of one [`epoch`](Self::epoch), in a pass that neither uses nor moves the loader's position.
    pub fn untracked_epoch(&self, epoch: usize) -> Batches<<D::Item as Collate>::Batch> {
        self.batches(Position::start_of(epoch), None, Ok)
    }

    /// `finish` is applied to each batch by whoever has made it.
    fn batches<B: Send + 'static>(
        &self,
        position: Position,
        pass: Option<PassId>,
        finish: impl Fn(<D::Item as Collate>::Batch) -> Result<B> + Send + Sync + 'static,
    ) -> Batches<B> {
        let generator = Generator::new(self.progress.lock().seed).derive(position.epoch as u64);
        let order =
            Order::new(&self.sampling, self.dataset.len(), generator, position.done, &self.options).map(Arc::new);
        // Without an order there is one step, which yields the error.
        let steps = order.as_ref().map_or(1, |order| order.steps.count());
        let dataset = Arc::clone(&self.dataset);
        let for_maker = order.clone();
        let make: Arc<Maker<_>> = Arc::new(move |step| {
            let order = for_maker.as_ref().map_err(Clone::clone)?;
            finish(order.batch(step, |index, generator| dataset.get(index, generator))?)
        });
        let count = self.options.num_workers.min(steps);
        let start =
            |first| Worker::start(&make, (first..steps).step_by(count), self.options.prefetch_factor.min(steps));
        let workers = (0..count).map(start).collect();
        let progress = Arc::clone(&self.progress);
        Batches { make, workers, order: order.ok(), steps, next: 0, epoch: position.epoch, pass, progress }
    }
}

impl<D: Dataset> Loader<D> {
    /// The batches in a whole epoch. If a sampler makes that vary, it is for the [current](Self::current_epoch) one.
    pub fn len(&self) -> usize {
        let seed = self.progress.lock().seed;
        self.outline(seed, self.current_epoch()).map_or(0, |order| order.steps.count())
    }

    /// An epoch's order, but for the shuffle, which changes neither its length nor its steps.
    fn outline(&self, seed: u64, epoch: usize) -> Result<Order> {
        let generator = Generator::new(seed).derive(epoch as u64);
        Order::new(&self.sampling, self.dataset.len(), generator, 0, &self.options.clone().shuffle(false))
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
        self.progress.lock().state_dict("len", self.dataset.len())
    }

    /// Returns to a saved position, even with another batch size or number of ranks.
    #[track_caller]
    pub fn load_state_dict(&self, state: &Tree) -> Result<()> {
        let op = "load_state_dict";
        let (seed, position, len) = Progress::read_state(state, "len")?;
        let own = self.dataset.len();
        ensure!(len == own, Argument, op, "the loader was saved with {len} samples, but this one has {own}");
        let is_inside = position.done <= self.outline(seed, position.epoch)?.len;
        ensure!(is_inside, Argument, op, "the loader's saved position is outside its dataset");
        self.progress.lock().restore(seed, position);
        Ok(())
    }
}

type Maker<B> = dyn Fn(usize) -> Result<B> + Send + Sync;

/// The iterator of [`Loader::epoch`]. Dropping it stops the workers.
pub struct Batches<B> {
    make: Arc<Maker<B>>,
    /// They take turns, so batches arrive in order. Where the system gave no thread, the caller stands in.
    workers: Vec<Option<Worker<B>>>,
    /// There is none if a sampler has failed.
    order: Option<Arc<Order>>,
    steps: usize,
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
        if step == self.steps {
            if let Some(pass) = self.pass.take_if(|_| self.order.is_some()) {
                self.progress.lock().finish(pass, self.epoch);
            }
            return None;
        }
        self.next += 1;
        if let Some((pass, order)) = self.pass.zip(self.order.as_ref()) {
            let position = Position { epoch: self.epoch, done: order.steps.get(step).span.end };
            self.progress.lock().advance(pass, position, self.next == self.steps);
        }
        let worker = step.checked_rem(self.workers.len()).and_then(|turn| Worker::receive(&mut self.workers[turn]));
        Some(worker.unwrap_or_else(|| (self.make)(step)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.steps - self.next, Some(self.steps - self.next))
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
