//! What the ranks of a job can do together, in terms that the host and NCCL share.

use super::reduce::Op;

/// An exchange in which each rank gives a row-major vector of one dtype and length, and gets a vector.
/// Reductions take f32, f64 or i64, and between GPUs f16 and bf16 too. The others take any dtype.
#[derive(Clone, Copy, Debug)]
pub enum Collective {
    /// Every rank gets the vector of this rank.
    Broadcast(usize),
    /// Every rank gets all vectors, in the order of the ranks.
    AllGather,
    /// Rank `i` gets the `i`-th of equal parts of all vectors, in the order of the ranks.
    AllToAll,
    /// Every rank gets the vectors combined element by element.
    AllReduce(Op),
    /// Rank `i` gets the `i`-th of equal parts of the combined vectors.
    ReduceScatter(Op),
}

impl Collective {
    /// The length of what each of `ranks` ranks gets for `len` elements.
    pub fn output_len(self, len: usize, ranks: usize) -> usize {
        match self {
            Self::Broadcast(_) | Self::AllToAll | Self::AllReduce(_) => len,
            Self::AllGather => len.saturating_mul(ranks),
            Self::ReduceScatter(_) => len / ranks,
        }
    }
}
