//! How the ranks stay in step.
//!
//! Before each collective its ranks *meet*: each shows the others a card with a digest of what it is about to do. A
//! rank that ends shows that too. So ranks that disagree, or wait for one that has failed, get an error where MPI would
//! hang.
//!
//! What two ranks send each other follows from their two cards alone. So their messages stay paired, whatever the other
//! ranks show, and after a disagreement the job can go on.

use tapegrad_tensor::{Result, bail};

use super::{Link, Messages};

/// A digest of the purpose, its length, and a number. Each is in little-endian bytes.
type Card = [[u8; 8]; 3];

/// The digest of a rank that is ending. All others fit in 32 bits.
const LEAVING: u64 = u64::MAX;

impl Link<'_> {
    /// Waits for the `members`, and checks that they come for the same `purpose`. It gives each one's number.
    pub(in crate::distributed) fn meet(&mut self, members: &[usize], purpose: &str, number: u64) -> Result<Vec<u64>> {
        self.watch.0.lock().purpose = purpose.lines().next().unwrap_or_default().into();
        let own = [digest(purpose), purpose.len() as u64, number];
        let cards = self.show(members, own);

        let differs = |&(_, card): &(&usize, &[u64; 3])| card[0] != LEAVING && card[..2] != own[..2];
        let dissenters = members.iter().zip(&cards).filter(differs);
        let mut texts: Vec<_> = dissenters.map(|(&rank, card)| (rank, vec![0; card[1] as usize])).collect();
        let sends: Vec<_> = texts.iter().map(|&(rank, _)| (rank, purpose.as_bytes())).collect();
        self.exchange(sends, texts.iter_mut().map(|(rank, text)| (*rank, &mut text[..])));

        if let Some(rank) = members.iter().find(|&&rank| self.has_left[rank]) {
            bail!(Distributed, "", "rank {rank} has failed or ended");
        }
        let Some(other) = cards.iter().position(|card| card[..2] != cards[0][..2]) else {
            return Ok(cards.iter().map(|card| card[2]).collect());
        };
        let ranks = [members[0], members[other]];
        let text_of = |rank| texts.iter().find(|text| text.0 == rank).map_or(purpose.as_bytes(), |text| &text.1);
        let purposes = ranks.map(|rank| String::from_utf8_lossy(text_of(rank)));
        let [first, second] = purposes.each_ref().map(|text| text.lines().chain(["nothing more"]));
        let (first, second) = first.zip(second).find(|(first, second)| first != second).unwrap_or_default();
        bail!(Distributed, "", "the ranks differ: rank {} has {first}, but rank {} has {second}", ranks[0], ranks[1])
    }

    /// Tells each rank, at its next meeting with this one or as it leaves too, that this one has gone.
    pub(super) fn leave(&mut self) {
        self.watch.0.lock().purpose = "the end of the job".into();
        self.show(&Vec::from_iter(0..self.has_left.len()), [LEAVING, 0, 0]);
    }

    /// The card of each member. This rank's own stands in for those that have left before.
    fn show(&mut self, members: &[usize], own: [u64; 3]) -> Vec<[u64; 3]> {
        let own: Card = own.map(u64::to_le_bytes);
        let mut cards = vec![own; members.len()];
        let is_peer = |rank: usize| rank != self.rank && !self.has_left[rank];
        let peers = members.iter().copied().zip(&mut cards).filter(|&(rank, _)| is_peer(rank));
        let receives: Vec<_> = peers.map(|(rank, card)| (rank, card.as_flattened_mut())).collect();
        let sends = receives.iter().map(|&(rank, _)| (rank, own.as_flattened())).collect();
        self.transport.exchange(Messages { sends, receives, is_meeting: true }, self.watch);

        let cards: Vec<_> = cards.into_iter().map(|card| card.map(u64::from_le_bytes)).collect();
        members.iter().zip(&cards).for_each(|(&rank, card)| self.has_left[rank] |= card[0] == LEAVING);
        cards
    }
}

fn digest(text: &str) -> u64 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum().into()
}
