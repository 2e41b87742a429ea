use tapegrad_autograd::Autograd;
use tapegrad_tensor::{DType, ErrorKind, Keep, Result, Tensor};
use tapegrad_train::distributed::{ReduceOp, World};

use super::assert_fails;

#[track_caller]
fn assert_same(found: Result<Tensor>, expected: Result<Tensor>) {
    let (found, expected) = (found.unwrap(), expected.unwrap());
    assert!(found.dtype() == expected.dtype() && found.equal(&expected).unwrap(), "{found} is not {expected}");
}

pub(super) fn collectives_give_every_dtype_its_values(world: &World) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    for &dtype in DType::ALL {
        // Each rank's `[6, 2]` is a transposed view.
        let all =
            Tensor::arange(12 * ranks)?.mul(7)?.remainder(5)?.reshape([ranks, 2, 6])?.to(dtype)?.transpose(1, 2)?;
        let (own, sum) = (all.select(0, rank)?, all.sum(0)?.to(dtype)?);
        let reduce = |op: ReduceOp| world.all_reduce_with(&own, |o| o.op(op));
        assert_same(world.broadcast(&own, ranks - 1), all.select(0, -1));
        assert_same(world.all_gather(&own), all.flatten(0, 1));
        assert_same(world.reduce_scatter(&own), sum.narrow(0, rank * 6 / ranks, 6 / ranks));
        assert_same(world.all_reduce(&own), Ok(sum));
        if dtype.is_floating_point() {
            assert_same(reduce(ReduceOp::Mean), all.mean(0));
        }
        if !dtype.is_complex() {
            assert_same(reduce(ReduceOp::Product), all.prod(0)?.to(dtype));
            assert_same(reduce(ReduceOp::Max), all.amax(0));
            assert_same(reduce(ReduceOp::Min), all.amin(0));
        }
    }
    // Rank 0 gives no rows, and each other one more than the last.
    let rows = Tensor::arange(ranks * (ranks - 1) / 2)?.unsqueeze(1)?;
    assert_same(world.all_gather(rows.narrow(0, rank * rank.saturating_sub(1) / 2, rank)?), Ok(rows.clone()));
    assert_same(world.all_gather(rank), Tensor::arange(ranks));
    assert_same(world.all_reduce(Tensor::zeros([0, 3])?), Tensor::zeros([0, 3]));
    assert_same(world.all_reduce(Tensor::ones(1 << 20)?)?.amin(Keep(0)), Tensor::new([ranks as f32]));
    world.barrier()
}

pub(super) fn ranks_that_disagree_get_errors_and_go_on(world: &World) -> Result<()> {
    let (x, last) = (Tensor::ones(7)?, world.size() - 1);
    let kind = |outcome: Result<Tensor>| outcome.unwrap_err().kind();
    assert_eq!(kind(world.broadcast(&x, world.size())), ErrorKind::Argument);
    assert_eq!(kind(world.all_reduce(x.requires_grad()?)), ErrorKind::Autograd);
    assert_eq!(kind(world.all_reduce_with(1, |o| o.op(ReduceOp::Mean))), ErrorKind::DType);
    if last > 0 {
        let is_last = world.rank() == last;
        assert_eq!(kind(world.reduce_scatter(&x)), ErrorKind::Shape);
        let cause =
            format!("rank 0 has all_reduce of f32 [7] on cpu by Sum, but rank {last} has all_reduce of f32 [2]");
        assert_fails(world.all_reduce(if is_last { x.narrow(0, 0, 2)? } else { x.clone() }), &cause);
        assert_fails(if is_last { world.barrier() } else { world.broadcast(&x, 0).map(drop) }, "has barrier");
    }
    assert_same(world.all_reduce(&x), x.mul(world.size()));
    Ok(())
}
