//! The ranks' default generators, which must differ so that dropout does, and must resume on any number of ranks.

use tapegrad_tensor::{Generator, Result, Tree};

use super::World;
use crate::State;

const OP: &str = "generators";

/// Their state is that of rank 0's generator, as one process saves it, and beside it a row for each rank.
pub(crate) struct Generators(pub(crate) World);

impl Generators {
    /// Derives each other rank's stream from where rank 0's stands.
    pub(super) fn separate(&mut self) -> Result<()> {
        let mut state = self.state_dict()?;
        state.remove("ranks");
        self.load_state_dict(&state)
    }
}

impl State for Generators {
    fn state_dict(&self) -> Result<Tree> {
        let mut state = Generator::current().state_dict()?;
        if self.0.size() > 1 {
            let ranks = self.0.gather(OP, &state.leaf("value")?.unsqueeze(0)?)?;
            state.insert("value", ranks.select(0, 0)?);
            state.insert("ranks", ranks);
        }
        Ok(state)
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let rank = self.0.rank();
        let mut generator = Generator::current();
        if let Some(ranks) = state.get("ranks").filter(|ranks| ranks.shape() == [self.0.size(), 2]) {
            return generator.load_state_dict(&Tree::from_iter([("value", ranks.select(0, rank)?)]));
        }
        generator.load_state_dict(state)?;
        if rank > 0 {
            let [_, position] = generator.state();
            generator.set_state(generator.derive(position).derive(rank as u64).state());
        }
        Ok(())
    }
}
