//! Softmax, the norms, attention and recurrent layers.

use std::cell::Cell;
use std::rc::Rc;

use tapegrad_tensor::seam::{self, AttentionOp, Event, NormOp, Primitive, SoftmaxOp};
use tapegrad_tensor::*;

fn wave(shape: impl Shape + Copy, seed: f64) -> Result<Tensor> {
    let count = Tensor::zeros(shape)?.numel() as i64;
    Tensor::arange(count)?.to(DType::F64)?.mul(1.7)?.add(seed)?.sin()?.reshape(shape)
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape());
    let pairs = actual.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap());
    assert!(pairs.into_iter().all(|(a, b)| (a - b).abs() <= 1e-9 * (1.0 + b.abs())), "{actual} is not {expected}");
}

#[test]
fn composite_forms_agree_with_the_kernels() -> Result<()> {
    let compared = Rc::new(Cell::new(0));
    let count = Rc::clone(&compared);
    let compare = move |event: &Event<'_>| {
        if let Primitive::Softmax(SoftmaxOp::Forward { .. })
        | Primitive::Norm(NormOp::Forward(_))
        | Primitive::Attention(AttentionOp::Forward(_)) = event.call.primitive
        {
            let composite = event.call.primitive.composite(event.inputs).unwrap().unwrap();
            assert_eq!(composite.len(), event.outputs.len());
            composite.iter().zip(event.outputs).for_each(|(actual, expected)| assert_close(actual, expected));
            count.set(count.get() + 1);
        }
    };
    let (x, w, seen) = (wave([2, 4, 4], 0.0)?, wave(4, 1.0)?, wave([4, 4], 2.0)?.lt(0.5)?);
    seam::observe(Rc::new(compare), || {
        [
            x.softmax(1),
            x.log_softmax(2),
            x.rms_norm(4),
            x.group_norm_with(2, |o| o.weight(&w)),
            x.batch_norm_with(None, None, |o| o.bias(&w).training(true)),
            x.scaled_dot_product_attention_with(&x, &x, |o| o.is_causal(true).attn_mask(&seen)),
        ]
    })
    .into_iter()
    .try_for_each(|result| result.map(drop))?;
    assert_eq!(compared.get(), 6);
    Ok(())
}

#[test]
fn the_cross_entropy_of_images_is_that_of_their_log_probabilities() -> Result<()> {
    let x = wave([2, 11, 3, 5], 0.0)?;
    let target = Tensor::arange(30)?.mul(7)?.remainder(11)?.reshape([2, 3, 5])?;
    let weight = wave(11, 1.0)?.exp()?;
    for reduction in [Reduction::None, Reduction::Mean] {
        let fused = x.cross_entropy_with(&target, |o| o.weight(&weight).ignore_index(3).reduction(reduction))?;
        let plain =
            x.log_softmax(1)?.nll_loss_with(&target, |o| o.weight(&weight).ignore_index(3).reduction(reduction))?;
        assert_close(&fused, &plain);
    }
    Ok(())
}

#[test]
fn a_half_softmax_sums_in_f32() -> Result<()> {
    let sum = Tensor::ones(3000)?.to(DType::F16)?.softmax(0)?.to(DType::F32)?.sum(..)?.item::<f32>()?;
    assert!((sum - 1.0).abs() < 1e-3);
    Ok(())
}

#[test]
fn the_running_variance_is_unbiased() -> Result<()> {
    let (mut mean, mut var) = (Tensor::zeros(2)?, Tensor::ones(2)?);
    let x = Tensor::new([[1.0f32, 2.0], [3.0, 8.0], [8.0, 5.0]])?;
    let y = x.batch_norm_with(Some(&mut mean), Some(&mut var), |o| o.training(true).momentum(0.5))?;
    assert!(y.sum(0)?.allclose_with(Tensor::zeros(2)?, |o| o.atol(1e-6))?);
    assert!(mean.allclose(Tensor::new([2.0f32, 2.5])?)? && var.allclose(Tensor::new([7.0f32, 5.0])?)?);
    Ok(())
}

#[test]
fn norms_keep_channels_last() -> Result<()> {
    let (x, mut mean) = (wave([2, 3, 3, 4], 0.0)?.permute([0, 3, 1, 2])?, wave(4, 1.0)?);
    let inference = x.batch_norm(Some(&mut mean.clone()), Some(&mut mean.exp()?))?;
    let training = x.batch_norm_with(Some(&mut mean.clone()), Some(&mut mean), |o| o.training(true))?;
    for y in [inference, training, x.group_norm(2)?, x.instance_norm()?] {
        assert_eq!(y.stride(), x.stride());
    }
    Ok(())
}

#[test]
fn attention_dropout_keeps_the_expectation() -> Result<()> {
    let (q, k, v) = (Tensor::zeros([200, 1])?, Tensor::zeros([50, 1])?, Tensor::ones([50, 1])?);
    let y = q.scaled_dot_product_attention_with(k, v, |o| o.dropout_p(0.5).generator(Generator::new(0)))?;
    assert!((y.mean(..)?.item::<f32>()? - 1.0).abs() < 0.05 && y.std(..)?.item::<f32>()? > 0.1);
    Ok(())
}

#[test]
fn an_lstm_with_lengths_runs_each_sequence_as_if_alone() -> Result<()> {
    let (mut x, w, u) = (wave([4, 2, 3], 0.0)?, wave([8, 3], 1.0)?, wave([8, 2], 2.0)?);
    x.set(s![2.., 0], f64::NAN)?;
    for reverse in [false, true] {
        let all = x.lstm_layer_with(&w, &u, |o| o.reverse(reverse).lengths([2, 4]))?;
        // An identity projection changes nothing, but takes the composite form.
        let eye = Tensor::eye(2)?.to(DType::F64)?;
        let alone = x.at(s![..2, ..1])?.lstm_layer_with(&w, &u, |o| o.reverse(reverse).weight_hr(eye))?;
        assert_close(&all.output.at(s![.., ..1])?, &alone.output.pad([0, 0, 0, 0, 0, 2])?);
        assert_close(&all.h_n.at(s![..1])?, &alone.h_n);
        assert_close(&all.c_n.at(s![..1])?, &alone.c_n);
    }
    Ok(())
}

#[test]
fn errors_name_the_op_and_the_cause() -> Result<()> {
    let (x, w) = (Tensor::ones([1, 4, 1])?, Tensor::ones(3)?);
    for (result, op, cause) in [
        (x.to(DType::I64)?.softmax(0), "softmax", "i64"),
        (x.layer_norm(4), "layer_norm", "[1, 4, 1]"),
        (x.group_norm(3), "group_norm", "3 equal groups"),
        (x.group_norm_with(2, |o| o.weight(&w)), "group_norm", "but is [3]"),
        (x.batch_norm(None, None), "batch_norm", "running statistics"),
        (x.batch_norm_with(None, None, |o| o.training(true)), "batch_norm", "more than one value"),
        (x.scaled_dot_product_attention_with(&x, &x, |o| o.attn_mask(&w)), "scaled_dot_product_attention", "[3]"),
        (x.lstm_layer(Tensor::ones([4, 2])?, Tensor::ones([4, 1])?).map(|run| run.output), "lstm_layer", "[4, 2]"),
    ] {
        let error = result.unwrap_err();
        assert!(error.op() == op && error.message().contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn queries_that_continue_the_keys_get_the_last_rows_of_causal_attention() -> Result<()> {
    let q = wave([2, 6, 5, 4], 0.0)?;
    let k = wave([2, 2, 5, 4], 1.0)?;
    let bias = wave([6, 5, 5], 2.0)?;
    let whole = q.scaled_dot_product_attention_with(&k, &k, |o| o.enable_gqa(true).attn_mask(&bias).is_causal(true))?;
    for start in 0..5 {
        let [q, bias, expected] = [&q, &bias, &whole].map(|x| x.slice(-2, start..).unwrap());
        let options = |o: ops::AttentionOptions| o.enable_gqa(true).attn_mask(bias).is_causal_from_end(true);
        assert_close(&q.scaled_dot_product_attention_with(&k, &k, options)?, &expected);
    }
    Ok(())
}
