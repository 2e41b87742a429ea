//! Steps on the sparse gradients of embeddings.

use std::cell::Cell;
use std::rc::Rc;

use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_optim::*;
use tapegrad_tensor::seam::{self, Event, IndexOp, Primitive};
use tapegrad_tensor::{DType, Result, Tensor};

const ROWS: usize = 500;

fn table() -> Result<Param> {
    Param::new(Tensor::arange(2 * ROWS as i64)?.to(DType::F64)?.cos()?.reshape([ROWS, 2])?)
}

/// Two lookups in one pass and one in another, with repeated ids.
fn gradients(table: &Param, last: i64, sparse: bool) -> Result<Gradients> {
    let look_up = |ids: [i64; 3]| Tensor::new(ids)?.embedding_with(table, |o| o.sparse(sparse))?.square()?.sum(..);
    let mut gradients = look_up([7, 3, 7])?.add(look_up([3, 0, 1])?)?.backward()?;
    look_up([last, 7, 3])?.backward_into(&mut gradients)?;
    clip_grad_norm(&mut gradients, [table], 1.0)?;
    Ok(gradients)
}

#[test]
fn sparse_gradients_give_the_dense_steps() -> Result<()> {
    type Builder = fn(&Param) -> Result<Box<dyn Optimizer>>;
    let builders: [Builder; 4] = [
        |table| Ok(Box::new(SGD::new([table], 0.1)?)),
        |table| Ok(Box::new(SGD::new_with([table], 0.1, |o| o.momentum(0.9))?)),
        |table| Ok(Box::new(Adagrad::new([table], 0.1)?)),
        |table| Ok(Box::new(AdamW::new([table], 0.1)?)),
    ];
    for build in builders {
        let tables = [table()?, table()?];
        for (table, sparse) in tables.iter().zip([false, true]) {
            let mut optimizer = build(table)?;
            for last in [9, 4] {
                optimizer.step(&gradients(table, last, sparse)?)?;
            }
        }
        assert!(tables[0].tensor()?.sub(&tables[1])?.abs()?.amax(..)?.item::<f64>()? < 1e-12);
    }
    Ok(())
}

#[test]
fn sparse_adam_moves_only_the_rows_in_use() -> Result<()> {
    let table = Param::new(Tensor::zeros([3, 1])?)?;
    let mut optimizer = SparseAdam::new([&table], 0.1)?;
    for id in [0, 1] {
        optimizer.step(&Tensor::new([id])?.embedding_with(&table, |o| o.sparse(true))?.sum(..)?.backward()?)?;
    }
    // Row 1 has seen one gradient, but its bias is corrected for two steps.
    let expected = Tensor::new([[-0.1f32], [-0.1 * 1.999f32.sqrt() / 1.9], [0.0]])?;
    assert!(table.tensor()?.sub(expected)?.abs()?.amax(..)?.item::<f64>()? < 1e-6);
    Ok(())
}

#[test]
fn a_step_neither_reads_nor_copies_the_whole_table() -> Result<()> {
    let table = table()?;
    let mut optimizer = SparseAdam::new([&table], 0.1)?;
    optimizer.step(&gradients(&table, 9, true)?)?;
    let (address, whole_passes) = (table.tensor()?.data_ptr(), Rc::new(Cell::new(0)));
    let count = Rc::clone(&whole_passes);
    let observer = move |event: &Event<'_>| {
        let cheap = matches!(event.call.primitive, Primitive::View(_) | Primitive::Index(IndexOp::Scatter { .. }));
        count.set(count.get() + usize::from(!cheap && event.outputs.iter().any(|output| output.numel() >= ROWS)));
    };
    seam::observe(Rc::new(observer), || optimizer.step(&gradients(&table, 4, true)?))?;
    assert_eq!((whole_passes.get(), table.tensor()?.data_ptr()), (0, address));
    Ok(())
}

#[test]
fn a_dense_use_makes_the_gradient_dense() -> Result<()> {
    let table = table()?;
    let used = Tensor::new([2, 2])?.embedding_with(&table, |o| o.sparse(true))?.sum(..)?;
    let gradients = used.add(table.tensor()?.sum(..)?)?.backward()?;
    assert!(gradients.get_sparse(&table).is_none());
    assert_eq!(gradients.wrt(&table)?.to_vec::<f64>()?[2..6], [1.0, 1.0, 3.0, 3.0]);
    Ok(())
}

#[test]
fn clipping_keeps_a_gradient_sparse_and_counts_a_tied_parameter_once() -> Result<()> {
    let table = table()?;
    let mut gradients = gradients(&table, 9, true)?;
    let clipped = clip_grad_norm(&mut gradients, [&table, &table], 0.5)?;
    let rows = gradients.get_sparse(&table).expect("it is still sparse");
    assert!(clipped.total_norm.allclose(1)? && rows.values().norm(..)?.allclose(0.5)?);
    Ok(())
}
