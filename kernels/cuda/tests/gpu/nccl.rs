//! NCCL between all of the machine's GPUs, with a thread for each.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use tapegrad_core::ops::collective::Collective::{AllGather, AllReduce, AllToAll, Broadcast, ReduceScatter};
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Error, Result};
use tapegrad_cpu::Array;
use tapegrad_cuda::nccl::Communicator;
use tapegrad_cuda::{Context, OnDevice};

#[test]
fn collectives_run_between_all_gpus() {
    let (ranks, id) = (Context::count().unwrap(), OnceLock::new());
    let values = |rank: usize| Vec::from_iter((0..3 * ranks).map(|index| ((index + rank) % 3 + 1) as f64));
    let combined = |op: fn(f64, f64) -> f64| {
        (0..ranks).map(values).reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| op(a, b)).collect()).unwrap()
    };
    let run = |rank: usize| -> Result<()> {
        let gpu = Context::get(rank)?;
        let share = |own| Ok::<_, Error>(if rank == 0 { *id.get_or_init(|| own) } else { *id.wait() });
        let mut communicator = Communicator::open(gpu, [rank, ranks], Duration::from_secs(20), share)?;
        let cases = [
            (Broadcast(ranks - 1), values(ranks - 1)),
            (AllGather, (0..ranks).flat_map(values).collect()),
            (AllToAll, (0..ranks).flat_map(|sender| values(sender)[3 * rank..][..3].to_vec()).collect()),
            (AllReduce(Op::Sum), combined(|a, b| a + b)),
            (AllReduce(Op::Prod), combined(|a, b| a * b)),
            (AllReduce(Op::Min), combined(f64::min)),
            (ReduceScatter(Op::Max), combined(f64::max)[3 * rank..][..3].to_vec()),
        ];
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64] {
            let own = Array::from_slice(&values(rank), &[3 * ranks])?.cast(dtype)?;
            // Each input is dropped while its collective may still be running.
            let outputs = cases.each_ref().map(|(collective, _)| communicator.start(*collective, &gpu.upload(&own)?));
            communicator.finish()?;
            for (output, (collective, expected)) in outputs.into_iter().zip(&cases) {
                assert_eq!(output?.download()?.to_vec::<f64>()?, *expected, "{collective:?} of {dtype}");
            }
        }
        Ok(())
    };
    thread::scope(|scope| (0..ranks).for_each(|rank| _ = scope.spawn(move || run(rank).unwrap())));
}
