//! What can be asked of a tensor, and its values as Python's.

use super::prelude::*;

bindings! {
    [Property] {
        shape(input: Tensor) => Ok(input.shape().to_vec());
        dtype(input: Tensor) => Ok(input.dtype());
        device(input: Tensor) => Ok(input.device());
        ndim(input: Tensor) => Ok(input.dim());
    }
    [Method] {
        size(input: Tensor) => Ok(input.shape().to_vec());
        size(input: Tensor, dim: i64) => input.size(dim);
        dim(input: Tensor) => Ok(input.dim());
        element_size(input: Tensor) => Ok(input.element_size());
        stride(input: Tensor) => Ok(input.stride().to_vec());
        storage_offset(input: Tensor) => Ok(input.storage_offset());
        data_ptr(input: Tensor) => Ok(input.data_ptr().addr());
        shares_storage(input: Tensor, other: Tensor) => Ok(input.shares_storage(&other));
        is_contiguous(input: Tensor) => Ok(input.is_contiguous());
        is_fortran_contiguous(input: Tensor) => Ok(input.is_fortran_contiguous());
        item(input: Tensor) => Ok(input.reshape(())?.to_scalars()?[0]);
        tolist(input: Tensor) => Ok(nest(input.shape(), &mut input.to_scalars()?.into_iter()));
        __len__(input: Tensor) => input.size(0);
        __bool__(input: Tensor) => input.to(DType::Bool)?.item::<bool>();
        __int__(input: Tensor) => input.to(DType::I64)?.item::<i64>();
        __index__(input: Tensor) => input.item::<i64>();
        __float__(input: Tensor) => input.item::<f64>();
        __repr__(input: Tensor) => Ok(input.to_string());
    }
    [Top, Method] {
        numel(input: Tensor) => Ok(input.numel());
        is_empty(input: Tensor) => Ok(input.is_empty());
        is_floating_point(input: Tensor) => Ok(input.is_floating_point());
        is_complex(input: Tensor) => Ok(input.is_complex());
        is_integer(input: Tensor) => Ok(input.is_integer());
        is_same_size(input: Tensor, other: Tensor) => Ok(input.is_same_size(&other));
    }
    [Top] {
        promote_types(type1: DType, type2: DType) => Ok(type1.promote(type2));
        set_printoptions(
            precision: Option<usize>, threshold: Option<usize>, edgeitems: Option<usize>, linewidth: Option<usize>,
            sci_mode: Option<bool>,
        ) => {
            set_printoptions(given!(precision, threshold, edgeitems, linewidth, sci_mode));
            Ok(())
        };
    }
}

fn nest(shape: &[usize], values: &mut impl Iterator<Item = Scalar>) -> Value {
    match shape.split_first() {
        Some((&size, inner)) => Value::List((0..size).map(|_| nest(inner, values)).collect()),
        None => values.next().into_value(),
    }
}
