//! Heads that skip the padding give what they give for each row alone.

use tapegrad_autograd::Autograd;
use tapegrad_models::{Pretrained, SentenceEmbedder, TextBatch, TextClassifier};
use tapegrad_nn::Module;
use tapegrad_tensor::{Keep, Result, Tensor};

use crate::{assert_close, data};

const LENGTHS: [usize; 4] = [3, 9, 1, 6];

fn padded() -> Result<TextBatch> {
    let mask = Tensor::arange(9)?.lt(Tensor::new(LENGTHS.map(|length| [length as i64]))?)?;
    TextBatch::new(Tensor::arange(36)?.reshape([4, 9])?.add(3)?.masked_fill(mask.logical_not()?, 1)?, mask)
}

fn assert_same_with_gradients(model: &impl Module, actual: &Tensor, expected: &Tensor) -> Result<()> {
    assert_close(actual, expected, 1e-5);
    let weights = Tensor::arange(actual.numel())?.cos()?.reshape(actual.shape())?;
    let [actual, expected] = [actual, expected].map(|output| output.mul(&weights)?.sum(..)?.backward());
    let [actual, expected] = [actual?, expected?];
    assert_eq!(actual.len(), expected.len());
    for (parameter, gradient) in model.parameters().iter().filter_map(|p| Some((p, expected.get(p)?))) {
        assert_close(&actual.wrt(parameter)?, &gradient, 1e-4);
    }
    Ok(())
}

fn row_by_row(forward: impl Fn(&TextBatch) -> Result<Tensor>) -> Result<Tensor> {
    let batch = padded()?;
    let rows = LENGTHS.into_iter().enumerate().map(|(row, length)| {
        let tokens = batch.input_ids.narrow(0, row, 1)?.narrow(1, 0, length)?;
        forward(&TextBatch::new(tokens.clone(), tokens.ones_like()?)?)
    });
    Tensor::cat(rows.collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn a_classifier_skips_padding() -> Result<()> {
    let model = TextClassifier::from_pretrained(data("bert-text"))?;
    assert_same_with_gradients(&model, &model.forward(&padded()?)?, &row_by_row(|row| model.forward(row))?)
}

#[test]
fn an_embedder_skips_padding_wherever_it_is() -> Result<()> {
    let model = SentenceEmbedder::from_pretrained(data("bert"))?;
    assert_same_with_gradients(&model, &model.forward(&padded()?)?, &row_by_row(|row| model.forward(row))?)?;

    let TextBatch { input_ids, attention_mask, .. } = padded()?;
    let in_front = TextBatch::new(input_ids.flip(1)?, attention_mask.flip(1)?)?;
    let mask = in_front.attention_mask.unsqueeze(-1)?;
    let means = model.token_features(&in_front)?.mul(&mask)?.div(mask.sum(Keep(1))?)?.sum(1)?;
    assert_same_with_gradients(&model, &model.forward(&in_front)?, &means)
}
