//! The conversions that an autocast scope has made, so that a recurrent weight is not converted at every step.
//!
//! They are kept below the traces. Each use is thus recorded on its own, and the tape never meets a stale entry.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::modes::Finally;
use crate::primitive::Outputs;
use crate::tensor::Value;
use crate::{DType, Result, Tensor};

/// The name under which autocast runs its conversions.
pub(crate) const CAST: &str = "autocast";

thread_local! {
    /// `None` outside all scopes.
    static MADE: RefCell<Option<Vec<Made>>> = const { RefCell::new(None) };
}

struct Made {
    /// Writing to a value moves it away from its weak references, so a living source is an unchanged one.
    source: Weak<Value>,
    cast: Tensor,
}

/// Keeps the conversions of `body` until it returns, or until an enclosing call of this does.
pub(crate) fn keep<R>(body: impl FnOnce() -> R) -> R {
    if MADE.with_borrow(Option::is_some) {
        return body();
    }
    MADE.set(Some(Vec::new()));
    let _forget = Finally::new(|| drop(MADE.take()));
    body()
}

/// The conversion of `inputs[0]` to `dtype` that was made before, or else the one that `convert` makes now.
pub(crate) fn cast_once(
    inputs: &mut [Tensor],
    dtype: DType,
    convert: impl FnOnce(&mut [Tensor]) -> Result<Outputs>,
) -> Result<Outputs> {
    let source = Arc::downgrade(&inputs[0].value);
    let known = MADE.with_borrow_mut(|made| {
        let made = made.as_mut()?;
        made.retain(|made| made.source.strong_count() > 0);
        Some(made.iter().find(|made| made.source.ptr_eq(&source) && made.cast.dtype() == dtype)?.cast.clone())
    });
    if let Some(cast) = known {
        return Ok(Outputs::from_elem(cast, 1));
    }
    let outputs = convert(inputs)?;
    MADE.with_borrow_mut(|made| made.as_mut().map(|made| made.push(Made { source, cast: outputs[0].clone() })));
    Ok(outputs)
}
