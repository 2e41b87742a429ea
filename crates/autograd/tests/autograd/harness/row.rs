//! One row of the op table: a function, the inputs to try it on, and what PyTorch calls it.

use tapegrad_autograd::Tensors;
use tapegrad_tensor::{DType, Data, Result, Tensor};

type Function = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) function: Box<Function>,
    /// For each sample, the shape of each input.
    pub(crate) samples: Vec<Vec<Vec<usize>>>,
    pub(crate) complex: bool,
    pub(crate) halves: bool,
    pub(crate) maps: bool,
    pub(crate) values_only: bool,
    /// A Python function that must give the same results. A random op has none.
    pub(crate) torch: Option<&'static str>,
    pub(super) floats: bool,
    pub(super) integers: bool,
    pub(super) edges: bool,
    pub(super) check_derivatives: fn(&Row, &[Tensor]) -> Result<()>,
    pub(super) range: (f64, f64),
}

/// A row for a function of `N` float tensors. Other operands are made inside, with [`ints`] and [`mask`].
///
/// It must agree with PyTorch's function called `name`, unless [`Row::torch`] gives another.
pub(crate) fn op<const N: usize, R: Tensors + 'static>(
    name: &'static str,
    function: fn(&[Tensor; N]) -> Result<R>,
) -> Row {
    Row {
        name,
        function: Box::new(move |inputs| Ok(function(inputs.try_into().expect("one shape per input"))?.to_list())),
        samples: Vec::new(),
        complex: false,
        halves: true,
        maps: true,
        values_only: false,
        torch: Some(name),
        floats: true,
        integers: false,
        edges: false,
        check_derivatives: super::check_derivatives::<N>,
        range: (-2.0, 2.0),
    }
}

/// An i64 tensor on the device of `model`.
pub(crate) fn ints(model: &Tensor, data: impl Data) -> Result<Tensor> {
    Tensor::new(data)?.to((model.device(), DType::I64))
}

/// A boolean tensor on the device of `model`, from ones and zeros.
pub(crate) fn mask(model: &Tensor, data: impl Data) -> Result<Tensor> {
    Tensor::new(data)?.to((model.device(), DType::Bool))
}

impl Row {
    /// Adds a sample: one shape, or a tuple with a shape for each input. Every element is checked, so keep them small.
    pub(crate) fn on(mut self, shapes: impl Shapes) -> Self {
        self.samples.push(shapes.into_vec());
        self
    }

    /// Gives the Python function that the row must agree with. It may use the names of `scripts/record_ops.py`.
    pub(crate) fn torch(self, function: &'static str) -> Self {
        Self { torch: Some(function), ..self }
    }

    /// For an op that draws random numbers, which are not PyTorch's. It needs a statistical test instead.
    pub(crate) fn random(self) -> Self {
        Self { torch: None, ..self }
    }

    /// Also compares with PyTorch on i64 inputs. They are the usual values rounded up, and so have ties.
    pub(crate) fn integers(self) -> Self {
        Self { integers: true, ..self }
    }

    /// Also compares with PyTorch on NaN, infinities, zeros and poles. The inputs broadcast to every combination.
    pub(crate) fn edges(self) -> Self {
        Self { edges: true, ..self }
    }

    /// For a function without derivatives: the only check is that its results are PyTorch's.
    pub(crate) fn values_only(self) -> Self {
        Self { values_only: true, ..self }
    }

    /// For an op that takes no floats.
    pub(crate) fn integers_only(self) -> Self {
        Self { floats: false, ..self.integers().values_only() }
    }

    /// Draws the inputs from this range, and not from -2 to 2.
    pub(crate) fn within(self, low: f64, high: f64) -> Self {
        Self { range: (low, high), ..self }
    }

    /// Also checks complex inputs.
    pub(crate) fn complex(self) -> Self {
        Self { complex: true, ..self }
    }

    /// Skips f16 and bf16, for an op that does not take them.
    pub(crate) fn no_halves(self) -> Self {
        Self { halves: false, ..self }
    }

    /// For an op that reads values or whose result's shape depends on them: `vmap` must refuse it.
    pub(crate) fn no_vmap(self) -> Self {
        Self { maps: false, ..self }
    }

    /// The inputs of a sample. The golden ratio spreads their values evenly, without ties or round numbers.
    pub(crate) fn inputs(&self, sample: &[Vec<usize>], dtype: DType) -> Result<Vec<Tensor>> {
        let (low, high) = self.range;
        let mut values = (1..).map(|index| low + (high - low) * (f64::from(index) * 0.618_033_988_749_895).fract());
        let input = |shape: &Vec<usize>| {
            let shape = [&shape[..], if dtype.is_complex() { &[2] } else { &[] }].concat();
            let parts = Tensor::from_slice(&values.by_ref().take(shape.iter().product()).collect::<Vec<_>>(), shape)?;
            match dtype {
                DType::Complex64 | DType::Complex128 => parts.view_as_complex()?.to(dtype),
                DType::I64 => parts.ceil()?.to(dtype),
                _ => parts.to(dtype),
            }
        };
        sample.iter().map(input).collect()
    }
}

pub(crate) trait Shapes {
    fn into_vec(self) -> Vec<Vec<usize>>;
}

/// The one sample of a function without inputs.
impl Shapes for () {
    fn into_vec(self) -> Vec<Vec<usize>> {
        Vec::new()
    }
}

impl<const R: usize> Shapes for [usize; R] {
    fn into_vec(self) -> Vec<Vec<usize>> {
        vec![self.into()]
    }
}

macro_rules! tuples {
    ($(($($rank:ident $index:tt),*))*) => {$(
        impl<$(const $rank: usize),*> Shapes for ($([usize; $rank],)*) {
            fn into_vec(self) -> Vec<Vec<usize>> {
                vec![$(self.$index.into()),*]
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));
