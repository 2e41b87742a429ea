//! Sums of products over named dimensions, reduced to batched matrix products.

use tapegrad_core::Sizes;

use crate::args::{Axes, IntList};
use crate::autocast::{Policy, Scope};
use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// Which dimensions [`Tensor::tensordot_with`] sums over.
    TensordotOptions {
        /// How many: the last of the first tensor, against the first of the second.
        dims: i64 = 2,
        /// A list of the first tensor's dimensions, in place of a count.
        left_dims: Option<IntList>,
        /// The second tensor's dimensions that go with `left_dims`, one for one.
        right_dims: Option<IntList>,
    }
}

/// A letter's label is its ASCII code. The dimensions under an ellipsis count up from here, the last one first.
const ELLIPSIS: usize = 128;
/// One more than the highest label: a tensor has at most 64 dimensions.
const LABELS: usize = ELLIPSIS + 64;

/// A tensor with a label for each dimension.
struct Term {
    tensor: Tensor,
    labels: Sizes,
}

impl Term {
    fn place(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn has(&self, label: usize) -> bool {
        self.labels.contains(&label)
    }

    /// Takes the diagonal of repeated labels, and drops dimensions of size 1, which thereby broadcast.
    #[track_caller]
    fn simplified(self, op: &'static str) -> Result<Self> {
        let Self { mut tensor, mut labels } = self;
        while let Some((a, b)) = pairs(labels.len()).find(|&(a, b)| labels[a] == labels[b]) {
            let shape = tensor.shape();
            ensure!(shape[a] == shape[b], Shape, op, "{} names unequal dims of {shape:?}", describe(labels[a]));
            tensor = tensor.diagonal_with(|o| o.dim1(a).dim2(b))?;
            labels.remove(b);
            let label = labels.remove(a);
            labels.push(label);
        }
        let labels = labels.into_iter().zip(tensor.shape()).filter(|pair| *pair.1 != 1).map(|pair| pair.0).collect();
        Ok(Self { tensor: tensor.squeeze(..)?, labels })
    }

    /// Sums over the labels that are not `needed`, keeping the dtype.
    #[track_caller]
    fn summed(&self, needed: &dyn Fn(usize) -> bool) -> Result<Self> {
        let axes = Axes::of((0..self.labels.len()).filter(|&dim| !needed(self.labels[dim])));
        let x = &self.tensor;
        let tensor = if axes.mask == 0 { x.clone() } else { x.sum_with(axes, |o| o.dtype(x.dtype()))? };
        Ok(Self { tensor, labels: self.labels.iter().copied().filter(|&label| needed(label)).collect() })
    }

    /// The tensor with its dimensions in the order of `labels`, under `shape`.
    #[track_caller]
    fn arranged(&self, labels: &[usize], shape: &[usize]) -> Result<Tensor> {
        self.tensor.permute(labels.iter().filter_map(|&label| self.place(label)).collect::<Sizes>())?.reshape(shape)
    }

    /// The product of two terms, summed over the shared labels that are not `needed`.
    #[track_caller]
    fn times(&self, other: &Self, sizes: &[usize], needed: &dyn Fn(usize) -> bool) -> Result<Self> {
        let (shared, rows): (Sizes, Sizes) = self.labels.iter().copied().partition(|&label| other.has(label));
        let (batch, inner): (Sizes, Sizes) = shared.iter().copied().partition(|&label| needed(label));
        let columns: Sizes = other.labels.iter().copied().filter(|&label| !self.has(label)).collect();
        let shape_of = |labels: &[usize]| labels.iter().map(|&label| sizes[label]).collect::<Vec<_>>();
        let count = |labels: &[usize]| labels.iter().map(|&label| sizes[label]).product::<usize>();
        // The batch is not merged, which could copy.
        let matrices = |term: &Self, rows: &[usize], columns: &[usize]| {
            let shape = [shape_of(&batch), vec![count(rows), count(columns)]].concat();
            term.arranged(&[&batch, rows, columns].concat(), &shape)
        };
        let a = matrices(self, &rows, &inner)?;
        let b = matrices(other, &inner, &columns)?;
        let labels: Sizes = [&batch[..], &rows, &columns].concat().into();
        let tensor = if inner.is_empty() { a.mul(b)? } else { a.matmul(b)? }.reshape(shape_of(&labels))?;
        Ok(Self { tensor, labels })
    }
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|b| (0..b).map(move |a| (a, b)))
}

fn describe(label: usize) -> String {
    if label < ELLIPSIS { format!("the subscript {}", label as u8 as char) } else { "the ellipsis".into() }
}

/// Multiplies the terms and sums over every label that `output` lacks. Dtypes promote.
#[track_caller]
fn contract(op: &'static str, mut given: Vec<Term>, output: &[usize]) -> Result<Tensor> {
    // As in PyTorch, it is the summed products that are lowered.
    let is_summed = |label: &usize| !output.contains(label) && given.iter().filter(|term| term.has(*label)).count() > 1;
    if let Some(scope) = Scope::enter(Policy::LOWER, [&given[0].tensor])
        && given.iter().flat_map(|term| &term.labels).any(is_summed)
    {
        for term in &mut given {
            term.tensor = scope.cast(&term.tensor)?;
        }
        return contract(op, given, output);
    }
    let mut sizes = [1; LABELS];
    let mut terms = Vec::new();
    let mut dtype = given.iter().fold(given[0].tensor.dtype(), |dtype, term| dtype.promote(term.tensor.dtype()));
    // Like any sum, that of one integer tensor is i64.
    if given.len() == 1 && !dtype.is_inexact() && !given[0].labels.iter().all(|label| output.contains(label)) {
        dtype = crate::DType::I64;
    }
    for term in given {
        let term = term.simplified(op)?;
        for (&label, &size) in term.labels.iter().zip(term.tensor.shape()) {
            let known = std::mem::replace(&mut sizes[label], size);
            ensure!(known == 1 || known == size, Shape, op, "{} has the sizes {known} and {size}", describe(label));
        }
        terms.push(Term { tensor: term.tensor.to(dtype)?, ..term });
    }
    let shape = output.iter().map(|&label| sizes[label]).collect::<Sizes>().to_sizes(op)?;
    let mut uses = [0; LABELS];
    terms.iter().flat_map(|term| &term.labels).chain(output).for_each(|&label| uses[label] += 1);
    for term in &mut terms {
        *term = term.summed(&|label| uses[label] > 1)?;
    }
    while let Some((a, b)) = cheapest_pair(&terms, &sizes, &uses) {
        let second = terms.remove(b);
        let product = terms[a].times(&second, &sizes, &|label| uses[label] > 2)?;
        second.labels.iter().filter(|&&label| terms[a].has(label)).for_each(|&label| uses[label] -= 1);
        terms[a] = product;
    }
    terms[0].arranged(output, &shape)
}

/// The greedy choice of what to multiply next: the pair that shrinks the data most, and then the one that costs
/// least. Outer products come last. `uses` counts each label's terms, and the output.
fn cheapest_pair(terms: &[Term], sizes: &[usize], uses: &[usize]) -> Option<(usize, usize)> {
    pairs(terms.len()).min_by_key(|&(a, b)| {
        let a = &terms[a];
        let b = &terms[b];
        let all = || a.labels.iter().chain(b.labels.iter().filter(|&&label| !a.has(label))).copied();
        let volume = |count: i128, label: usize| count.saturating_mul(sizes[label] as i128);
        let result = all().filter(|&label| uses[label] > 2 || !(a.has(label) && b.has(label))).fold(1, volume);
        let is_outer = !a.labels.iter().any(|&label| b.has(label));
        (is_outer, result - a.tensor.numel() as i128 - b.tensor.numel() as i128, all().fold(1, volume))
    })
}

/// The labels that some subscripts stand for. `covered` says how many dimensions an ellipsis covers, from the
/// number of letters.
#[track_caller]
fn parse(subscripts: &str, covered: impl Fn(usize) -> usize) -> Result<Sizes> {
    let (before, after) =
        subscripts.split_once("...").map_or((subscripts, None), |(before, after)| (before, Some(after)));
    let letters = before.chars().chain(after.unwrap_or_default().chars());
    if let Some(other) = letters.clone().find(|letter| !letter.is_ascii_alphabetic()) {
        bail!(Argument, "einsum", "{other:?} in {subscripts:?} is neither a letter nor part of one ellipsis");
    }
    let mut labels: Sizes = letters.map(|letter| letter as usize).collect();
    let count = if after.is_some() { covered(labels.len()) } else { 0 };
    labels.insert_many(before.len(), (ELLIPSIS..ELLIPSIS + count).rev());
    Ok(labels)
}

#[track_caller]
fn einsum(equation: &str, operands: Vec<Tensor>) -> Result<Tensor> {
    let op = "einsum";
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    let named = inputs.split(',').count();
    let given = operands.len();
    ensure!(named == given, Argument, op, "{equation:?} names {named} operands, but there are {given}");
    let mut terms = Vec::new();
    let mut uses = [0; LABELS];
    for (subscripts, tensor) in inputs.split(',').zip(operands) {
        let labels = parse(subscripts, |letters| tensor.dim().saturating_sub(letters))?;
        ensure!(labels.len() == tensor.dim(), Shape, op, "{subscripts:?} does not fit the shape {:?}", tensor.shape());
        labels.iter().for_each(|&label| uses[label] += 1);
        terms.push(Term { tensor, labels });
    }
    let covered = uses[ELLIPSIS..].iter().filter(|&&count| count > 0).count();
    let output = match output {
        Some(subscripts) => parse(subscripts, |_| covered)?,
        None => (ELLIPSIS..ELLIPSIS + covered).rev().chain((0..ELLIPSIS).filter(|&label| uses[label] == 1)).collect(),
    };
    for &label in &output {
        let is_new = std::mem::take(&mut uses[label]) > 0;
        ensure!(is_new, Argument, op, "{} of the output is repeated, or is in no operand", describe(label));
    }
    contract(op, terms, &output)
}

/// # Contractions
impl Tensor {
    /// Multiplies the operands, and sums over every subscript that the output lacks.
    ///
    /// Without `->`, the output has the subscripts that appear once, in alphabetical order. `...` stands for
    /// dimensions that broadcast. Operands are multiplied two at a time, in an order that keeps the results small.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let q = Tensor::ones([2, 5, 8])?;
    /// let k = Tensor::ones([2, 7, 8])?;
    /// assert_eq!(Tensor::einsum("...qd,...kd->...qk", [&q, &k])?.shape(), [2, 5, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        einsum(equation, tensor_list("einsum", operands)?)
    }

    /// Sums the products of this tensor's last two dimensions and the first two of `other`. The result has the
    /// remaining dimensions of both.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2], [3, 4]])?.tensordot(Tensor::new([[1, 0], [0, 1]])?)?;
    /// assert_eq!(y.item::<i32>()?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tensordot(&self, other: impl AsTensor) -> Result<Tensor> {
        self.tensordot_with(other, |o| o)
    }

    /// [`tensordot`](Self::tensordot) over any dimensions.
    #[track_caller]
    pub fn tensordot_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(TensordotOptions) -> TensordotOptions,
    ) -> Result<Tensor> {
        options(Default::default()).contract(self.clone(), other.to_tensor()?)
    }

    /// `x1ᵀ · weight[k] · x2 + bias[k]` for each `k`, where this is `x1`: `torch.nn.functional.bilinear`. Both inputs
    /// have their features last, and the same leading dimensions.
    #[track_caller]
    pub fn bilinear(&self, other: impl AsTensor, weight: impl AsTensor) -> Result<Tensor> {
        self.bilinear_with(other, weight, |o| o)
    }

    /// [`bilinear`](Self::bilinear) with a bias.
    #[track_caller]
    pub fn bilinear_with(
        &self,
        other: impl AsTensor,
        weight: impl AsTensor,
        options: impl FnOnce(crate::LinearOptions) -> crate::LinearOptions,
    ) -> Result<Tensor> {
        bilinear(self, &other.to_tensor()?, &weight.to_tensor()?, options(Default::default()).bias.get()?)
    }
}

#[track_caller]
fn bilinear(x1: &Tensor, x2: &Tensor, weight: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::WIDEST, [x1, x2, weight]) {
        return bilinear(&scope.cast(x1)?, &scope.cast(x2)?, &scope.cast(weight)?, scope.cast_option(bias)?);
    }
    let op = "bilinear";
    let [a, b, w] = [x1, x2, weight].map(Tensor::shape);
    let fits = matches!((a, b, w), ([a @ .., i], [b @ .., j], [_, rows, columns]) if (a, i, j) == (b, rows, columns));
    ensure!(fits, Shape, op, "the inputs {a:?} and {b:?} do not fit each other and the weight {w:?}");
    let y = Tensor::einsum("...i,kij,...j->...k", [x1, weight, x2])?;
    let Some(bias) = bias else { return Ok(y) };
    ensure!(*bias.shape() == w[..1], Shape, op, "the bias {:?} does not fit the weight {w:?}", bias.shape());
    y.add(bias)
}

impl TensordotOptions {
    #[track_caller]
    fn contract(self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let op = "tensordot";
        let count = self.dims;
        let shapes = [a.shape(), b.shape()];
        let (left, right): (Sizes, Sizes) = match (self.left_dims, self.right_dims) {
            (None, None) => {
                let fits = (0..=a.dim().min(b.dim()) as i64).contains(&count);
                ensure!(fits, Argument, op, "cannot sum over {count} dimensions of the shapes {shapes:?}");
                ((a.dim() - count as usize..a.dim()).collect(), (0..count as usize).collect())
            }
            (left, right) => {
                (left.unwrap_or_default().dims(op, a.dim())?, right.unwrap_or_default().dims(op, b.dim())?)
            }
        };
        let agree = |(&i, &j): (&usize, &usize)| match (shapes[0].get(i), shapes[1].get(j)) {
            (Some(&m), Some(&n)) => m == n || m == 1 || n == 1,
            _ => false,
        };
        let fits = left.len() == right.len() && left.iter().zip(&right).all(agree);
        ensure!(fits, Shape, op, "the dims {left:?} and {right:?} of the shapes {shapes:?} do not agree");
        let mut labels: Sizes = (a.dim()..a.dim() + b.dim()).collect();
        left.iter().zip(&right).for_each(|(&i, &j)| labels[j] = i);
        let output: Sizes = (0..a.dim()).chain(labels.iter().copied()).filter(|label| !left.contains(label)).collect();
        contract(op, vec![Term { labels: (0..a.dim()).collect(), tensor: a }, Term { tensor: b, labels }], &output)
    }
}
