//! `einsum` and the other composite products.

use std::cell::Cell;
use std::rc::Rc;

use tapegrad_tensor::seam::{self, Event};
use tapegrad_tensor::{ErrorKind, Result, Tensor};

#[test]
fn einsum_takes_diagonals_and_broadcasts() -> Result<()> {
    let (a, b) = (Tensor::new([[1i64, 2], [3, 4]])?, Tensor::new([[10i64], [100]])?);
    assert_eq!(Tensor::einsum("ii->i", [&a])?.to_vec::<i64>()?, [1, 4]);
    assert_eq!(Tensor::einsum("ba", [&a])?.to_vec::<i64>()?, [1, 3, 2, 4]);
    assert_eq!(Tensor::einsum("ij, ij -> j", [&a, &b])?.to_vec::<i64>()?, [310, 420]);
    assert_eq!(Tensor::einsum("...j,j...->", [&a, &b])?.item::<i64>()?, 640);
    for equation in ["ij", "ij,jk->ii", "ij,jk->z", "i.j,jk", "ij,jk->i->k", "i......,jk", "ié,jk"] {
        assert_eq!(Tensor::einsum(equation, [&a, &b]).unwrap_err().kind(), ErrorKind::Argument, "{equation}");
    }
    assert_eq!(Tensor::einsum("ii", [&b]).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn einsum_multiplies_in_an_order_that_keeps_results_small() -> Result<()> {
    let (tall, vector) = (Tensor::ones([100, 2])?, Tensor::ones([100])?);
    let largest = Rc::new(Cell::new(0));
    let seen = Rc::clone(&largest);
    let watch = Rc::new(move |event: &Event<'_>| seen.set(seen.get().max(event.outputs[0].numel())));
    let y = seam::observe(watch, || Tensor::einsum("ik,jk,j->i", [&tall, &tall, &vector]))?;
    assert_eq!((y.to_vec::<f32>()?, largest.get()), (vec![200.0; 100], 200));
    Ok(())
}

#[test]
fn a_beta_of_zero_hides_nan() -> Result<()> {
    let (x, a) = (Tensor::full([1], f32::NAN)?, Tensor::ones([1, 2])?);
    assert_eq!(x.addmm_with(&a, a.t()?, |o| o.beta(0).alpha(3))?.to_vec::<f32>()?, [6.0]);
    assert_eq!(Tensor::ones([3])?.addmm(&a, a.t()?).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}
