//! The parameter tree.

use tapegrad::autograd::checkpoint;
use tapegrad::autograd::func::{grad, vmap};
use tapegrad::prelude::*;

#[derive(Module)]
enum Head {
    Tied(nn::Linear),
    Scaled { scale: Param },
}

#[derive(Module)]
struct Model<B> {
    #[module(rename = "wte")]
    embedding: nn::Embedding,
    blocks: Vec<Option<Box<B>>>,
    #[module(flatten)]
    norm: nn::BatchNorm1d,
    heads: [Head; 2],
    #[module(unsaved)]
    table: Buffer,
    #[module(skip)]
    note: std::path::PathBuf,
    width: usize,
}

fn model() -> Result<Model<nn::Linear>> {
    let embedding = nn::Embedding::new(3, 2)?;
    let tied = Head::Tied(nn::Linear::from_params(embedding.weight.clone(), None));
    Ok(Model {
        embedding,
        blocks: vec![None, Some(Box::new(nn::Linear::new(2, 2)?))],
        norm: nn::BatchNorm1d::new_with(2, |o| o.affine(false))?,
        heads: [tied, Head::Scaled { scale: nn::new_param((), |scale| scale.fill_(1))? }],
        table: nn::new_buffer(Tensor::ones(2)?)?,
        note: "kept".into(),
        width: 2,
    })
}

fn same(a: &Tree, b: &Tree) -> Result<bool> {
    a.eq(b)?.all_true()?.item()
}

#[test]
fn paths_follow_the_fields_and_a_tied_parameter_is_listed_once() -> Result<()> {
    let model = model()?;
    let names: Vec<String> = model.named_parameters().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["wte.weight", "blocks.1.weight", "blocks.1.bias", "heads.1.scale"]);
    assert_eq!(
        model.state_dict()?.keys(),
        ["blocks", "heads", "num_batches_tracked", "running_mean", "running_var", "wte"]
    );
    model.blocks.freeze();
    assert!(model.summary()?.ends_with("13 parameters, 7 trainable"));
    Ok(())
}

#[test]
fn a_copy_is_equal_independent_and_tied_within_itself() -> Result<()> {
    let original = model()?;
    let copy = original.copy()?.to(DType::F64)?;
    assert!(same(&copy.state_dict()?, &original.state_dict()?)?);
    assert_eq!((copy.parameters().len(), copy.note.to_str(), copy.width), (4, Some("kept"), 2));
    let dtypes =
        [&copy.table, &copy.named_buffers()[2].1, &original.table].map(|buffer| buffer.tensor().unwrap().dtype());
    assert_eq!(dtypes, [DType::F64, DType::I64, DType::F32]);
    Ok(())
}

#[test]
fn loading_is_strict_and_changes_all_or_nothing() -> Result<()> {
    let (source, target) = (model()?, model()?);
    let (mut state, before) = (source.state_dict()?, target.state_dict()?);
    // A tied parameter may come under any of its names.
    let weight = state.remove("wte.weight").unwrap();
    state.insert("heads.0.weight", weight);
    let mut misshapen = state.clone();
    misshapen.insert("heads.1.scale", Tensor::ones(2)?);
    assert!(target.load_state_dict(&misshapen).unwrap_err().message().contains("\"heads.1.scale\" has shape [2]"));
    let mut renamed = state.filter(|path, _| path != "running_var");
    renamed.insert("extra", Tensor::ones(1)?);
    assert_eq!(
        target.load_state_dict(&renamed).unwrap_err().message(),
        "missing keys: running_var; unexpected keys: extra"
    );
    assert!(same(&target.state_dict()?, &before)?);

    let report = target.load_state_dict_with(&renamed, |o| o.strict(false))?;
    assert_eq!((report.missing_keys, report.unexpected_keys), (vec!["running_var".into()], vec!["extra".into()]));
    assert!(same(&target.state_dict()?, &source.state_dict()?)?);
    Ok(())
}

#[test]
fn a_model_built_without_weights_takes_them_from_a_file() -> Result<()> {
    let (source, path) = (model()?, format!("{}/model.weights", env!("CARGO_TARGET_TMPDIR")));
    source.save(&path)?;
    let target = nn::build_with(|o| o.init(false), model)?;
    assert_eq!(target.parameter_tree()?.norm_all()?.item::<f32>()?, 0.0);
    target.load(&path)?;
    assert!(same(&target.state_dict()?, &source.state_dict()?)?);
    Ok(())
}

#[test]
fn an_error_names_the_layer_and_the_callers_line() -> Result<()> {
    let net = nn::sequential![nn::ReLU::new(), nn::Linear::new(3, 1)?];
    let (error, line) = (Tensor::ones([1, 2])?.apply(&net).unwrap_err().to_string(), line!());
    assert!(error.ends_with(&format!(", in Linear, in layer 1, in Sequential ({}:{line})", file!())), "{error}");
    Ok(())
}

#[test]
fn per_sample_gradients_equal_those_of_a_loop() -> Result<()> {
    manual_seed(0);
    let net = nn::sequential![
        nn::Conv2d::new_with(1, 3, 3, |o| o.padding(1))?,
        nn::ReLU::new(),
        nn::MaxPool2d::new(2),
        nn::Conv2d::new(3, 2, 2)?,
        nn::Flatten::new(),
        nn::Linear::new(8, 3)?
    ];
    let (batch, params) = ((Tensor::randn([4, 1, 1, 6, 6])?, Tensor::randint(0, 3, [4, 1])?), net.parameter_tree()?);
    let loss = |x: &Tensor, label: &Tensor| net.forward(x)?.cross_entropy(label);
    let mapped = vmap(|(x, label)| grad(|params| net.functional_call(params, |_| loss(x, label)), &params), &batch)?;
    for index in 0..4 {
        let looped = net.named_gradients(&loss(&batch.0.select(0, index)?, &batch.1.select(0, index)?)?.backward()?);
        assert!(mapped.select(0, index)?.sub(looped)?.abs()?.max_all()?.item::<f32>()? < 1e-5);
    }
    Ok(())
}

#[test]
fn a_checkpointed_batch_norm_moves_its_statistics_once() -> Result<()> {
    let (norm, x) = (nn::BatchNorm1d::new(2)?, Tensor::randn([5, 2])?);
    let plain = norm.copy()?;
    let expected = plain.named_gradients(&plain.forward(&x)?.exp()?.sum(..)?.backward()?);
    let actual = norm.named_gradients(&checkpoint(|x| norm.forward(x)?.exp(), &x)?.sum(..)?.backward()?);
    assert!(same(&actual, &expected)? && same(&norm.state_dict()?, &plain.state_dict()?)?);
    Ok(())
}
