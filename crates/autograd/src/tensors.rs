//! The arguments and results of transformed functions.

use tapegrad_tensor::seam::Sealed;
use tapegrad_tensor::{Result, Tensor, Tree, ensure};

/// A tensor, a [`Tree`], or an array, `Vec` or tuple of such values.
pub trait Tensors: Sealed + Sized {
    /// The same structure around what `function` makes of each tensor.
    #[doc(hidden)]
    fn map_tensors(&self, function: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self>;

    /// The tensors, in order.
    #[doc(hidden)]
    fn to_list(&self) -> Vec<Tensor> {
        let mut list = Vec::new();
        let same = self.map_tensors(&mut |tensor| {
            list.push(tensor.clone());
            Ok(tensor.clone())
        });
        debug_assert!(same.is_ok());
        list
    }

    /// The same structure around other tensors, of which there must be as many.
    #[doc(hidden)]
    fn refill(&self, list: Vec<Tensor>) -> Result<Self> {
        let wanted = self.to_list().len();
        let given = list.len();
        ensure!(wanted == given, Shape, "", "expected {wanted} tensors, but there are {given}");
        let mut list = list.into_iter();
        self.map_tensors(&mut |tensor| Ok(list.next().unwrap_or_else(|| tensor.clone())))
    }
}

type Map<'a> = dyn FnMut(&Tensor) -> Result<Tensor> + 'a;

impl Tensors for Tensor {
    fn map_tensors(&self, function: &mut Map<'_>) -> Result<Self> {
        function(self)
    }
}

impl Tensors for Tree {
    fn map_tensors(&self, function: &mut Map<'_>) -> Result<Self> {
        self.map(function)
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn map_tensors(&self, function: &mut Map<'_>) -> Result<Self> {
        self.iter().map(|item| item.map_tensors(function)).collect()
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn map_tensors(&self, function: &mut Map<'_>) -> Result<Self> {
        let items = self.iter().map(|item| item.map_tensors(function)).collect::<Result<Vec<T>>>()?;
        Ok(items.try_into().ok().expect("as many items as before"))
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Tensors),*> Tensors for ($($type,)*) {
            fn map_tensors(&self, function: &mut Map<'_>) -> Result<Self> {
                Ok(($(self.$index.map_tensors(function)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// A function of flat lists, which is what the transforms' bodies take, so that they are compiled once.
pub(crate) type Flat<'a> = Box<dyn FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>> + 'a>;

/// Hands `transform` the flat forms of `function` and `x`. Returns what it gives, and the result of `function`,
/// whose structure the caller refills.
pub(crate) fn flattened<X: Tensors, Y: Tensors, R>(
    function: impl FnOnce(&X) -> Result<Y>,
    x: &X,
    transform: impl FnOnce(Flat<'_>, Vec<Tensor>) -> Result<R>,
) -> Result<(Y, R)> {
    let mut structure = None;
    let flat = |inputs| Ok(structure.insert(function(&x.refill(inputs)?)?).to_list());
    let result = transform(Box::new(flat), x.to_list())?;
    Ok((structure.expect("a transform calls its function"), result))
}
