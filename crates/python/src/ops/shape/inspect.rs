//! What can be asked of a tensor, and its values as Python's.

use crate::ops::prelude::*;
use crate::argument::Inspected;

bindings! {
    [Property] {
        shape(input: Inspected) => Ok(input.shape().to_vec());
        dtype(input: Inspected) => Ok(input.dtype());
        device(input: Inspected) => Ok(input.device());
        ndim(input: Inspected) => Ok(input.dim());
        nbytes(input: Inspected) => Ok(input.nbytes());
    }
    [Method] {
        size(input: Inspected) => Ok(input.shape().to_vec());
        size(input: Inspected, dim: i64) => input.size(dim);
        dim(input: Inspected) => Ok(input.dim());
        element_size(input: Inspected) => Ok(input.element_size());
        stride(input: Inspected) => Ok(input.stride().to_vec());
        storage_offset(input: Inspected) => Ok(input.storage_offset());
        data_ptr(input: Inspected) => Ok(input.data_ptr().addr());
        shares_storage(input: Inspected, other: Inspected) => Ok(input.shares_storage(&other));
        is_set_to(input: Inspected, tensor: Inspected) => Ok(input.is_set_to(&tensor));
        is_contiguous(input: Inspected) => Ok(input.is_contiguous());
        is_fortran_contiguous(input: Inspected) => Ok(input.is_fortran_contiguous());
        item(input: Inspected) => Ok(input.reshape(())?.to_scalars()?[0]);
        __len__(input: Inspected) => input.size(0);
        __bool__(input: Inspected) => input.to(DType::Bool)?.item::<bool>();
        __int__(input: Inspected) => input.to(DType::I64)?.item::<i64>();
        __index__(input: Inspected) => input.item::<i64>();
        __float__(input: Inspected) => input.item::<f64>();
        __repr__(input: Inspected) => Ok(input.to_string());
    }
    [Top, Method] {
        numel(input: Inspected) => Ok(input.numel());
        is_empty(input: Inspected) => Ok(input.is_empty());
        is_floating_point(input: Inspected) => Ok(input.is_floating_point());
        is_complex(input: Inspected) => Ok(input.is_complex());
        is_integer(input: Inspected) => Ok(input.is_integer());
        is_same_size(input: Inspected, other: Inspected) => Ok(input.is_same_size(&other));
    }
    [Top] {
        promote_types(type1: DType, type2: DType) => Ok(type1.promote(type2));
        finfo(r#type: DType = DType::F32) => fields!(finfo(r#type)?; bits, eps, max, min, tiny, resolution);
        iinfo(r#type: DType) => fields!(iinfo(r#type)?; bits, max, min);
        set_num_threads(count: usize) => set_num_threads(count);
        get_num_threads() => Ok(get_num_threads());
        set_printoptions(
            precision: Option<usize>, threshold: Option<usize>, edgeitems: Option<usize>, linewidth: Option<usize>,
            sci_mode: Option<bool>,
        ) => {
            set_printoptions(given!(precision, threshold, edgeitems, linewidth, sci_mode));
            Ok(())
        };
    }
}
