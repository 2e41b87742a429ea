//! A checkpoint must differ from the plain call in nothing but what it keeps.

use std::cell::RefCell;
use std::rc::Rc;

use tapegrad_autograd::func::{Randomness, grad, jacrev, jvp, vmap_with};
use tapegrad_autograd::{Autograd, Buffer, CustomOp, Param, checkpoint, no_grad};
use tapegrad_tensor::seam::{Event, Identity, observe};
use tapegrad_tensor::{DType, Result, Tensor, manual_seed};

use crate::harness::assert_close;

/// A random function from two `[3, 3]` tensors to three.
struct Program {
    /// For each step, its kind and two numbers that choose its operands among the earlier values.
    steps: Vec<[usize; 3]>,
    weight: Param,
    table: Param,
}

impl Program {
    const KINDS: usize = 14;

    fn new(seed: u64) -> Result<Self> {
        manual_seed(seed);
        let choices = Tensor::randint(0, 1000, 3 * 10)?.to_vec::<i64>()?;
        let steps = choices.as_chunks::<3>().0.iter().map(|step| step.map(|choice| choice as usize)).collect();
        Ok(Self { steps, weight: Param::new(random([3, 3])?)?, table: Param::new(random([5, 3])?)? })
    }

    fn run(&self, inputs: &[Tensor; 2], checkpointed: bool) -> Result<[Tensor; 3]> {
        let body = |inputs: &[Tensor; 2]| {
            let mut values = inputs.to_vec();
            for &[kind, a, b] in &self.steps {
                values.push(self.step(kind, &values[a % values.len()], &values[b % values.len()], checkpointed)?);
            }
            Ok(values.last_chunk().expect("there are more than three values").clone())
        };
        if checkpointed { checkpoint(body, inputs) } else { body(inputs) }
    }

    fn step(&self, kind: usize, a: &Tensor, b: &Tensor, checkpointed: bool) -> Result<Tensor> {
        let inner = |a: &Tensor| a.sin()?.mul(b)?.dropout(0.3)?.tanh();
        match kind % Self::KINDS {
            0 => a.mul(b),
            1 => a.add(b)?.tanh(),
            2 => a.matmul(&self.weight)?.softmax(1),
            3 => a.detach().mul(b),
            4 => Ok(a.mul(&self.weight)?.detach()),
            5 => no_grad(|| a.cos()),
            6 => a.dropout(0.5),
            7 => Tensor::new([4i64, 0, 4])?.embedding_with(&self.table, |o| o.sparse(true))?.mul(a),
            // Its derivative is infinite where the element is 0, so a gradient of zeros would become NaN.
            8 => a.relu()?.sqrt(),
            9 => a.sin()?.hook(|g| g.mul(2)),
            10 => a.sort(1)?.values.mul(a.randn_like()?),
            11 => grad(|a| a.sin()?.mul(b)?.sum(..), a),
            12 if checkpointed => checkpoint(inner, a),
            12 => inner(a),
            _ => {
                let mut sum = a.sin()?;
                sum.add_(b).map(|()| sum)
            }
        }
    }

    /// Whether each result is tracked, and whether and in what form each leaf has a gradient, with all their values.
    fn outcome(&self, results: &[Tensor], x: &Tensor) -> Result<(Vec<bool>, Vec<Tensor>)> {
        let mut facts: Vec<bool> = results.iter().map(Tensor::is_tracked).collect();
        let mut values = results.to_vec();
        // The first result is left unused.
        for loss in results[1..].iter().filter(|result| result.is_tracked()) {
            let gradients = loss.sin()?.sum(..)?.backward_with(|o| o.retain_graph(true))?;
            for leaf in [x.clone(), self.weight.tensor()?, self.table.tensor()?] {
                facts.extend([gradients.get(&leaf).is_some(), gradients.get_sparse(&leaf).is_some()]);
                values.extend(gradients.get(&leaf));
            }
        }
        Ok((facts, values))
    }
}

fn random<const N: usize>(shape: [usize; N]) -> Result<Tensor> {
    Tensor::randn_with(shape, |o| o.dtype(DType::F64))
}

type Function<'a> = &'a dyn Fn(&[Tensor; 2]) -> Result<[Tensor; 3]>;
type Use = fn(Function<'_>, &[Tensor; 2]) -> Result<Vec<Tensor>>;

fn mapped(function: Function<'_>, inputs: &[Tensor; 2], randomness: Randomness) -> Result<Vec<Tensor>> {
    let [x, y] = inputs;
    let batch = Tensor::stack([x.clone(), x.cos()?], 0)?;
    Ok(vmap_with(|x| function(&[x.clone(), y.clone()]), &batch, |o| o.randomness(randomness))?.into())
}

fn total(function: Function<'_>, inputs: &[Tensor; 2]) -> Result<Tensor> {
    let [_, second, third] = function(inputs)?;
    second.mul(third)?.sum(..)
}

const USES: &[(&str, Use)] = &[
    ("a call", |f, inputs| Ok(f(inputs)?.into())),
    ("vmap with shared draws", |f, inputs| mapped(f, inputs, Randomness::Same)),
    ("vmap with separate draws", |f, inputs| mapped(f, inputs, Randomness::Different)),
    ("jvp", |f, inputs| jvp(f, inputs, inputs).map(|(values, tangents)| [values, tangents].concat())),
    ("grad", |f, inputs| Ok(grad(|inputs| total(f, inputs), inputs)?.into())),
    ("jacrev", |f, [x, y]| Ok(vec![y.clone(), jacrev(|x| Ok(f(&[x.clone(), y.clone()])?[2].clone()), x)?])),
    ("vmap of grad", |f, inputs| {
        let gradients = |inputs: &[Tensor; 2]| {
            let [dx, dy] = grad(|inputs| total(f, inputs), inputs)?;
            Ok([dy.clone(), dx, dy])
        };
        mapped(&gradients, inputs, Randomness::Different)
    }),
    ("a recorded backward pass", |f, inputs| {
        let loss = total(f, inputs)?.add(inputs[0].sum(..)?)?;
        let [dx] = loss.grad_with([&inputs[0]], |o| o.create_graph(true))?;
        Ok(vec![loss, dx])
    }),
];

#[test]
fn random_programs_give_what_they_do_without_it() -> Result<()> {
    for seed in 0..60 {
        let program = Program::new(seed)?;
        let inputs = [random([3, 3])?.requires_grad()?, random([3, 3])?];
        for (name, apply) in USES {
            let outcome = |checkpointed| {
                manual_seed(seed);
                program.outcome(&apply(&|inputs| program.run(inputs, checkpointed), &inputs)?, &inputs[0])
            };
            println!("seed {seed}, {name}");
            let (expected_facts, expected) = outcome(false)?;
            let (facts, values) = outcome(true)?;
            assert_eq!(facts, expected_facts);
            values.iter().zip(&expected).for_each(|(value, expected)| assert_close(value, expected, 1e-12));
        }
    }
    Ok(())
}

#[test]
fn an_unused_output_adds_nothing_and_a_constant_one_is_untracked() -> Result<()> {
    let x = Tensor::new([0.0, 4.0])?.requires_grad()?;
    let weight = Param::new(Tensor::new(1.0)?)?;
    let [y, _, constant] = checkpoint(|x| Ok([x.mul(2)?, x.sqrt()?, x.mul(&weight)?.detach()]), &x)?;
    let gradients = y.add(&constant)?.sum(..)?.backward()?;
    assert_eq!(gradients.wrt(&x)?.to_vec::<f64>()?, [2.0, 2.0]);
    assert!(gradients.get(&weight).is_none() && !constant.is_tracked());
    Ok(())
}

#[test]
fn a_checkpoint_gives_the_same_gradients_and_repeats_no_side_effect() -> Result<()> {
    manual_seed(0);
    let (w, calls) = (Param::new(Tensor::randn([6, 6])?)?, Buffer::new(Tensor::new(0i64)?));
    let x = Tensor::randn([4, 6])?.requires_grad()?;
    let block = |x: &Tensor| {
        calls.update(|calls| calls.add_(1))?;
        x.matmul(&w)?.dropout(0.5)?.softmax(1)?.matmul(&w)?.add(x)
    };
    let gradients = |network: &dyn Fn(&Tensor) -> Result<Tensor>| {
        manual_seed(1);
        let grads = network(&x)?.square()?.sum(..)?.backward()?;
        Tensor::cat([grads.wrt(&w)?, grads.wrt(&x)?], 0)
    };
    let plain = gradients(&|x| block(&block(x)?))?;
    assert_close(&gradients(&|x| checkpoint(block, &checkpoint(block, x)?))?, &plain, 1e-6);
    assert_close(&gradients(&|x| checkpoint(|x| block(&checkpoint(block, x)?), x))?, &plain, 1e-6);
    assert_eq!(calls.tensor()?.item::<i64>()?, 6);
    Ok(())
}

#[test]
fn the_function_may_differentiate_and_leave_results_behind() -> Result<()> {
    let x = Tensor::new(0.5)?.requires_grad()?;
    let mut hidden = x.clone();
    let slope = |x: &Tensor| {
        hidden = x.mul(2)?.exp()?;
        let [slope] = hidden.grad_with([x], |o| o.create_graph(true))?;
        Ok(slope)
    };
    let slope = checkpoint(slope, &x)?;
    assert_close(&slope.add(&hidden)?.backward()?.wrt(&x)?, &Tensor::new(6.0 * 1f64.exp())?, 1e-12);
    Ok(())
}

#[test]
fn a_custom_op_inside_runs_once() -> Result<()> {
    let noisy = CustomOp::new("noisy", |[x]| Ok([x.mul(x.rand_like()?)?]), |[g], [x], [y]| Ok([g.mul(y)?.div(x)?]));
    let x = Tensor::zeros(4)?.requires_grad()?;
    let y = checkpoint(|x| noisy.call([x.exp()?])?[0].square(), &x)?;
    assert_close(&y.sum(..)?.backward()?.wrt(&x)?, &y.mul(2)?, 1e-6);
    Ok(())
}

/// The most tensors of `size` elements that `body` made and that were alive at once, and how many it made in all.
fn peak_and_count(size: usize, body: impl FnOnce() -> Result<()>) -> Result<(usize, usize)> {
    let log = Rc::new(RefCell::new((0, Vec::new())));
    let writer = Rc::clone(&log);
    let observer = move |event: &Event<'_>| {
        let (peak, made) = &mut *writer.borrow_mut();
        made.extend(event.outputs.iter().filter(|output| output.numel() == size).map(Identity::of));
        *peak = made.iter().filter(|identity| identity.is_alive()).count().max(*peak);
    };
    observe(Rc::new(observer), body)?;
    let (peak, made) = log.take();
    Ok((peak, made.len()))
}

#[test]
fn only_one_block_is_in_memory_at_a_time_even_within_another_checkpoint() -> Result<()> {
    const BLOCKS: usize = 8;
    const LAYERS: usize = 10;
    let x = Tensor::ones(7)?.requires_grad()?;
    let block = |x: &Tensor| (0..LAYERS).try_fold(x.clone(), |x, _| x.dropout(0.1)?.sin());
    let checkpointed = |x: &Tensor| (0..BLOCKS).try_fold(x.clone(), |x, _| checkpoint(block, &x));
    let cost = |network: &dyn Fn(&Tensor) -> Result<Tensor>| {
        peak_and_count(x.numel(), || network(&x)?.sum(..)?.backward().map(drop))
    };
    let (plain_peak, plain_count) = cost(&|x| (0..BLOCKS).try_fold(x.clone(), |x, _| block(&x)))?;
    let per_block = 3 * LAYERS;
    assert!(plain_peak >= 2 * LAYERS * BLOCKS);
    for (passes, (peak, count)) in [(1, cost(&checkpointed)?), (2, cost(&|x| checkpoint(checkpointed, x))?)] {
        assert!(peak <= per_block + 2 * BLOCKS, "{peak} tensors were alive");
        assert!(count <= plain_count + passes * per_block * BLOCKS, "{count} tensors were made");
    }
    Ok(())
}

#[test]
fn long_chains_need_no_deep_stack() -> Result<()> {
    let x = Tensor::new(0.0)?.requires_grad()?;
    let within = checkpoint(|x| (0..30_000).try_fold(x.clone(), |x, _| x.sin()), &x)?;
    let across = (0..30_000).try_fold(x.clone(), |x, _| checkpoint(|x| x.sin()?.sin(), &x))?;
    for y in [within, across] {
        assert_eq!(y.backward_with(|o| o.retain_graph(true))?.wrt(&x)?.item::<f64>()?, 1.0);
    }
    Ok(())
}
