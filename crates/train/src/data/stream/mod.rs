//! Batches of data that can only be read in order.
//!
//! Every rank reads all records in one order, and decodes only its own. So the ranks agree on the number of steps
//! without a word, and a position is one number that any count of ranks can go on from.

mod pass;
mod shuffle;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tapegrad_tensor::{Device, Error, Generator, Result, Tree, ensure, options};

use super::progress::{PassId, Position, Progress};
use super::{Batch, Collate, LoaderOptions};
use crate::distributed::World;
use pass::{Message, Pass};

options! {
    /// The options of [`StreamLoader::new_with`].
    StreamOptions {
        /// How many records are held, so that each next one can be drawn from among them. With none, the order is kept.
        shuffle_buffer: usize = 0usize,
        /// What the order and the samples' generators follow from. Without it, one is drawn from the default generator.
        seed: Option<u64>,
        /// Whether a last batch that is not full is left out.
        drop_last: bool = false,
        /// How many threads decode the records of a batch. It never changes the batches.
        num_workers: usize = 1usize,
        /// How many finished batches may wait.
        prefetch_factor: usize = 2usize,
        /// Splits each epoch among the ranks of a job, as [`LoaderOptions::world`] does.
        world: Option<World>,
        /// Which of the `world_size` shares of each batch this loader yields.
        rank: usize = 0usize,
        /// How many loaders with the same seed split each epoch, as for [`LoaderOptions::world_size`].
        world_size: usize = 1usize,
    }
}

/// Cuts a stream of records into batches: the lines of a large file, say, or an endless simulation.
///
/// It takes two closures. `open` starts an epoch's stream, and `decode` turns one record into a sample. Put the costly
/// work into `decode`: each rank decodes only its own records, and a run that resumes decodes none that it skips, but
/// both read them all. The stream must depend on nothing but the generator that `open` is given, which follows from the
/// seed and the epoch.
///
/// ```
/// # use {std::io::BufRead, tapegrad_tensor::*, tapegrad_train::data::*};
/// let open = |_: &Generator| Ok("1.5\n2.5\n3.5\n".as_bytes().lines());
/// let loader = StreamLoader::new(open, |line, _| line.parse::<f32>().map_err(Error::other), 2)?;
/// let batches: Vec<Tensor> = loader.epoch(0).collect::<Result<_>>()?;
/// assert_eq!(batches[1].to_vec::<f32>()?, [3.5]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("IterableDataset", "ChainDataset"))]
pub struct StreamLoader<B> {
    run: Arc<Runner<B>>,
    shuffle_buffer: usize,
    prefetch_factor: usize,
    progress: Arc<Mutex<Progress>>,
}

/// Makes the batches of an epoch with this generator from a position on, and sends them until that fails.
type Runner<B> = dyn Fn(Generator, usize, &dyn Fn(Message<B>) -> bool) -> Result<()> + Send + Sync;

impl<B: Send + 'static> StreamLoader<B> {
    /// A loader that keeps the stream's order.
    #[track_caller]
    pub fn new<I, R: Send, E: Into<Error>, T: Collate<Batch = B> + Send>(
        open: impl Fn(&Generator) -> Result<I> + Send + Sync + 'static,
        decode: impl Fn(R, &Generator) -> Result<T> + Send + Sync + 'static,
        batch_size: usize,
    ) -> Result<Self>
    where
        I: IntoIterator<Item = Result<R, E>>,
    {
        Self::new_with(open, decode, batch_size, |options| options)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with<I, R: Send, E: Into<Error>, T: Collate<Batch = B> + Send>(
        open: impl Fn(&Generator) -> Result<I> + Send + Sync + 'static,
        decode: impl Fn(R, &Generator) -> Result<T> + Send + Sync + 'static,
        batch_size: usize,
        options: impl FnOnce(StreamOptions) -> StreamOptions,
    ) -> Result<Self>
    where
        I: IntoIterator<Item = Result<R, E>>,
    {
        let op = "StreamLoader::new";
        let StreamOptions { shuffle_buffer, seed, drop_last, num_workers, prefetch_factor, world, rank, world_size } =
            options(Default::default());
        let mut options = LoaderOptions { seed, drop_last, num_workers, world, rank, world_size, ..Default::default() };
        let seed =
            options.settle(op, &format!("a stream in batches of {batch_size}, shuffled among {shuffle_buffer}"))?;
        ensure!(batch_size > 0, Argument, op, "the batch size is 0");

        let run: Arc<Runner<B>> = Arc::new(move |generator, start, send| {
            let pass = Pass { generator, start, batch_size, shuffle_buffer, options: &options };
            pass.run(
                |generator| Ok(open(generator)?.into_iter().map(|record| record.map_err(Into::into))),
                &decode,
                send,
            )
        });
        Ok(Self { run, shuffle_buffer, prefetch_factor, progress: Arc::new(Mutex::new(Progress::new(seed))) })
    }

    /// The batches of one epoch. The position follows them, and is resumed, as for
    /// [`Loader::epoch`](super::Loader::epoch).
    ///
    /// A record that cannot be decoded makes its batch an error. One that cannot be read is an error that ends the
    /// pass, and leaves the position where it was.
    pub fn epoch(&self, epoch: usize) -> StreamBatches<B> {
        let (pass, start) = self.progress.lock().begin(epoch);
        self.batches(start, Some(pass), Ok)
    }

    /// [`epoch`](Self::epoch) with each batch sent ahead to `device`, as by
    /// [`Loader::epoch_on`](super::Loader::epoch_on).
    pub fn epoch_on(&self, epoch: usize, device: &Device) -> StreamBatches<B>
    where
        B: Batch,
    {
        let (pass, start) = self.progress.lock().begin(epoch);
        let device = device.clone();
        self.batches(start, Some(pass), move |batch| batch.to(&device))
    }

    /// All the batches of one [`epoch`](Self::epoch), in a pass that neither uses nor moves the loader's position.
    pub fn untracked_epoch(&self, epoch: usize) -> StreamBatches<B> {
        self.batches(Position::start_of(epoch), None, Ok)
    }

    /// `finish` is applied to each batch on the stream's thread.
    fn batches(
        &self,
        start: Position,
        pass: Option<PassId>,
        finish: impl Fn(B) -> Result<B> + Send + 'static,
    ) -> StreamBatches<B> {
        /// More would only be memory that is set aside at once.
        const MOST_WAITING: usize = 1024;

        let generator = Generator::new(self.progress.lock().seed).derive(start.epoch as u64);
        let run = Arc::clone(&self.run);
        let (sender, messages) = mpsc::sync_channel(self.prefetch_factor.min(MOST_WAITING));
        let send =
            move |message: Message<B>| sender.send(Message { batch: message.batch.and_then(&finish), ..message });
        let read = move || run(generator, start.done, &|message| send(message).is_ok());
        let reader = Some(thread::Builder::new().name("tapegrad-stream".into()).spawn(read));
        StreamBatches { messages, reader, epoch: start.epoch, pass, progress: Arc::clone(&self.progress) }
    }
}

impl<B> StreamLoader<B> {
    /// The epoch that is under way, or the next one once its iterator has ended. A resumed run starts from it.
    pub fn current_epoch(&self) -> usize {
        self.progress.lock().position().epoch
    }

    /// The seed, and the position after the last batch that was yielded.
    pub fn state_dict(&self) -> Result<Tree> {
        self.progress.lock().state_dict("shuffle_buffer", self.shuffle_buffer)
    }

    /// Returns to a saved position, even with another batch size or number of ranks.
    #[track_caller]
    pub fn load_state_dict(&self, state: &Tree) -> Result<()> {
        let (seed, position, buffer) = Progress::read_state(state, "shuffle_buffer")?;
        let own = self.shuffle_buffer;
        ensure!(
            buffer == own,
            Argument,
            "load_state_dict",
            "the loader was saved with a shuffle_buffer of {buffer}, not {own}"
        );
        self.progress.lock().restore(seed, position);
        Ok(())
    }
}

/// The iterator of [`StreamLoader::epoch`]. Once it is dropped, the stream is read no further than its next batch.
pub struct StreamBatches<B> {
    messages: Receiver<Message<B>>,
    /// There is none once its outcome has been taken.
    reader: Option<std::io::Result<JoinHandle<Result<()>>>>,
    epoch: usize,
    pass: Option<PassId>,
    progress: Arc<Mutex<Progress>>,
}

impl<B> Iterator for StreamBatches<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        if let Ok(Message { batch, done, is_last }) = self.messages.recv() {
            if let Some(pass) = self.pass {
                self.progress.lock().advance(pass, Position { epoch: self.epoch, done }, is_last);
            }
            return Some(batch);
        }
        let outcome = match self.reader.take()? {
            Ok(reader) => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Err(error.into()),
        };
        if let Some(pass) = self.pass.take_if(|_| outcome.is_ok()) {
            self.progress.lock().finish(pass, self.epoch);
        }
        outcome.err().map(Err)
    }
}

impl<B> Drop for StreamBatches<B> {
    fn drop(&mut self) {
        if let Some(pass) = self.pass {
            self.progress.lock().leave(pass);
        }
    }
}
