//! Gradients at the zeros and ties that the op table's inputs avoid, and the cost of indexing in a loop.

use std::cell::RefCell;
use std::rc::Rc;

use tapegrad_autograd::{Autograd, gradcheck, gradgradcheck};
use tapegrad_tensor::seam::{self, Event};
use tapegrad_tensor::{Combine, Result, Tensor, s};

fn gradient(values: &[f64], function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<f64>> {
    let x = Tensor::from_slice(values, values.len())?.requires_grad()?;
    function(&x)?.sum(..)?.backward()?.wrt(&x)?.to_vec()
}

#[test]
fn products_have_two_derivatives_at_zeros() -> Result<()> {
    let (x, index) = (Tensor::new([[2.0, 0.0, 3.0], [0.0, 5.0, 0.0], [0.0; 3]])?, Tensor::new([0, 0, 0])?);
    let products = |[x]: &[Tensor; 1]| {
        Ok([x.prod(1)?, x.cumprod(1)?, x.slice(1, 1..2)?.add(1)?.index_reduce(1, &index, x, Combine::Prod)?])
    };
    gradcheck(products, [&x])?;
    gradgradcheck(products, [&x])
}

#[test]
fn a_scattered_product_has_every_derivative_at_zeros() -> Result<()> {
    // Position 1 gets the product of 3, 5 and four zeros, whose derivative by each zero in turn is 15.
    let x = Tensor::new([0.0, 7.0, 0.0, 5.0, 0.0, 0.0, 0.0])?.requires_grad()?;
    let index = Tensor::new([1, 0, 1, 1, 0, 1, 1])?;
    let mut y = Tensor::new([2.0, 3.0])?.scatter_reduce(0, index, &x, Combine::Prod)?.select(0, 1)?;
    for zero in [0, 2, 5, 6] {
        assert_eq!(y.item::<f64>()?, 0.0);
        let [slopes] = y.grad_with([&x], |o| o.create_graph(true))?;
        y = slopes.select(0, zero)?;
    }
    assert_eq!(y.item::<f64>()?, 15.0);
    Ok(())
}

#[test]
fn ties_share_a_gradient_unless_a_position_is_chosen() -> Result<()> {
    assert_eq!(gradient(&[7.0, 2.0, 7.0], |x| x.max(..))?, [0.5, 0.0, 0.5]);
    assert_eq!(gradient(&[7.0, 2.0, 7.0], |x| x.median(..))?, [0.5, 0.0, 0.5]);
    assert_eq!(gradient(&[7.0, 2.0, 7.0], |x| Ok(x.max(0)?.values))?, [1.0, 0.0, 0.0]);
    let peak = |x: &Tensor| x.slice(0, ..1)?.scatter_reduce(0, Tensor::new([0, 0])?, x.slice(0, 1..)?, Combine::Amax);
    assert_eq!(gradient(&[7.0, 2.0, 7.0], peak)?, [0.5, 0.0, 0.5]);
    Ok(())
}

#[test]
fn norms_have_a_zero_gradient_at_zero() -> Result<()> {
    for p in [0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
        assert_eq!(gradient(&[0.0, 0.0], |x| x.norm_with(.., |o| o.p(p)))?, [0.0; 2]);
    }
    assert_eq!(gradient(&[0.1; 3], |x| x.std(..))?, [0.0; 3]);
    Ok(())
}

#[test]
fn embedding_options_change_only_the_gradient() -> Result<()> {
    let ids = Tensor::new([1, 1, 1, 1, 0])?;
    let rows = |x: &Tensor| ids.embedding_with(x.unsqueeze(1)?, |o| o.padding_idx(0).scale_grad_by_freq(true));
    assert_eq!(gradient(&[3.0, 4.0], rows)?, [0.0, 1.0]);
    assert_eq!(rows(&Tensor::new([3.0, 4.0])?)?.to_vec::<f64>()?, [4.0, 4.0, 4.0, 4.0, 3.0]);
    Ok(())
}

#[test]
fn rows_read_and_written_in_a_loop_cost_no_full_tensor_each() -> Result<()> {
    let table = Tensor::ones([50, 4])?.requires_grad()?;
    let addresses = Rc::new(RefCell::new(Vec::new()));
    let seen = Rc::clone(&addresses);
    let note = move |event: &Event<'_>| {
        seen.borrow_mut().extend(event.outputs.iter().filter(|output| output.numel() == 200).map(Tensor::data_ptr));
    };
    let grad = seam::observe(Rc::new(note), || {
        let mut copy = table.zeros_like()?;
        for row in 0..50 {
            copy.set(s![[row]], Tensor::new([row, row])?.embedding(&table)?.sum(0)?)?;
        }
        copy.sum(..)?.backward()?.wrt(&table)
    })?;
    assert_eq!(grad.to_vec::<f32>()?, [2.0; 200]);
    // The copy's gradient and the table's take turns. Had either been made anew, its address would have changed.
    let moves = addresses.take().windows(3).filter(|three| !three[..2].contains(&three[2])).count();
    assert!(moves < 6, "{moves} full tensors were made");
    Ok(())
}

#[test]
fn a_window_whose_powers_cancel_pools_to_zero_and_has_no_gradient() -> Result<()> {
    let window = [1.0, -2.0, 0.0, 2.0, 1.0, -1.0, 0.0, 1.0, -2.0, 1.0, 2.0, -1.0, -1.0, 0.0, 0.0, -1.0, 3.0, -3.0];
    for p in [1.0, 3.0] {
        let pool = |x: &Tensor| x.reshape([1, 2, 3, 3])?.lp_pool3d(p, [2, 3, 3]);
        assert_eq!(pool(&Tensor::new(window)?)?.item::<f64>()?, 0.0);
        assert_eq!(gradient(&window, pool)?, [0.0; 18]);
    }
    Ok(())
}

#[test]
fn the_gradient_of_slices_lies_as_the_tensor_does() -> Result<()> {
    let x = Tensor::zeros([2, 3, 4])?.permute([1, 2, 0])?.requires_grad()?;
    let loss = x.select(1, 0)?.sum(..)?.add(x.select(1, 2)?.mul(5)?.sum(..)?)?;
    let grad = loss.backward()?.wrt(&x)?.clone();
    assert_eq!(grad.stride(), x.stride());
    assert_eq!(grad.to_vec::<f32>()?, [1.0, 1.0, 0.0, 0.0, 5.0, 5.0, 0.0, 0.0].repeat(3));
    Ok(())
}
