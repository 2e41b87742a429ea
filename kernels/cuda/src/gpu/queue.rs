//! The way of commands to the stream: at once, or held back so that those that repeat can go as one CUDA graph.

use std::cell::RefCell;

use cudarc::driver::sys::CUstream;
use tapegrad_core::Result;

use super::command::Command;
use super::memory::Blocks;
use super::replay::Replays;
use crate::{Context, Path};

/// The elements that the first piece of a scope may go through, which takes a large GPU about half a millisecond. The
/// GPU idles while commands are held, and a step that is longer than this hides its launches anyway.
const FIRST_PIECE: usize = 1 << 28;
/// More commands than this are issued, so that a scope that never waits does not grow without end.
const MOST_HELD: usize = 4096;

/// What has been asked of a GPU, but is not yet on its stream.
#[derive(Default)]
pub(super) struct Queue {
    held: Vec<Command>,
    /// The elements that the held commands go through, and those of the scope's earlier pieces.
    held_elements: usize,
    issued_elements: usize,
    replays: Replays,
    pub(super) blocks: Blocks,
}

impl Queue {
    pub(super) fn has_held(&self) -> bool {
        !self.held.is_empty()
    }
}

thread_local! {
    /// Within [`hold`], the devices that this thread has used.
    static HOLDING: RefCell<Option<Vec<&'static Context>>> = const { RefCell::new(None) };
}

pub(super) fn is_holding() -> bool {
    HOLDING.with_borrow(Option::is_some)
}

/// Runs `body`, and holds back its work on any GPU until it ends or something waits. A sequence of kernels that has
/// been seen before is then launched as one graph. It also gives the outcome of issuing what was held at the end.
pub fn hold<R>(body: impl FnOnce() -> R) -> (R, Result<()>) {
    /// After a panic, what is still held is issued by whoever next uses the device.
    struct Restore(Option<Vec<&'static Context>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOLDING.set(self.0.take());
        }
    }

    let _outer = Restore(HOLDING.replace(Some(Vec::new())));
    let result = body();
    let finish = |context: &Context| {
        let mut queue = context.gpu.queue.lock();
        let outcome = context.issue_held(&mut queue);
        queue.issued_elements = 0;
        outcome
    };
    (result, HOLDING.take().into_iter().flatten().map(finish).fold(Ok(()), Result::and))
}

impl Context {
    /// Queues a command that goes through about so many elements.
    pub(crate) fn submit(&'static self, command: Command, elements: usize) -> Result<()> {
        let note_use = |used: &mut Vec<_>| used.extend((!used.contains(&self)).then_some(self));
        let is_held = HOLDING.with_borrow_mut(|holding| holding.as_mut().map(note_use).is_some());
        let mut queue = self.gpu.queue.lock();
        if !is_held {
            self.issue_held(&mut queue)?;
            return command.issue(self.gpu.stream.0);
        }
        queue.held.push(command);
        queue.held_elements += elements;
        // The GPU has the earlier pieces to work on meanwhile, so each piece may be as long as all before it.
        let is_full = queue.held_elements > FIRST_PIECE.max(queue.issued_elements) || queue.held.len() == MOST_HELD;
        if is_full { self.issue_held(&mut queue) } else { Ok(()) }
    }

    /// Points this thread at the GPU, and gives its stream, on which all earlier commands then are.
    pub(crate) fn stream(&self) -> Result<CUstream> {
        self.issue_held(&mut self.gpu.queue.lock())?;
        Ok(self.gpu.stream.0)
    }

    fn issue_held(&self, queue: &mut Queue) -> Result<()> {
        self.gpu.enter()?;
        if !queue.has_held() {
            return Ok(());
        }
        queue.issued_elements += std::mem::take(&mut queue.held_elements);
        let commands = std::mem::take(&mut queue.held);
        let outcome = match queue.replays.graph_of(&self.gpu, commands) {
            Ok(graph) => {
                self.note(Path::Graph);
                graph.launch(self.gpu.stream.0)
            }
            // As without `hold`, a command that fails does not keep the later ones from running.
            Err(commands) => commands.iter().map(|command| command.issue(self.gpu.stream.0)).fold(Ok(()), Result::and),
        };
        self.gpu.release_unused(&mut queue.blocks);
        outcome
    }
}
