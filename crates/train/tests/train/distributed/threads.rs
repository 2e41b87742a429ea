//! Threads that stand in for the processes of a job, so that these tests need no MPI.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::{panic, thread};

use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{Result, Tensor};
use tapegrad_train::distributed::{Card, Transport, World};

/// Runs `body` as each of `ranks` ranks, two to a machine. It is also shown how many reductions its rank has run.
pub(crate) fn job<T: Send>(ranks: usize, body: impl Fn(World, &AtomicUsize) -> T + Sync) -> Vec<T> {
    let table = Arc::new(Table { barrier: Barrier::new(ranks), seats: Mutex::new(vec![None; ranks]) });
    let run = |rank: usize| {
        let reductions = Arc::default();
        let transport = Seat { table: Arc::clone(&table), rank, reductions: Arc::clone(&reductions) };
        body(World::over(Box::new(transport), &format!("machine {}", rank / 2)), &reductions)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..ranks).map(|rank| scope.spawn(move || run(rank))));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

struct Table {
    barrier: Barrier,
    seats: Mutex<Vec<Option<Tensor>>>,
}

struct Seat {
    table: Arc<Table>,
    rank: usize,
    reductions: Arc<AtomicUsize>,
}

impl Seat {
    /// Every rank's vector, as the rows of a matrix.
    fn stacked(&self, own: Tensor) -> Tensor {
        self.table.seats.lock().unwrap()[self.rank] = Some(own);
        self.table.barrier.wait();
        let all = Tensor::stack(self.table.seats.lock().unwrap().iter().flatten(), 0);
        self.table.barrier.wait();
        all.unwrap()
    }
}

impl Transport for Seat {
    fn place(&self) -> [usize; 2] {
        [self.rank, self.table.seats.lock().unwrap().len()]
    }

    fn meet(&self, card: Card) -> Vec<Card> {
        let all = self.stacked(Tensor::new(card.map(u64::cast_signed)).unwrap()).to_vec::<i64>().unwrap();
        all.as_chunks().0.iter().map(|card| card.map(i64::cast_unsigned)).collect()
    }

    fn run(&self, collective: Collective, input: &Array, output: &mut Array) -> Result<()> {
        let all = self.stacked(input.clone().into());
        let reduced = |op| {
            self.reductions.fetch_add(1, Ordering::SeqCst);
            match op {
                Op::Sum => all.sum(0),
                Op::Prod => all.prod(0),
                Op::Max => all.amax(0),
                Op::Min => all.amin(0),
            }
        };
        let result = match collective {
            Collective::Broadcast(root) => all.select(0, root)?,
            Collective::AllGather => all.ravel()?,
            Collective::AllReduce(op) => reduced(op)?,
            Collective::ReduceScatter(op) => reduced(op)?.narrow(0, self.rank * output.numel(), output.numel())?,
        };
        output.bytes_mut().copy_from_slice(host_array("run", &result)?.contiguous()?.bytes());
        Ok(())
    }
}
