//! The parameter tree.

use tapegrad::autograd::checkpoint;
use tapegrad::autograd::func::{grad, vmap};
use tapegrad::prelude::*;
use tapegrad::{QFormat, QTensor};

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

fn set_parameters(module: &impl Module, value: f64) -> Result<()> {
    module.parameters().iter().try_for_each(|param| param.update(|tensor| tensor.fill_(value)))
}

fn is_training(module: &impl Module) -> bool {
    let mut training = false;
    module.visit(&mut |_, member| training |= matches!(member, nn::Member::Mode(mode) if mode.is_training()));
    training
}

#[test]
fn a_clone_is_a_snapshot_that_keeps_its_ties() -> Result<()> {
    assert_eq!(vec![nn::Linear::new(2, 2)?; 3].parameters().len(), 6);
    assert_eq!(vec![nn::sequential![nn::Linear::new(2, 2)?, nn::ReLU::new()]; 2].parameters().len(), 4);
    let net = model()?;
    let before = net.state_dict()?;
    let best = net.clone();
    set_parameters(&net, 7.0)?;
    let _ = net.norm.forward(&Tensor::randn([3, 2])?)?;
    net.eval();
    assert!(same(&best.state_dict()?, &before)? && is_training(&best));
    assert_eq!(best.parameters().len(), net.parameters().len());
    Ok(())
}

#[test]
fn sharing_is_asked_for_by_name() -> Result<()> {
    let net = model()?;
    let pair = (net.share(), net);
    set_parameters(&pair.0, 7.0)?;
    let _ = pair.0.norm.forward(&Tensor::randn([3, 2])?)?;
    pair.0.eval();
    assert!(same(&pair.0.state_dict()?, &pair.1.state_dict()?)? && !is_training(&pair.1));
    assert_eq!(pair.copy()?.parameters().len(), pair.0.parameters().len());
    Ok(())
}

#[test]
fn a_type_without_state_derives_clone_itself() {
    #[derive(Clone, Copy, Debug, Module, PartialEq)]
    enum Pooling {
        Global,
        Window([usize; 2], Option<f64>),
    }
    let choices = [Pooling::Global, Pooling::Window([2, 2], None)];
    assert_eq!(choices.copy().unwrap(), choices);
}

#[derive(Module)]
struct Quantized {
    weight: QTensor,
    bias: Param,
}

fn quantized(format: QFormat) -> Result<Quantized> {
    Ok(Quantized { weight: QTensor::quantize(Tensor::randn([2, 256])?, format)?, bias: Param::new(Tensor::randn(2)?)? })
}

#[test]
fn quantized_matrices_are_saved_loaded_copied_and_counted() -> Result<()> {
    let path = format!("{}/quantized.weights", env!("CARGO_TARGET_TMPDIR"));
    let source = quantized(QFormat::Q4_0)?;
    source.save(&path)?;
    assert_eq!(Vec::from_iter(source.state_dict()?.paths()), ["bias", "weight.q4_0"]);
    assert!(source.summary()?.ends_with("514 parameters, 2 trainable"));

    let target = quantized(QFormat::Q4_0)?.to(DType::F16)?;
    let shared = target.share();
    let copy = target.clone();
    let value = target.weight.clone();
    target.load(&path)?;
    let is_loaded = |weight: &QTensor| weight.dequantize()?.equal(source.weight.dequantize()?);
    assert!(is_loaded(&target.weight)? && is_loaded(&shared.weight)?);
    assert!(!is_loaded(&copy.weight)? && !is_loaded(&value)?);

    // This format's rows have as many bytes.
    assert!(quantized(QFormat::Q4K)?.load(&path).unwrap_err().message().contains("weight.q4k"));
    assert!(source.functional_call(&source.state_dict()?, |_| Ok(())).is_ok());
    assert!(source.functional_call(&copy.state_dict()?, |_| Ok(())).is_err());
    Ok(())
}

#[test]
fn a_batch_norm_takes_its_count_in_any_dtype_or_not_at_all() -> Result<()> {
    const COUNT: &str = "num_batches_tracked";
    let norm = nn::BatchNorm1d::new(2)?;
    let mut state = norm.state_dict()?;
    for (count, dtype, expected) in [(3.0, DType::F16, 3), (1e6, DType::F16, 65504), (7.5, DType::F32, 7)] {
        state.insert(COUNT, Tensor::new(count)?.to(dtype)?);
        norm.load_state_dict(&state)?;
        assert!(norm.state_dict()?[COUNT].equal(Tensor::new(i64::from(expected))?)?);
    }
    state.remove(COUNT);
    norm.load_state_dict(&state)?;
    assert_eq!(norm.state_dict()?[COUNT].item::<i64>()?, 7);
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
