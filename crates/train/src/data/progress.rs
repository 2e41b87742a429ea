//! How far training has come through a loader, when there may be other passes over it too.
//!
//! At most one pass, the *leader*, moves the position. A pass leads if none does when it begins, so an evaluation in
//! the middle of an epoch changes nothing. When the leader ends, the further of its position and the one before it
//! stays, so an evaluation between two epochs changes nothing either.

use tapegrad_tensor::{Result, Tensor, Tree, bail};

/// A place in the stream of all epochs. Later ones compare as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) epoch: usize,
    /// The samples that all ranks have been given in this epoch, so that any number of ranks can go on from here.
    pub(super) done: usize,
}

impl Position {
    pub(super) fn start_of(epoch: usize) -> Self {
        Self { epoch, done: 0 }
    }
}

/// Passes are numbered as they begin.
pub(super) type PassId = u64;

#[derive(Clone, Copy)]
struct Leader {
    pass: PassId,
    position: Position,
    /// Whether it began right after the epoch before its own was completed. One whole epoch after another is a
    /// training loop, even if that has started over, or an old iterator is still about.
    follows_on: bool,
}

pub(super) struct Progress {
    pub(super) seed: u64,
    leader: Option<Leader>,
    /// The position while no pass leads.
    settled: Position,
    /// Whether `settled` was loaded from a state, and no pass has gone on from it yet.
    is_restored: bool,
    /// The epoch whose last batch was yielded since a pass last began.
    completed: Option<usize>,
    next_pass: PassId,
    /// The passes before this one began before a state was loaded, and do not count.
    first_pass: PassId,
}

impl Progress {
    pub(super) fn new(seed: u64) -> Self {
        let settled = Position::start_of(0);
        Self { seed, leader: None, settled, is_restored: false, completed: None, next_pass: 0, first_pass: 0 }
    }

    pub(super) fn restore(&mut self, seed: u64, settled: Position) {
        let next_pass = self.next_pass;
        *self = Self { settled, is_restored: true, next_pass, first_pass: next_pass, ..Self::new(seed) };
    }

    /// The seed and the position, and a `number` under `key` that must be the same in the loader that resumes.
    pub(super) fn state_dict(&self, key: &str, number: usize) -> Result<Tree> {
        let Position { epoch, done } = self.position();
        let numbers =
            [("seed", self.seed as i64), ("epoch", epoch as i64), ("done", done as i64), (key, number as i64)];
        numbers.into_iter().map(|(key, number)| Ok((key, Tensor::new(number)?))).collect()
    }

    /// The reverse of [`state_dict`](Self::state_dict).
    #[track_caller]
    pub(super) fn read_state(state: &Tree, key: &str) -> Result<(u64, Position, usize)> {
        let [seed, epoch, done, number] = ["seed", "epoch", "done", key].map(|key| state.leaf(key)?.item::<i64>());
        let (Ok(epoch), Ok(done), Ok(number)) = (epoch?.try_into(), done?.try_into(), number?.try_into()) else {
            bail!(Argument, "load_state_dict", "the loader's saved position is outside its dataset");
        };
        Ok((seed? as u64, Position { epoch, done }, number))
    }

    pub(super) fn position(&self) -> Position {
        self.leader.map_or(self.settled, |leader| leader.position)
    }

    /// Numbers a new pass over `epoch`, and says where it starts.
    pub(super) fn begin(&mut self, epoch: usize) -> (PassId, Position) {
        let pass = self.next_pass;
        self.next_pass += 1;
        let resumes = self.is_restored && self.settled.epoch == epoch;
        let position = if resumes { self.settled } else { Position::start_of(epoch) };
        self.is_restored &= !resumes;

        let follows_on = self.completed.take().is_some_and(|completed| completed.checked_add(1) == Some(epoch));
        if resumes || self.leader.is_none_or(|leader| follows_on && leader.position.epoch < epoch) {
            self.leader = Some(Leader { pass, position, follows_on });
        }
        (pass, position)
    }

    /// Notes that a pass has yielded the batch that ends at `position`.
    pub(super) fn advance(&mut self, pass: PassId, position: Position, is_last: bool) {
        if pass < self.first_pass {
            return;
        }
        if is_last {
            self.completed = Some(position.epoch);
        }
        if self.leader.is_none() && position > self.settled {
            self.leader = Some(Leader { pass, position, follows_on: false });
        }
        if let Some(leader) = self.leader.as_mut().filter(|leader| leader.pass == pass) {
            leader.position = position;
            if is_last && leader.follows_on {
                self.settle(position);
            }
        }
    }

    /// Notes that a pass over `epoch` has no more batches.
    pub(super) fn finish(&mut self, pass: PassId, epoch: usize) {
        self.advance(pass, Position::start_of(epoch.saturating_add(1)), false);
        self.leave(pass);
    }

    /// Notes that a pass has ended, wherever it stands.
    pub(super) fn leave(&mut self, pass: PassId) {
        if let Some(leader) = self.leader.take_if(|leader| leader.pass == pass)
            && leader.position > self.settled
        {
            self.settle(leader.position);
        }
    }

    fn settle(&mut self, position: Position) {
        self.settled = position;
        self.is_restored = false;
    }
}
