//! The activations and dropouts of `nn.functional`.

use crate::ops::prelude::*;

choices!(Approximate { "none" => None, "tanh" => Tanh });

bindings! {
    [Functional] {
        relu(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::relu);
        relu6(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::relu6);
        selu(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::selu);
        silu(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::silu);
        mish(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::mish);
        hardsigmoid(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::hardsigmoid);
        hardswish(input: Mut, inplace: bool = false) => apply(input, inplace, Tensor::hardswish);
        elu(input: Mut, alpha: Option<f64>, inplace: bool = false) =>
            apply(input, inplace, |x| x.elu_with(given!(alpha)));
        celu(input: Mut, alpha: Option<f64>, inplace: bool = false) =>
            apply(input, inplace, |x| x.celu_with(given!(alpha)));
        leaky_relu(input: Mut, negative_slope: Option<f64>, inplace: bool = false) =>
            apply(input, inplace, |x| x.leaky_relu_with(given!(negative_slope)));
        rrelu(input: Mut, lower: Option<f64>, upper: Option<f64>, training: Option<bool>, inplace: bool = false) =>
            apply(input, inplace, |x| x.rrelu_with(given!(lower, upper, training)));
        hardtanh(input: Mut, min_val: Option<f64>, max_val: Option<f64>, inplace: bool = false) =>
            apply(input, inplace, |x| x.hardtanh_with(given!(min_val, max_val)));
        threshold(input: Mut, threshold: Scalar, value: Scalar, inplace: bool = false) =>
            apply(input, inplace, |x| x.threshold(threshold, value));
        gelu(input: Tensor, approximate: Option<Approximate>) => input.gelu_with(given!(approximate));
        softplus(input: Tensor, beta: Option<f64>, threshold: Option<f64>) =>
            input.softplus_with(given!(beta, threshold));
        softshrink(input: Tensor, lambd: Option<f64>) => input.softshrink_with(given!(lambd));
        glu(input: Tensor, dim: i64 = -1) => input.glu(dim);
        gumbel_softmax(logits: Tensor, tau: Option<f64>, hard: Option<bool>, eps: Option<f64>, dim: i64 = -1) => {
            let _unused_in_pytorch_too = eps;
            logits.gumbel_softmax_with(dim, given!(tau, hard))
        };

        dropout(input: Mut, p: f64 = 0.5, training: Option<bool>, inplace: bool = false) =>
            apply(input, inplace, |x| x.dropout_with(p, given!(training)));
        dropout1d(input: Mut, p: f64 = 0.5, training: Option<bool>, inplace: bool = false) =>
            apply(input, inplace, |x| x.dropout1d_with(p, given!(training)));
        dropout2d(input: Mut, p: f64 = 0.5, training: Option<bool>, inplace: bool = false) =>
            apply(input, inplace, |x| x.dropout2d_with(p, given!(training)));
        dropout3d(input: Mut, p: f64 = 0.5, training: Option<bool>, inplace: bool = false) =>
            apply(input, inplace, |x| x.dropout3d_with(p, given!(training)));
        alpha_dropout(input: Mut, p: f64 = 0.5, training: bool = false, inplace: bool = false) =>
            apply(input, inplace, |x| x.alpha_dropout_with(p, |o| o.training(training)));
        feature_alpha_dropout(input: Mut, p: f64 = 0.5, training: bool = false, inplace: bool = false) =>
            apply(input, inplace, |x| x.feature_alpha_dropout_with(p, |o| o.training(training)));
    }
    [Top, Method, Functional] {
        prelu(input: Tensor, weight: Tensor) => input.prelu(weight);
        hardshrink(input: Tensor, lambd: Option<f64>) => input.hardshrink_with(given!(lambd));
    }
    [Top, Method, InPlace] {
        relu(input: Tensor) => input.relu();
        stanh(input: Tensor, scale_a: Option<f64>, scale_b: Option<f64>) => input.stanh_with(given!(scale_a, scale_b));
    }
}

/// A new tensor, or the input object after it has been changed.
struct Applied(Value);

impl Outcome for Applied {
    fn annotation() -> String {
        "Tensor".into()
    }

    fn into_value(self) -> Value {
        self.0
    }
}

/// Honours PyTorch's `inplace` flag.
fn apply(input: Mut, inplace: bool, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Applied> {
    let result = function(&input.0.get().tensor()?)?;
    Ok(Applied(if inplace { input.update(|x| x.assign(result))?.into_value() } else { result.into_value() }))
}
