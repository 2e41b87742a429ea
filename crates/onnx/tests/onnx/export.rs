//! Dynamic sizes, weights, and what cannot be exported.

use tapegrad_nn::{self as nn, Forward, Module, sequential};
use tapegrad_onnx::{ExportOptions, Model, Size, export, export_with};
use tapegrad_tensor::ops::InterpolateMode;
use tapegrad_tensor::{Generator, QFormat, QTensor, Result, Tensor, s};

use crate::{assert_close, assert_fails, case};

/// Exports a function of one input, whose dimensions `dynamic` each have a size of their own.
fn exported(
    function: &dyn Fn(&Tensor) -> Result<Tensor>,
    example: &[usize],
    dynamic: &[usize],
) -> Result<tempfile::TempPath> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let options = |o: ExportOptions| dynamic.iter().fold(o, |o, &dim| o.dynamic(&format!("n{dim}"), [("x", dim)]));
    export_with(&path, [("x", Tensor::zeros(example)?)], |inputs| Ok([("y", function(&inputs[0])?)]), options)?;
    Ok(path)
}

/// The model must agree with the function at all `shapes`, of which the first is the example.
#[track_caller]
fn check<const N: usize>(
    name: &str,
    shapes: &[[usize; N]],
    function: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let dynamic: Vec<_> = (0..N).filter(|&dim| shapes.iter().any(|shape| shape[dim] != shapes[0][dim])).collect();
    let path = exported(&function, &shapes[0], &dynamic).map_err(|error| error.within(name))?;
    let model = Model::load(&path)?;
    for shape in shapes {
        let x = Tensor::randn(*shape)?;
        let y = function(&x)?;
        case::keep(&format!("{name} {shape:?}"), &path, [("x", &x), ("y", &y)])?;
        assert_close(&model.forward(&x)?, &y);
    }
    Ok(())
}

#[test]
fn numbers_follow_the_dynamic_sizes() -> Result<()> {
    let shapes = &[[2, 10, 4], [1, 3, 4], [5, 101, 4], [3, 200, 4]];
    check("merged", shapes, |x| x.flatten(0, 1)?.tanh()?.reshape((x.size(1)?, x.size(0)?, 2, 2)))?;
    check("shifted", shapes, |x| x.at(s![.., 1..])?.sub(x.at(s![.., ..-1])?))?;
    check("last", shapes, |x| x.at(s![.., -1]))?;
    check("halved", shapes, |x| x.narrow(1, 0, x.size(1)? / 2))?;
    check("stepped", shapes, |x| x.at(s![.., ..;3]))?;
    check("scaled", shapes, |x| x.mul(3.0 / (x.size(1)? as f64).sqrt())?.div(x.size(0)?))?;
    check("variance", shapes, |x| x.var([0, 1]))?;
    check("positions", shapes, |x| x.add(Tensor::arange(x.size(1)?)?.unsqueeze(1)?))?;
    check("masked", shapes, |x| x.matmul(x.transpose(1, 2)?)?.tril()?.softmax(-1))?;
    check("banded", shapes, |x| x.matmul(x.transpose(1, 2)?)?.triu_with(|o| o.diagonal(-5)))?;
    check("padded", shapes, |x| x.pad([1, 0, 2, 3]))?;
    check("sum of sizes", shapes, |x| x.new_ones(x.size(0)? + 2 * x.size(1)?))
}

#[test]
fn a_window_holds_for_inputs_that_are_shorter_than_it() -> Result<()> {
    let shapes = &[[2, 20], [2, 5], [2, 31], [2, 100]];
    check("last 32", shapes, |x| x.slice(1, -32..))?;
    check("first 8", shapes, |x| x.slice(1, ..8)?.mean(1))?;
    check("sliding", shapes, |x| Tensor::cat([x, &x.narrow(1, 0, 1)?], 1)?.slice(1, -16..))
}

#[test]
fn layers_keep_their_dynamic_sizes() -> Result<()> {
    let images = sequential![
        nn::Conv2d::new_with(2, 4, 3, |o| o.stride(2).padding(1))?,
        nn::BatchNorm2d::new(4)?,
        nn::MaxPool2d::new_with(2, |o| o.ceil_mode(true)),
        nn::GroupNorm::new(2, 4)?,
        nn::Lambda::new(|x| x.interpolate(|o| o.scale_factor(2).mode(InterpolateMode::Bilinear))),
        nn::ConvTranspose2d::new_with(4, 3, 3, |o| o.stride(2))?,
        nn::AdaptiveAvgPool2d::new(1),
    ];
    images.eval();
    check("images", &[[1, 2, 32, 32], [3, 2, 13, 18], [2, 2, 70, 9]], |x| images.forward(x))?;

    let sequences = &[[2, 10, 8], [1, 1, 8], [3, 70, 8]];
    let lstm = nn::LSTM::new_with(8, 5, |o| o.batch_first(true).bidirectional(true).num_layers(2))?;
    check("lstm", sequences, |x| Ok(lstm.forward(x)?.output))?;
    for bias in [true, false] {
        let gru = nn::GRU::new_with(8, 5, |o| o.batch_first(true).bidirectional(true).num_layers(2).bias(bias))?;
        check(&format!("gru {bias}"), sequences, |x| Ok(gru.forward(x)?.output))?;
    }
    let rotary = nn::RotaryEmbedding::new(4)?;
    check("attention", sequences, |x| {
        let heads = rotary.forward(&x.rms_norm(8)?.unflatten(2, (2, 4))?.transpose(1, 2)?)?;
        let shared = heads.narrow(1, 0, 1)?;
        heads.scaled_dot_product_attention_with(&shared, &shared, |o| o.is_causal(true).enable_gqa(true))?.layer_norm(4)
    })
}

#[test]
fn a_quantized_weight_is_saved_as_floats() -> Result<()> {
    let weight = QTensor::quantize(Tensor::randn([3, 32])?, QFormat::Q8_0)?;
    let model = Model::load(exported(&|x| weight.matmul_t(x), &[2, 32], &[0])?)?;
    let x = Tensor::randn([5, 32])?;
    assert_close(&model.forward(&x)?, &x.linear(weight.dequantize()?)?);
    Ok(())
}

#[test]
fn names_sizes_metadata_and_external_data_are_written() -> Result<()> {
    let net = sequential![nn::Linear::new(40, 30)?, nn::BatchNorm1d::new(30)?];
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("net.onnx");
    let forward = |inputs: &[Tensor]| Ok([("y", net.forward(&inputs[0])?), ("echo", inputs[0].clone())]);
    let (state, draws) = (tapegrad_io::save_bytes(&net.state_dict()?)?, Generator::current().state());
    export_with(&path, [("x", Tensor::zeros([2, 40])?)], forward, |o| {
        o.dynamic("batch", [("x", 0)]).names_from(&net).metadata("about", "a test").external_data(true)
    })?;
    assert!(tapegrad_io::save_bytes(&net.state_dict()?)? == state && Generator::current().state() == draws);

    assert_eq!(std::fs::metadata(folder.path().join("net.onnx.data"))?.len(), 40 * 30 * 4);
    let model = Model::load(&path)?;
    assert_eq!(model.outputs()[0].shape, Some(vec![Size::Dynamic("batch".into()), Size::Fixed(30)]));
    assert_eq!(model.metadata()["about"], "a test");
    assert!(model.named_parameters().iter().any(|(name, _)| name == "0.weight"));
    let x = Tensor::randn([7, 40])?;
    assert_close(&model.forward(&x)?, &net.forward(&x)?);
    Ok(())
}

#[test]
#[ignore = "it needs 5 GB of memory and 2 GB of disk"]
fn weights_of_over_two_gibibytes_go_into_a_second_file() -> Result<()> {
    const ROWS: usize = 140_000;
    let table = Tensor::arange(ROWS)?.to(tapegrad_tensor::DType::F32)?.unsqueeze(1)?.add(Tensor::rand(4096)?)?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("table.onnx");
    let rows = Tensor::new([0, ROWS as i64 - 1])?;
    let look_up = |inputs: &[Tensor]| Ok([("y", table.index_select(0, &inputs[0])?)]);
    export_with(&path, [("rows", rows.clone())], look_up, |o| o)?;

    assert_eq!(std::fs::metadata(folder.path().join("table.onnx.data"))?.len(), table.nbytes() as u64);
    assert!(Model::load(&path)?.forward(&rows)?.equal(table.index_select(0, &rows)?)?);
    Ok(())
}

#[test]
fn what_cannot_be_exported_is_named_with_its_line() {
    let refused = |function: &dyn Fn(&Tensor) -> Result<Tensor>, cause| {
        assert_fails(exported(function, &[6, 4], &[0]), &[cause, "export.rs"]);
    };
    refused(&|x| x.t()?.matmul(x)?.cholesky(), "cholesky");
    refused(&|x| x.lgamma(), "lgamma");
    refused(&|x| x.dropout(0.5), "eval()");
    refused(&|x| if x.sum(..)?.item::<f32>()? > 0.0 { x.neg() } else { x.exp() }, "only the branch of one example");
    refused(&|x| x.nonzero(), "depends on values");
    refused(&|x| if x.size(0)? % 2 == 0 { x.neg() } else { x.exp() }, "change with a dynamic size");
    refused(&|x| if x.size(0)? > 500 { x.neg() } else { x.exp() }, "change with a dynamic size");
    refused(&|x| if x.size(0)? < 4 { x.neg() } else { x.exp() }, "change with a dynamic size");
    refused(&|x| x.mul(x.size(0)?.min(100)), "no formula");
    refused(&|x| x.slice(0, ..8)?.sum(0)?.div(x.size(0)?.min(8)), "no formula");
    refused(&|x| x.add(Tensor::new(vec![[1.0f32]; x.size(0)?])?), "made from Rust values");
    refused(&|x| x.reshape(24), "list them with `sizes`");
}

#[test]
fn wrong_options_are_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("never.onnx");
    let x = Tensor::ones(3)?;
    let with =
        |options: ExportOptions| export_with(&path, [("x", &x)], |inputs| Ok([("y", inputs[0].neg()?)]), |_| options);
    let plain = ExportOptions::default;
    assert_fails(with(plain().dynamic("n", [("z", 0)])), &["not an input"]);
    assert_fails(with(plain().dynamic("n", [("x", 1)])), &["no dimension 1"]);
    assert_fails(with(plain().dynamic("n", [("x", 0)]).sizes("n", [4, 8])), &["three to eight"]);
    assert_fails(export(&path, [("x", &x)], |inputs| Ok([("x", inputs[0].neg()?)])), &["used twice"]);
    assert!(!path.exists());
    with(plain().dynamic("n", [("x", 0)]).sizes("n", [4, 8, 20]))
}
