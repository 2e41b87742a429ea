//! Element-wise ops that have options, or second names.

use crate::ops::prelude::*;

choices!(RoundingMode { "trunc" => Trunc, "floor" => Floor });

bindings! {
    [Top, Method, InPlace] {
        add(input: Operand, other: Operand, alpha: Option<Scalar>) => input.add_with(other, given!(alpha));
        sub(input: Operand, other: Operand, alpha: Option<Scalar>) => input.sub_with(other, given!(alpha));
        div(input: Operand, other: Operand, rounding_mode: Option<RoundingMode>) =>
            input.div_with(other, given!(rounding_mode));
        addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Option<Scalar>) =>
            input.addcmul_with(tensor1, tensor2, given!(value));
        addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Option<Scalar>) =>
            input.addcdiv_with(tensor1, tensor2, given!(value));
        scale(input: Tensor, scale: Operand, bias: Option<Scalar>, bias_after_scale: Option<bool>) =>
            input.scale_with(scale, given!(bias, bias_after_scale));
        lerp(input: Tensor, end: Tensor, weight: Operand) => input.lerp(end, weight);
        pow(input: Operand, exponent: Operand) => input.pow(exponent);
        float_power(input: Operand, exponent: Operand) => input.float_power(exponent);
        clamp(input: Tensor, min: Option<Operand>, max: Option<Operand>) => input.clamp_with(given!(min, max));
        clamp_min(input: Tensor, min: Operand) => input.clamp_min(min);
        clamp_max(input: Tensor, max: Operand) => input.clamp_max(max);
        heaviside(input: Tensor, values: Tensor) => input.heaviside(values);
        nan_to_num(input: Tensor, nan: Option<f64>, posinf: Option<f64>, neginf: Option<f64>) =>
            input.nan_to_num_with(given!(nan, posinf, neginf));
        masked_fill(input: Tensor, mask: Tensor, value: Operand) => input.masked_fill(mask, value);
        mvlgamma(input: Tensor, p: i64) => input.mvlgamma(p);

        negative(input: Tensor) => input.neg();
        subtract(input: Operand, other: Operand, alpha: Option<Scalar>) => input.sub_with(other, given!(alpha));
        multiply(input: Operand, other: Operand) => input.mul(other);
        divide(input: Operand, other: Operand, rounding_mode: Option<RoundingMode>) =>
            input.div_with(other, given!(rounding_mode));
        true_divide(input: Operand, other: Operand) => input.div(other);
        clip(input: Tensor, min: Option<Operand>, max: Option<Operand>) => input.clamp_with(given!(min, max));
        not_equal(input: Tensor, other: Operand) => input.ne(other);
        less(input: Tensor, other: Operand) => input.lt(other);
        less_equal(input: Tensor, other: Operand) => input.le(other);
        greater(input: Tensor, other: Operand) => input.gt(other);
        greater_equal(input: Tensor, other: Operand) => input.ge(other);
    }
    [Top, Method, InPlace, Special] {
        round(input: Tensor, decimals: Option<i64>) => input.round_with(given!(decimals));
        logit(input: Tensor, eps: Option<f64>) => input.logit_with(given!(eps));
    }
    [Top, Method] {
        frexp(input: Tensor) => fields!(input.frexp()?; mantissa, exponent);
        isclose(input: Tensor, other: Tensor, rtol: Option<f64>, atol: Option<f64>, equal_nan: Option<bool>) =>
            input.isclose_with(other, given!(rtol, atol, equal_nan));
        allclose(input: Tensor, other: Tensor, rtol: Option<f64>, atol: Option<f64>, equal_nan: Option<bool>) =>
            input.allclose_with(other, given!(rtol, atol, equal_nan));
    }
    [Top] {
        rsub(input: Tensor, other: Operand, alpha: Option<Scalar>) => other.sub_with(input, given!(alpha));
        result_type(tensor: Operand, other: Operand) => Ok(seam::result_type(&[tensor, other]));
        add_n(inputs: Vec<Tensor>) => Tensor::add_n(inputs);
        complex(real: Tensor, imag: Tensor) => Tensor::complex(real, imag);
        polar(abs: Tensor, angle: Tensor) => Tensor::polar(abs, angle);
        r#where(condition: Tensor, input: Operand, other: Operand) => condition.where_cond(input, other);
    }
    [Method, InPlace] {
        r#where(input: Tensor, condition: Tensor, other: Operand) => condition.where_cond(input, other);
        polygamma(input: Tensor, n: i64) => input.polygamma(n);
    }
    [Top, Special] {
        polygamma(n: i64, input: Tensor) => input.polygamma(n);
    }
    [Special] {
        expit(input: Tensor) => input.sigmoid();
        psi(input: Tensor) => input.digamma();
        gammaln(input: Tensor) => input.lgamma();
        multigammaln(input: Tensor, p: i64) => input.mvlgamma(p);
        gammainc(input: Tensor, other: Tensor) => input.igamma(other);
        gammaincc(input: Tensor, other: Tensor) => input.igammac(other);
    }
}
