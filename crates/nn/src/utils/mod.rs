//! Changing the layers of a model: reparametrising them as in `torch.nn.utils`, quantizing them and adding adapters.
//!
//! A parametrized `Param` is computed from other parameters each time that it is read, so the layer keeps its type and
//! its methods. Those others take its place in `parameters` and in the state dict, under PyTorch's keys, such as
//! `parametrizations.weight.original`. Initialise a layer before you parametrize it, and make the optimizer afterwards.
//! A weight that is tied is parametrized wherever it is used.

mod norms;
mod parametrize;
mod projections;

pub(crate) use norms::older_key;
pub use norms::{
    SpectralNormOptions, WeightNormOptions, spectral_norm, spectral_norm_with, weight_norm, weight_norm_with,
};
pub(crate) use parametrize::ParametrizationList;
pub use parametrize::{Parametrization, register_parametrization, remove_parametrizations};
pub(crate) use projections::base_dtype;
pub use projections::{add_lora, add_lora_with, merge_lora, quantize, quantize_layers};

/// The mode for a part that is added to `model`. It is training unless all modes are evaluation, as some layers may be
/// kept in evaluation while the rest trains.
fn is_training(model: &dyn crate::Module) -> bool {
    let mut modes = Vec::new();
    model.visit(&mut |_, member| {
        if let crate::Member::Mode(mode) = member {
            modes.push(mode.is_training());
        }
    });
    modes.is_empty() || modes.contains(&true)
}
