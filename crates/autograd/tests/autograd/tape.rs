//! Recording, replaying and freeing the tape.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tapegrad_autograd::{Autograd, Gradients, Param, no_grad};
use tapegrad_tensor::seam::{self, Event};
use tapegrad_tensor::{Result, Tensor, s};

use crate::harness::assert_close;

fn leaf(values: &[f64]) -> Result<Tensor> {
    Tensor::new(values)?.requires_grad()
}

#[test]
fn a_long_chain_is_replayed_and_dropped_on_a_small_stack() -> Result<()> {
    let run = || {
        let x = leaf(&[1.0])?;
        let chain = || (0..200_000).try_fold(x.clone(), |total, _| total.add(&x));
        drop(chain()?);
        assert_eq!(chain()?.backward()?.wrt(&x)?.item::<f64>()?, 200_001.0);

        // Each of these closures holds a tensor that leads to the entry before.
        let holding = |x: Tensor, _| x.clone().hook(move |g| g.mul(&x));
        drop((0..20_000).try_fold(x.clone(), holding)?);

        // These entries keep their inputs.
        let product = (0..20_000).try_fold(x.clone(), |total, _| total.mul(&x))?;
        drop(product);
        let product = (0..20_000).try_fold(x.clone(), |total, _| total.mul(&x))?;
        assert_eq!(product.backward()?.wrt(&x)?.item::<f64>()?, 20_001.0);
        Ok(())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run)?.join().unwrap()
}

#[test]
fn a_released_tape_names_the_option_and_the_forward_line() -> Result<()> {
    let (y, line) = (leaf(&[1.0])?.exp()?, line!());
    let _ = y.backward()?;
    let error = y.backward().unwrap_err();
    assert!(error.to_string().contains("retain_graph"), "{error}");
    assert_eq!((error.location().file(), error.location().line()), (file!(), line));
    Ok(())
}

#[test]
fn a_hook_may_run_a_releasing_pass_through_its_own_entry() -> Result<()> {
    let (x, slot) = (leaf(&[3.0])?, Arc::new(Mutex::new(None::<(Tensor, Tensor)>)));
    let waiting = Arc::clone(&slot);
    let y = x.hook(move |g| {
        let Some((y, x)) = waiting.lock().unwrap().take() else { return Ok(g.clone()) };
        g.add(&y.grad([x])?[0])
    })?;
    *slot.lock().unwrap() = Some((y.clone(), x.clone()));
    assert_eq!(y.backward_with(|o| o.retain_graph(true))?.wrt(&x)?.item::<f64>()?, 2.0);
    Ok(())
}

#[test]
fn no_grad_and_detach_stop_tracking() -> Result<()> {
    let x = leaf(&[2.0])?;
    assert!(!no_grad(|| x.exp())?.is_tracked());
    assert!(x.exp()?.is_tracked());
    assert_eq!(x.detach().mul(&x)?.backward()?.wrt(&x)?.item::<f64>()?, 2.0);
    assert!(x.detach().backward().unwrap_err().message().contains("not tracked"));
    Ok(())
}

#[test]
fn gradients_hold_the_leaves_and_what_is_named() -> Result<()> {
    let (x, unused) = (leaf(&[1.0, 2.0])?, leaf(&[0.0])?);
    let hidden = x.mul(3)?;
    let loss = hidden.square()?.sum(..)?;
    let plain = loss.backward_with(|o| o.retain_graph(true))?;
    assert!(plain.wrt(&hidden).is_err() && plain.wrt(&unused).is_err() && plain.get(&unused).is_none());
    let named = loss.backward_with(|o| o.retain_grad(&hidden))?;
    assert_eq!(named.wrt(&hidden)?.to_vec::<f64>()?, [6.0, 12.0]);
    assert_eq!(named.wrt(&x)?.to_vec::<f64>()?, [18.0, 36.0]);
    Ok(())
}

#[test]
fn grad_replays_only_what_leads_to_its_inputs() -> Result<()> {
    let x = leaf(&[1.0])?;
    let hidden = x.exp()?;
    let [grad] = hidden.mul(2)?.grad([&hidden])?;
    assert_eq!(grad.item::<f64>()?, 2.0);
    assert_close(&hidden.backward()?.wrt(&x)?, &hidden, 0.0);
    Ok(())
}

#[test]
fn a_param_keeps_its_key_through_updates_and_accumulation() -> Result<()> {
    let (w, mut grads) = (Param::new(Tensor::new([1.0])?)?, Gradients::new());
    for _ in 0..2 {
        w.tensor()?.square()?.backward_into(&mut grads)?;
        w.update(|w| w.add_(1))?;
    }
    assert_eq!(grads.wrt(&w)?.item::<f64>()?, 6.0);
    assert!(w.update(|inner| inner.add_(&w)).unwrap_err().message().contains("its own `update`"));
    w.set_frozen(true);
    assert!(!w.tensor()?.is_tracked());
    Ok(())
}

#[test]
fn gradients_flow_through_a_plain_list_of_tensors() -> Result<()> {
    let x = leaf(&[3.0])?;
    let mut list = vec![x.clone()];
    list.push(list[0].square()?);
    list[0] = list[1].mul(list.len())?;
    assert_eq!(Tensor::add_n(&list)?.backward()?.wrt(&x)?.item::<f64>()?, 18.0);
    Ok(())
}

#[test]
fn a_write_cannot_corrupt_a_kept_tensor() -> Result<()> {
    let x = leaf(&[0.0, 1.0])?;
    let mut y = x.exp()?;
    let loss = y.sum(..)?;
    y.mul_(0)?;
    y.set(s![0], 7)?;
    assert_close(&loss.backward()?.wrt(&x)?, &x.exp()?, 0.0);
    Ok(())
}

/// The elements of all the buffers that `body` makes anew.
fn elements_allocated(body: impl FnOnce() -> Result<()>) -> Result<usize> {
    let (total, buffers) = (Rc::new(Cell::new(0)), Cell::new(std::ptr::null()));
    let counter = Rc::clone(&total);
    let count = move |event: &Event<'_>| {
        let output = &event.outputs[0];
        // An assignment that had to copy leaves its input and its output sharing a buffer that is new.
        let moved = matches!(event.call.primitive, seam::Primitive::Assign(_))
            && buffers.replace(output.data_ptr()) != output.data_ptr();
        if moved || !event.inputs.iter().any(|input| input.shares_storage(output)) {
            counter.set(counter.get() + output.numel());
        }
    };
    seam::observe(Rc::new(count), body)?;
    Ok(total.get())
}

#[test]
fn reading_or_writing_slices_in_a_loop_takes_linear_work() -> Result<()> {
    const STEPS: usize = 200;
    let x = Tensor::ones([STEPS, 8])?.requires_grad()?;
    let reading = elements_allocated(|| Tensor::stack(x.unbind(0)?, 0)?.sum(..)?.backward().map(drop))?;
    let row = Tensor::ones([8])?.requires_grad()?;
    let writing = elements_allocated(|| {
        let mut y = x.zeros_like()?;
        (0..STEPS).try_for_each(|step| y.set(s![step], row.exp()?))?;
        y.sum(..)?.backward().map(drop)
    })?;
    assert!(reading.max(writing) < 12 * x.numel(), "{reading} and {writing} elements");
    Ok(())
}

#[test]
fn a_loop_that_reads_the_row_before_the_one_it_writes_takes_linear_work() -> Result<()> {
    const STEPS: usize = 200;
    let rate = Tensor::ones([8])?.requires_grad()?;
    let elements = elements_allocated(|| {
        let mut y = Tensor::ones([STEPS, 8])?;
        for step in 1..STEPS {
            let before = y.at(s![step - 1])?;
            y.set(s![step], before.mul(&rate)?)?;
        }
        // Row `t` is the rate to the power `t`.
        assert_eq!(y.sum(..)?.backward()?.wrt(&rate)?.to_vec::<f32>()?, [(STEPS * (STEPS - 1) / 2) as f32; 8]);
        Ok(())
    })?;
    assert!(elements < 20 * STEPS * 8, "{elements} elements");
    Ok(())
}
