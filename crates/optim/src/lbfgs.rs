//! Limited-memory BFGS, on all parameters as one flat vector.

use std::borrow::Borrow;
use std::collections::VecDeque;

use tapegrad_autograd::{Autograd, Param, enable_grad};
use tapegrad_tensor::seam::AutocastPause;
use tapegrad_tensor::{Result, Tensor, Tree, ensure};

use crate::check::{not_negative, some_distinct};
use crate::group::gradient_of;
use crate::line_search::{Probe, strong_wolfe};
use crate::precision::{from_working, real, to_working};
use crate::saved::Saved;
use crate::saved_options::saved_options;
use crate::slices::require_whole;

const OP: &str = "LBFGS";

/// How [`LBFGS`] chooses the length of a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LineSearch {
    /// Until the loss has fallen, and its slope has flattened, enough.
    StrongWolfe,
}

saved_options! {
    /// The options of [`LBFGS`].
    LBFGSOptions {
        /// The most moves in one step.
        max_iter: usize = 20,
        /// The number of evaluations of the loss after which a step ends. By default it is 1.25 times `max_iter`.
        max_eval: Option<usize>,
        /// A step ends when no element of the gradient is larger.
        tolerance_grad: f64 = 1e-7,
        /// A step ends when the loss, or every parameter, changes by less.
        tolerance_change: f64 = 1e-9,
        /// How many moves the curvature is estimated from. Each costs twice the parameters' memory.
        history_size: usize = 100,
        /// The line search. Without one, each move's length is the learning rate.
        line_search_fn: Option<LineSearch>,
        /// Whether to ascend the loss.
        maximize: bool = false,
    }
}

/// A quasi-Newton method for smooth, deterministic losses, as in physics-informed networks. Its usual learning rate
/// is 1. A step evaluates the loss several times, so it takes a closure and is no [`Optimizer`](crate::Optimizer).
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let w = Param::new(Tensor::zeros(2)?)?;
/// let mut optimizer = LBFGS::new_with([&w], 1.0, |o| o.line_search_fn(LineSearch::StrongWolfe))?;
/// optimizer.step(|| w.tensor()?.exp()?.mse_loss(3.0))?;
/// assert!(w.tensor()?.exp()?.mse_loss(3.0)?.item::<f32>()? < 1e-6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct LBFGS {
    params: Vec<Param>,
    lr: f64,
    options: LBFGSOptions,
    /// The last move, and the gradient before it.
    last: Option<[Tensor; 2]>,
    /// Oldest first.
    history: VecDeque<Pair>,
}

/// A move, the change of the gradient over it, and their dot product.
#[derive(Debug)]
struct Pair {
    moved: Tensor,
    change: Tensor,
    curvature: f64,
}

type Loss<'a> = dyn FnMut() -> Result<Tensor> + 'a;

impl LBFGS {
    /// An optimizer of `params`, which must be on one device, with PyTorch's defaults.
    #[track_caller]
    pub fn new(params: impl IntoIterator<Item = impl Borrow<Param>>, lr: f64) -> Result<Self> {
        Self::new_with(params, lr, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        params: impl IntoIterator<Item = impl Borrow<Param>>,
        lr: f64,
        options: impl FnOnce(LBFGSOptions) -> LBFGSOptions,
    ) -> Result<Self> {
        let o = options(Default::default());
        for (name, count) in
            [("max_iter", o.max_iter), ("max_eval", o.max_eval.unwrap_or(1)), ("history_size", o.history_size)]
        {
            ensure!(count > 0, Argument, OP, "{name} must be at least 1, but is {count}");
        }
        let mut optimizer =
            Self { params: some_distinct(OP, params)?, lr, options: o, last: None, history: VecDeque::new() };
        require_whole(OP, &optimizer.params)?;
        optimizer.set_lr(lr)?;
        Ok(optimizer)
    }

    /// The learning rate.
    pub fn lr(&self) -> f64 {
        self.lr
    }

    /// Sets the learning rate.
    #[track_caller]
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        not_negative(OP, &[("the learning rate", lr)])?;
        self.lr = lr;
        Ok(())
    }

    /// Makes up to `max_iter` moves, and returns the loss before them. `loss` computes it from the parameters' current
    /// values, and does not call `backward`.
    #[track_caller]
    pub fn step(&mut self, mut loss: impl FnMut() -> Result<Tensor>) -> Result<Tensor> {
        self.run(&mut loss)
    }

    #[track_caller]
    fn run(&mut self, loss: &mut Loss<'_>) -> Result<Tensor> {
        let o = self.options.clone();
        let (first, mut value, mut grad) = self.evaluate(loss)?;
        let budget = o.max_eval.unwrap_or(o.max_iter.saturating_add(o.max_iter / 4));
        let mut evaluations = 1;
        for iteration in 1..=o.max_iter {
            if largest(&grad)? <= o.tolerance_grad {
                break;
            }
            let mut length =
                if self.last.is_some() { self.lr } else { self.lr / grad.abs()?.sum(..)?.item::<f64>()?.max(1.0) };
            let direction = self.direction(&grad)?;
            let start = Probe { length: 0.0, loss: value, slope: dot(&grad, &direction)?, grad: grad.clone() };
            if start.slope > -o.tolerance_change {
                self.last = Some([direction.mul(length)?, grad]);
                break;
            }
            let origin = self.position()?;
            let reach = largest(&direction)?;
            let left = budget.saturating_sub(evaluations);
            let mut probe = |length: f64| {
                self.move_to(&origin.addcmul(&direction, length)?)?;
                let (_, loss, grad) = self.evaluate(loss)?;
                evaluations += 1;
                Ok(Probe { length, loss, slope: dot(&grad, &direction)?, grad })
            };
            let end = match o.line_search_fn {
                Some(LineSearch::StrongWolfe) => Some(strong_wolfe(&mut probe, &start, length, reach, left)?),
                None => (iteration < o.max_iter).then(|| probe(length)).transpose()?,
            };
            if let Some(end) = end {
                length = end.length;
                value = end.loss;
                grad = end.grad;
            }
            self.move_to(&origin.addcmul(&direction, length)?)?;
            self.last = Some([direction.mul(length)?, start.grad]);
            if evaluations >= budget
                || reach * length <= o.tolerance_change
                || (value - start.loss).abs() < o.tolerance_change
            {
                break;
            }
        }
        Ok(first)
    }

    /// Learns from the last move, and multiplies `-grad` by the estimated inverse Hessian with the two-loop recursion.
    #[track_caller]
    fn direction(&mut self, grad: &Tensor) -> Result<Tensor> {
        /// A pair with less curvature is left out, since the recursion divides by it. The bound is PyTorch's.
        const LEAST_CURVATURE: f64 = 1e-10;
        if let Some([moved, before]) = self.last.take() {
            let pair = Pair::new(moved, grad.sub(before)?)?;
            if pair.curvature > LEAST_CURVATURE {
                self.history.push_back(pair);
                self.history.drain(..self.history.len().saturating_sub(self.options.history_size));
            }
        }
        let mut direction = grad.neg()?;
        let mut alphas = Vec::new();
        for pair in self.history.iter().rev() {
            let alpha = dot(&pair.moved, &direction)? / pair.curvature;
            direction.addcmul_(&pair.change, -alpha)?;
            alphas.push(alpha);
        }
        if let Some(newest) = self.history.back() {
            direction.mul_(newest.curvature / dot(&newest.change, &newest.change)?)?;
        }
        for (pair, alpha) in self.history.iter().zip(alphas.iter().rev()) {
            direction.addcmul_(&pair.moved, alpha - dot(&pair.change, &direction)? / pair.curvature)?;
        }
        Ok(direction)
    }

    /// The loss as it was given, then the value and the flat gradient to descend.
    #[track_caller]
    fn evaluate(&self, loss: &mut Loss<'_>) -> Result<(Tensor, f64, Tensor)> {
        let loss = enable_grad(loss)?;
        let gradients = loss.backward()?;
        let mut parts = Vec::new();
        let mut found = false;
        for param in &self.params {
            let grad = gradient_of(OP, &gradients, param)?;
            found |= grad.is_some();
            let grad = if let Some(grad) = grad { grad } else { param.tensor()?.zeros_like()? };
            parts.push(to_working(&grad)?.reshape(-1)?);
        }
        ensure!(found, Autograd, OP, "the loss depends on none of its {} parameters", parts.len());
        let value = loss.item::<f64>()?;
        let grad = Tensor::cat(parts, 0)?;
        Ok(if self.options.maximize { (loss.detach(), -value, grad.neg()?) } else { (loss.detach(), value, grad) })
    }

    #[track_caller]
    fn position(&self) -> Result<Tensor> {
        let parts = self.params.iter().map(|param| to_working(&param.tensor()?)?.reshape(-1));
        Tensor::cat(parts.collect::<Result<Vec<_>>>()?, 0)
    }

    #[track_caller]
    fn move_to(&self, position: &Tensor) -> Result<()> {
        let mut start = 0;
        for param in &self.params {
            param.update(|param| {
                let model = real(param)?;
                let part = position.narrow(0, start, model.numel())?.reshape(model.shape())?;
                start += model.numel();
                param.copy_(from_working(&part, param.dtype())?)
            })?;
        }
        Ok(())
    }

    /// The learning rate, the last move and the history.
    #[track_caller]
    pub fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(OP);
        saved.put_number("lr", self.lr)?;
        saved.put_options("", &self.options)?;
        for (name, tensor) in ["last_move", "last_grad"].into_iter().zip(self.last.iter().flatten()) {
            saved.put(name, tensor.clone());
        }
        for (index, pair) in self.history.iter().enumerate() {
            saved.put(format!("history.{index}.move"), pair.moved.clone());
            saved.put(format!("history.{index}.change"), pair.change.clone());
        }
        Ok(saved.into_tree())
    }

    /// Restores a [`state_dict`](Self::state_dict). An error leaves the optimizer as it was.
    #[track_caller]
    pub fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let mut saved = Saved::from_tree(OP, state);
        let model = self.position()?;
        let lr = saved.take_number("lr")?;
        let mut last = None;
        let mut history = VecDeque::new();
        if saved.has("last_move") {
            last = Some([saved.take_like("last_move", &model)?, saved.take_like("last_grad", &model)?]);
        }
        while saved.has(&format!("history.{}.move", history.len())) {
            let [moved, change] = ["move", "change"].map(|name| format!("history.{}.{name}", history.len()));
            history.push_back(Pair::new(saved.take_like(&moved, &model)?, saved.take_like(&change, &model)?)?);
        }
        let options = saved.take_options("", &self.options)?;
        saved.finish()?;
        *self = Self { last, history, ..Self::new_with(&self.params, lr, |_| options)? };
        Ok(())
    }
}

impl Pair {
    #[track_caller]
    fn new(moved: Tensor, change: Tensor) -> Result<Self> {
        Ok(Self { curvature: dot(&moved, &change)?, moved, change })
    }
}

#[track_caller]
fn dot(a: &Tensor, b: &Tensor) -> Result<f64> {
    let _pause = AutocastPause::start();
    a.dot(b)?.item()
}

#[track_caller]
fn largest(x: &Tensor) -> Result<f64> {
    x.abs()?.amax(..)?.item()
}
