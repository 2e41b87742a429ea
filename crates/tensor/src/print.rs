//! Tensors as text, in PyTorch's style.

use std::fmt;

use parking_lot::RwLock;
use tapegrad_core::Span;
use tapegrad_cpu::Array;

use crate::call::host_array;
use crate::lost_write::postpone;
use crate::{DType, Result, Scalar, Tensor, options};

options! {
    /// The options of [`set_printoptions`].
    PrintOptions {
        /// Digits after the decimal point. A format such as `{:.2}` overrides it.
        precision: usize = 4,
        /// The most elements that are printed in full.
        threshold: usize = 1000,
        /// How many items a summary shows at each end of a dimension.
        edgeitems: usize = 3,
        /// The width at which rows wrap.
        linewidth: usize = 80,
        /// Forces scientific notation on or off. Otherwise the range of the values decides.
        sci_mode: Option<bool>,
    }
}

static OPTIONS: RwLock<Option<PrintOptions>> = RwLock::new(None);

/// Changes how all threads print tensors: `set_printoptions(|o| o.precision(2))`. Other options stay as they are.
pub fn set_printoptions(options: impl FnOnce(PrintOptions) -> PrintOptions) {
    let current = OPTIONS.read().clone();
    *OPTIONS.write() = Some(options(current.unwrap_or_default()));
}

const PREFIX: &str = "tensor(";
/// More digits than this say nothing about an `f64`, and Rust's formatting refuses very many.
const MOST_DIGITS: usize = 1100;

/// A zero-dim float with a precision, as in `{loss:.3}`, is written as the number that it holds.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_number = f.precision().is_some() && self.dim() == 0 && self.is_floating_point();
        match is_number.then(|| postpone(|| self.item::<f64>())) {
            Some(Ok(number)) => number.fmt(f),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = OPTIONS.read().clone().unwrap_or_default();
        options.precision = f.precision().unwrap_or(options.precision).min(MOST_DIGITS);
        let body = postpone(|| render(&host_array("print", self)?, &options));
        write!(f, "{PREFIX}{}", body.as_deref().unwrap_or("..."))?;
        if body.is_err() || (self.is_empty() && self.dim() != 1) {
            write!(f, ", size={:?}", self.shape())?;
        }
        if !self.device().is_cpu() {
            write!(f, ", device={}", self.device())?;
        }
        if !matches!(self.dtype(), DType::Bool | DType::I64 | DType::F32 | DType::Complex64) {
            write!(f, ", dtype={}", self.dtype())?;
        }
        f.write_str(")")
    }
}

fn render(array: &Array, options: &PrintOptions) -> Result<String> {
    if array.numel() == 0 {
        return Ok("[]".into());
    }
    let edge = (array.numel() > options.threshold).then_some(options.edgeitems);
    let mut values = Vec::new();
    collect(array, 0, edge, &mut values)?;
    let cells = format_cells(&values, options);
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let mut cells = cells.iter().map(|cell| format!("{cell:>width$}"));
    let per_line = |indent: usize| (options.linewidth.saturating_sub(indent) / (width + 2)).max(1);
    Ok(nest(array.shape(), edge, PREFIX.len(), &per_line, &mut cells))
}

/// The positions shown of a dimension, with `None` for the gap in a summary.
fn shown(size: usize, edge: Option<usize>) -> Vec<Option<usize>> {
    match edge.filter(|&edge| size > edge.saturating_mul(2)) {
        Some(edge) => (0..edge).map(Some).chain([None]).chain((size - edge..size).map(Some)).collect(),
        None => (0..size).map(Some).collect(),
    }
}

/// Gathers the values that are shown, in order.
fn collect(array: &Array, dim: usize, edge: Option<usize>, values: &mut Vec<Scalar>) -> Result<()> {
    if edge.is_none() || dim == array.shape().len() {
        values.extend(Tensor::from(array.clone()).to_scalars()?);
        return Ok(());
    }
    shown(array.shape()[dim], edge).into_iter().flatten().try_for_each(|position| {
        collect(&array.view(array.layout.clone().narrow(dim, Span::new(position, 1))), dim + 1, edge, values)
    })
}

fn nest(
    shape: &[usize],
    edge: Option<usize>,
    indent: usize,
    per_line: &dyn Fn(usize) -> usize,
    cells: &mut dyn Iterator<Item = String>,
) -> String {
    let Some((&size, inner)) = shape.split_first() else {
        return cells.next().unwrap_or_default();
    };
    let gap = if inner.is_empty() { " ..." } else { "..." };
    let item =
        |position: Option<usize>| position.map_or(gap.into(), |_| nest(inner, edge, indent + 1, per_line, cells));
    let items: Vec<String> = shown(size, edge).into_iter().map(item).collect();
    let lines: Vec<String> =
        items.chunks(if inner.is_empty() { per_line(indent) } else { 1 }).map(|line| line.join(", ")).collect();
    format!("[{}]", lines.join(&format!(",{}{}", "\n".repeat(inner.len().max(1)), " ".repeat(indent + 1))))
}

/// Writes every value in one notation, chosen for the whole set.
fn format_cells(values: &[Scalar], options: &PrintOptions) -> Vec<String> {
    let parts = values.iter().flat_map(|value| match *value {
        Scalar::Float(value) => [value, 0.0],
        Scalar::Complex(value) => [value.re, value.im],
        Scalar::Bool(_) | Scalar::Int(_) => [0.0; 2],
    });
    let sizes: Vec<f64> = parts.map(f64::abs).filter(|size| size.is_finite() && *size != 0.0).collect();
    let (least, most) = sizes.iter().fold((f64::INFINITY, 0f64), |(least, most), &x| (least.min(x), most.max(x)));
    let whole = sizes.iter().all(|size| size.fract() == 0.0);
    let scientific = options.sci_mode.unwrap_or(most / least > 1000.0 || most > 1e8 || least < 1e-4);
    let precision = options.precision;

    let real = |value: f64| {
        if !value.is_finite() {
            value.to_string().to_lowercase()
        } else if scientific {
            let text = format!("{value:.precision$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        } else if whole {
            format!("{value:.0}.")
        } else {
            format!("{value:.precision$}")
        }
    };
    let cell = |value: &Scalar| match *value {
        Scalar::Bool(value) => value.to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) => real(value),
        Scalar::Complex(z) => {
            format!("{}{}{}j", real(z.re), if z.im.is_sign_negative() { '-' } else { '+' }, real(z.im.abs()))
        }
    };
    values.iter().map(cell).collect()
}
