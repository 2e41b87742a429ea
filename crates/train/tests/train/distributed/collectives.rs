use tapegrad_autograd::{Autograd, func};
use tapegrad_tensor::{DType, ErrorKind, Keep, Result, Tensor, compile, manual_seed};
use tapegrad_train::distributed::{ReduceOp, World};

use super::{assert_close, assert_fails};

#[track_caller]
fn assert_same(found: Result<Tensor>, expected: Result<Tensor>) {
    let (found, expected) = (found.unwrap(), expected.unwrap());
    assert!(found.dtype() == expected.dtype() && found.equal(&expected).unwrap(), "{found} is not {expected}");
}

pub(super) fn collectives_give_every_dtype_its_values(world: &World) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    for &dtype in DType::ALL {
        // Each rank's `[12, 2]` is a transposed view.
        let all =
            Tensor::arange(24 * ranks)?.mul(7)?.remainder(5)?.reshape([ranks, 2, 12])?.to(dtype)?.transpose(1, 2)?;
        let (own, sum) = (all.select(0, rank)?, all.sum(0)?.to(dtype)?);
        let reduce = |op: ReduceOp| world.all_reduce_with(&own, |o| o.op(op));
        assert_same(world.broadcast(&own, ranks - 1), all.select(0, -1));
        assert_same(world.all_gather(&own), all.flatten(0, 1));
        assert_same(world.reduce_scatter(&own), sum.narrow(0, rank * 12 / ranks, 12 / ranks));
        assert_same(world.all_to_all(&own), all.narrow(1, rank * 12 / ranks, 12 / ranks)?.flatten(0, 1));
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
    // Each rank sends its number `rank + to` times to the rank `to`.
    let sizes = Vec::from_iter(rank..rank + ranks);
    let swapped =
        world.all_to_all_with(Tensor::full(sizes.iter().sum::<usize>(), rank)?, |o| o.input_split_sizes(sizes));
    assert_same(swapped, Tensor::new(Vec::from_iter((0..ranks).flat_map(|from| vec![from as i64; from + rank]))));
    assert_same(world.all_reduce(Tensor::zeros([0, 3])?), Tensor::zeros([0, 3]));
    assert_same(world.all_reduce(Tensor::ones(1 << 20)?)?.amin(Keep(0)), Tensor::new([ranks as f32]));
    world.barrier()
}

pub(super) fn ranks_that_disagree_get_errors_and_go_on(world: &World) -> Result<()> {
    let (x, last) = (Tensor::ones(7)?, world.size() - 1);
    let kind = |outcome: Result<Tensor>| outcome.unwrap_err().kind();
    assert_eq!(kind(world.broadcast(&x, world.size())), ErrorKind::Argument);
    assert_eq!(world.send(x.requires_grad()?, 1).unwrap_err().kind(), ErrorKind::Autograd);
    assert_eq!(kind(world.receive(&x, world.rank())), ErrorKind::Argument);
    assert_eq!(kind(world.all_reduce_with(1, |o| o.op(ReduceOp::Mean))), ErrorKind::DType);
    if last > 0 {
        let is_last = world.rank() == last;
        assert_eq!(kind(world.reduce_scatter(&x)), ErrorKind::Shape);
        let cause =
            format!("rank 0 has all_reduce of f32 [7] on cpu by Sum, but rank {last} has all_reduce of f32 [2]");
        assert_fails(world.all_reduce(if is_last { x.narrow(0, 0, 2)? } else { x.clone() }), &cause);
        assert_fails(if is_last { world.barrier() } else { world.broadcast(&x, 0).map(drop) }, "has barrier");
        assert_fails(world.all_reduce(if is_last { x.requires_grad()? } else { x.clone() }), "of tracked f32");
    }
    assert_same(world.all_reduce(&x), x.mul(world.size()));
    Ok(())
}

pub(super) fn messages_and_subgroups_reach_only_their_ranks(world: &World) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    // A count goes down the ranks, from the last.
    let mut count = Tensor::zeros([1, 2])?;
    if rank + 1 < ranks {
        count = world.receive(&count, rank + 1)?.add(1)?;
    }
    if rank > 0 {
        world.send(&count, rank - 1)?;
    }
    assert_same(Ok(count), Tensor::full([1, 2], (ranks - 1 - rank) as f32));

    let group = world.split(rank % 2)?;
    assert_eq!((group.rank(), group.local_rank()), (rank / 2, world.local_rank()));
    for _ in 0..=rank % 2 {
        assert_same(group.all_gather(rank), Tensor::arange_with(ranks, |o| o.start(rank % 2).step(2)));
    }
    if ranks > 1 && rank < 2 {
        assert_fails(world.send(1, 1 - rank), "from rank 1");
    }
    assert_same(world.all_reduce(1), Tensor::new(ranks as i64));
    Ok(())
}

pub(super) fn derivatives_are_those_of_the_sum_of_all_losses(world: &World) -> Result<()> {
    let (rank, ranks) = (world.rank(), world.size());
    let rows = 12 / ranks;
    let reduce = |x: &Tensor, op: ReduceOp| world.all_reduce_with(x, |o| o.op(op));
    let scatter = |x: &Tensor, op: ReduceOp| world.reduce_scatter_with(x, |o| o.op(op));
    let first_rows = |all: &Tensor, rank: usize| all.select(0, rank)?.narrow(0, 0, rank + 1);
    // Each collective, and what it gives a rank as a function of all ranks' inputs.
    type Case<'a> = (&'a dyn Fn(&Tensor) -> Result<Tensor>, &'a dyn Fn(&Tensor, usize) -> Result<Tensor>);
    let cases: [Case<'_>; 9] = [
        (&|x| world.broadcast(x, ranks - 1), &|all, _| all.select(0, -1)),
        (&|x| reduce(x, ReduceOp::Mean), &|all, _| all.mean(0)),
        (&|x| reduce(x, ReduceOp::Product), &|all, _| all.prod(0)),
        (&|x| world.reduce_scatter(x), &|all, rank| all.sum(0)?.narrow(0, rank * rows, rows)),
        (&|x| scatter(x, ReduceOp::Mean), &|all, rank| all.mean(0)?.narrow(0, rank * rows, rows)),
        (&|x| scatter(x, ReduceOp::Max), &|all, rank| all.amax(0)?.narrow(0, rank * rows, rows)),
        (&|x| world.all_to_all(x), &|all, rank| all.narrow(1, rank * rows, rows)?.flatten(0, 1)),
        (&|x| world.all_gather(x), &|all, _| all.flatten(0, 1)),
        (&|x| world.all_gather(x.narrow(0, 0, rank + 1)?), &|all, _| {
            Tensor::cat((0..ranks).map(|rank| first_rows(all, rank)).collect::<Result<Vec<_>>>()?, 0)
        }),
    ];
    manual_seed(0);
    let all = Tensor::randn([ranks, 12, 2])?.to(DType::F64)?;
    let loss = |y: Tensor, rank: usize| y.mul(rank + 1)?.sin()?.sum(..);
    let derivatives = |loss: Tensor, x: &Tensor| -> Result<[Tensor; 2]> {
        let [first] = loss.grad_with([x], |o| o.create_graph(true))?;
        let [second] = first.square()?.sum(..)?.grad([x])?;
        Ok([first, second])
    };
    for (collective, function) in cases {
        let (whole, own) = (all.requires_grad()?, all.select(0, rank)?.requires_grad()?);
        let losses = (0..ranks).map(|rank| loss(function(&whole, rank)?, rank)).collect::<Result<Vec<_>>>()?;
        let expected = derivatives(Tensor::stack(losses, 0)?.sum(..)?, &whole)?;
        for (found, expected) in compile(|| derivatives(loss(collective(&own)?, rank)?, &own))?.iter().zip(expected) {
            assert_close(found, &expected.select(0, rank)?);
        }
        let tangent = func::jvp(collective, &own.detach(), &own.detach().cos()?)?.1;
        assert_close(&tangent, &func::jvp(|all| function(all, rank), &all, &all.cos()?)?.1);
    }
    Ok(())
}
