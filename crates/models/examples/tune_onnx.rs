//! Fine-tunes a text encoder twice, as an imported ONNX model and as our own, and fails unless the losses agree.
//!
//! `tune_onnx MODEL.onnx FOLDER`, where the folder holds the same model as `transformers` saves it.

use std::env;

use tapegrad_autograd::Autograd;
use tapegrad_models::{Pretrained, SentenceEmbedder, TextBatch};
use tapegrad_nn::Module;
use tapegrad_optim::{Optimizer, SGD};
use tapegrad_tensor::{Result, Tensor, bail, ensure};

/// The losses of five steps that teach the first token's first features to tell the rows apart.
fn losses(model: &impl Module, features: impl Fn() -> Result<Tensor>) -> Result<Tensor> {
    let mut optimizer = SGD::new(model.parameters(), 0.01)?;
    let step = |_| {
        let loss = features()?.select(1, 0)?.narrow(1, 0, 4)?.cross_entropy(Tensor::arange(4)?)?;
        optimizer.step(&loss.backward()?)?;
        Ok(loss.detach())
    };
    Tensor::stack((0..5).map(step).collect::<Result<Vec<_>>>()?, 0)
}

fn main() -> Result<()> {
    let [_, file, folder] = &env::args().collect::<Vec<_>>()[..] else {
        bail!(Argument, "tune_onnx", "give a file and a folder")
    };
    let lengths = Tensor::new([[12i64], [7], [9], [12]])?;
    let batch = TextBatch::new(Tensor::randint(1000, 20_000, [4, 12])?, Tensor::arange(12)?.lt(lengths)?.mul(1)?)?;
    let inputs = [
        ("input_ids", &batch.input_ids),
        ("attention_mask", &batch.attention_mask),
        ("token_type_ids", &batch.token_type_ids),
    ];

    let imported = tapegrad_onnx::Model::load(file)?;
    let own = SentenceEmbedder::from_pretrained(folder)?;
    let of_imported = losses(&imported, || Ok(imported.run(inputs)?.remove(0)))?;
    let of_own = losses(&own, || own.token_features(&batch))?;
    println!("imported: {of_imported}\nour own:  {of_own}");
    ensure!(of_imported.allclose_with(&of_own, |o| o.rtol(1e-4))?, Numerical, "tune_onnx", "the losses differ");
    Ok(())
}
