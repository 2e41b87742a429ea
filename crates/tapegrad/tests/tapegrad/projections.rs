//! Quantizing and adapting the layers of a model of one's own.

use tapegrad::QFormat;
use tapegrad::nn::utils::{add_lora, add_lora_with, merge_lora, quantize, quantize_layers};
use tapegrad::prelude::*;

#[derive(Module)]
struct Net {
    table: nn::Projection,
    blocks: Vec<nn::Sequential>,
    head: nn::Projection,
}

impl Net {
    fn new() -> Result<Self> {
        let table = nn::Projection::from(nn::Linear::new_with(32, 10, |o| o.bias(false))?);
        let block =
            || Result::<_>::Ok(nn::sequential![nn::Linear::new(32, 32)?, nn::sequential![nn::Linear::new(32, 32)?]]);
        Ok(Self { head: table.share(), table, blocks: vec![block()?, block()?] })
    }

    fn logits(&self) -> Result<Tensor> {
        self.table.lookup(&Tensor::new([3i64, 9])?, None)?.apply(&self.blocks)?.apply(&self.head)
    }
}

#[track_caller]
fn assert_fails(outcome: Result<()>, cause: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn adapters_on_quantized_layers_learn_and_merge() -> Result<()> {
    manual_seed(0);
    let mut net = Net::new()?;
    let plain = net.logits()?;
    quantize(&mut net, QFormat::Q8_0)?;
    assert!(net.state_dict()?.paths().all(|path| path.ends_with(".q8_0") || path.ends_with(".bias")));
    add_lora(&mut net, 2, ["1.1.0"])?;
    add_lora(&mut net, 2, ["blocks.0.0"])?;
    let expected = ["blocks.0.0.lora_A", "blocks.0.0.lora_B", "blocks.1.1.0.lora_A", "blocks.1.1.0.lora_B"];
    assert!(net.parameter_tree()?.paths().map(|path| path.trim_end_matches(".weight")).eq(expected));
    assert!(net.logits()?.allclose_with(&plain, |o| o.atol(1e-3))?);

    optim::SGD::new(net.parameters(), 10.0)?.step(&net.logits()?.sum(..)?.backward()?)?;
    let adapted = net.logits()?;
    assert!(!adapted.allclose_with(&plain, |o| o.atol(1e-2))?);
    merge_lora(&mut net)?;
    assert!(net.logits()?.allclose_with(adapted, |o| o.atol(1e-4))?);
    assert!(net.state_dict()?.paths().all(|path| !path.contains("lora")));
    Ok(())
}

#[test]
fn merged_weights_take_the_dtype_of_a_half_precision_model() -> Result<()> {
    manual_seed(0);
    let net = nn::sequential![nn::Linear::new(32, 32)?, nn::Linear::new_with(32, 4, |o| o.bias(false))?];
    let mut net = net.to(DType::BF16)?;
    quantize(&mut net, QFormat::Q8_0)?;
    add_lora(&mut net, 2, ["0", "1"])?;
    let x = Tensor::randn([3, 32])?.to(DType::BF16)?;
    let adapted = net.forward(&x)?;
    merge_lora(&mut net)?;
    assert!(net.forward(&x)?.allclose_with(adapted, |o| o.atol(0.02))?);
    Ok(())
}

#[test]
fn a_change_that_cannot_be_made_is_named_and_leaves_no_trace() -> Result<()> {
    let mut net = Net::new()?;
    let before = net.parameter_tree()?.len();
    assert_fails(add_lora(&mut net, 2, ["head", "ead"]), "no linear layer is named \"ead\"");
    assert_fails(add_lora_with(&mut net, 2, ["head"], |o| o.dropout(2.0)), "probability");
    assert_fails(quantize_layers(&mut net, QFormat::Q8_0, ["head"]), "untie");
    assert_fails(quantize(&mut net, QFormat::Q4K), "at \"table\"");
    assert_eq!(net.parameter_tree()?.len(), before);
    assert_fails(quantize(&mut vec![nn::Linear::new(32, 2)?], QFormat::Q8_0), "declare it as a `Projection`");
    add_lora(&mut net, 2, ["head"])?;
    assert_fails(merge_lora(&mut net), "untie");
    Ok(())
}

#[test]
fn a_rotation_is_the_same_from_the_table_and_from_its_positions() -> Result<()> {
    let rotary = nn::RotaryEmbedding::new(8)?;
    let x = Tensor::randn([2, 3, 10])?;
    for start in [5, 0, 700, 1 << 20] {
        let rotation = rotary.rotation_at(&Tensor::arange(3)?.add(start)?, &x)?;
        assert!(rotary.forward_at(&x, start)?.allclose(rotation.apply(&x)?)?);
    }
    assert_eq!(rotary.forward(&x.to(DType::F64)?)?.dtype(), DType::F64);
    Ok(())
}
