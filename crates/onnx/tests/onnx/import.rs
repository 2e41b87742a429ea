//! What an imported model does as a module.

use tapegrad_autograd::Autograd;
use tapegrad_nn::{Forward, Module};
use tapegrad_onnx::{Model, export_with, proto};
use tapegrad_optim::{Optimizer, SGD};
use tapegrad_tensor::{DType, Keep, Result, Tensor, profile};

use crate::messages::{floats, graph, load, model, node, with_graphs};
use crate::{assert_close, assert_fails};

/// `y = x × w`, for `w = [2, 3]`.
fn scaling() -> proto::Model {
    model(proto::Graph { initializer: vec![floats("w", &[2.0, 3.0])], ..graph("x", [node("Mul", "x w", "y")], "y") })
}

#[test]
fn initializers_are_parameters_that_train() -> Result<()> {
    let net = load(&scaling())?;
    assert_eq!(net.named_parameters()[0].0, "w");
    let x = Tensor::new([1.0f32, 10.0])?;
    SGD::new(net.parameters(), 0.1)?.step(&net.forward(&x)?.sum(..)?.backward()?)?;
    assert_close(&net.forward(&x)?, &Tensor::new([1.9f32, 20.0])?);
    assert_eq!(net.to(DType::F64)?.forward(&x.to(DType::F64)?)?.dtype(), DType::F64);
    Ok(())
}

#[test]
fn an_imported_model_exports_again() -> Result<()> {
    let net = load(&scaling())?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("again.onnx");
    let forward = |inputs: &[Tensor]| Ok([("y", net.forward(&inputs[0])?)]);
    export_with(&path, [("x", Tensor::ones([1, 2])?)], forward, |o| o.dynamic("n", [("x", 0)]).names_from(&net))?;
    let again = Model::load(&path)?;
    assert_eq!(again.named_parameters()[0].0, "w");
    assert_close(&again.forward(&Tensor::ones([3, 2])?)?, &net.forward(&Tensor::ones([3, 2])?)?);
    Ok(())
}

#[test]
fn a_gelu_and_a_layer_norm_that_are_spelled_out_run_as_one_op_each() -> Result<()> {
    let mean = |x, y, axis| {
        let axes = proto::Attribute {
            name: "axes".into(),
            ints: vec![axis],
            r#type: proto::Attribute::INTS,
            ..Default::default()
        };
        proto::Node { attribute: vec![axes], ..node("ReduceMean", x, y) }
    };
    let spelled_out = |axis, root| {
        let nodes = [
            mean("x", "mean", axis),
            node("Sub", "x mean", "centred"),
            node("Pow", "centred two", "squares"),
            mean("squares", "variance", axis),
            node("Add", "variance half", "radicand"),
            node("Sqrt", "radicand", "deviation"),
            node("Div", "centred deviation", "normalised"),
            node("Mul", "normalised w", "scaled"),
            node("Add", "scaled w", "normed"),
            node("Div", "normed root", "quotient"),
            node("Erf", "quotient", "erf"),
            node("Add", "erf one", "gate"),
            node("Mul", "normed gate", "product"),
            node("Mul", "half product", "y"),
        ];
        let numbers = [("two", 2.0), ("half", 0.5), ("one", 1.0), ("root", root)];
        let mut initializer =
            numbers.map(|(name, value)| proto::Tensor { dims: vec![], ..floats(name, &[value]) }).to_vec();
        initializer.push(floats("w", &[2.0, 3.0, 4.0]));
        let mut model = model(proto::Graph { initializer, ..graph("x", nodes, "y") });
        model.opset_import[0].version = 11;
        load(&model)
    };

    let x = Tensor::randn([4, 3])?;
    let w = Tensor::new([2.0f32, 3.0, 4.0])?;
    // The second model only resembles those formulas.
    for (axis, root, is_replaced) in [(-1, std::f32::consts::SQRT_2, true), (0, 1.4, false)] {
        let centred = x.sub(x.mean(Keep(axis))?)?;
        let normed = centred.div(centred.square()?.mean(Keep(axis))?.add(0.5)?.sqrt()?)?.mul(&w)?.add(&w)?;
        let net = spelled_out(axis, root)?;
        let (y, ops) = profile(|| net.forward(&x));
        assert_close(&y?, &normed.div(root)?.erf()?.add(1)?.mul(normed)?.div(2)?);
        assert_eq!(["gelu", "layer_norm"].map(|name| ops.to_string().contains(name)), [is_replaced; 2]);
    }
    Ok(())
}

#[test]
fn gradients_pass_through_loops_and_branches() -> Result<()> {
    let body = graph("i go power", [node("Mul", "power x", "next"), node("Identity", "go", "again")], "again next");
    let repeated = with_graphs(node("Loop", "count - x", "product"), [("body", body)]);
    let branches = [
        ("then_branch", graph("", [node("Neg", "product", "negative")], "negative")),
        ("else_branch", graph("", [node("Identity", "product", "same")], "same")),
    ];
    let net =
        load(&model(graph("x count negates", [repeated, with_graphs(node("If", "negates", "y"), branches)], "y")))?;
    for (negates, sign) in [(true, -1.0f32), (false, 1.0)] {
        let x = Tensor::new(2.0f32)?.requires_grad()?;
        let y =
            net.run([("x", x.clone()), ("count", Tensor::new(2i64)?), ("negates", Tensor::new(negates)?)])?.remove(0);
        assert_eq!(y.item::<f32>()?, sign * 8.0);
        assert_eq!(y.backward()?.get(&x).unwrap().item::<f32>()?, sign * 12.0);
    }
    Ok(())
}

#[test]
fn functions_are_inlined() -> Result<()> {
    let square = proto::Function {
        name: "Square".into(),
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: vec![node("Mul", "a a", "b")],
        ..Default::default()
    };
    let twice = graph("x", [node("Square", "x", "t"), node("Square", "t", "y")], "y");
    let net = load(&proto::Model { functions: vec![square], ..model(twice) })?;
    assert_eq!(net.forward(&Tensor::new(3.0f32)?)?.item::<f32>()?, 81.0);
    Ok(())
}

#[test]
fn wrong_inputs_are_named() -> Result<()> {
    let net = load(&scaling())?;
    let x = Tensor::ones(2)?;
    assert_fails(net.run([("z", &x)]), &["\"x\" is missing"]);
    assert_fails(net.run([("x", &x), ("z", &x)]), &["\"z\" is unknown"]);
    assert_fails(net.forward(&Tensor::ones(3)?), &["Mul", "import.rs"]);
    Ok(())
}

#[test]
fn statistics_that_are_read_through_an_identity_are_buffers() -> Result<()> {
    let nodes = [node("Identity", "stored", "variance"), node("BatchNormalization", "x scale bias mean variance", "y")];
    let initializer = ["scale", "bias", "mean", "stored"].map(|name| floats(name, &[1.0, 2.0])).into();
    let net = load(&model(proto::Graph { initializer, ..graph("x", nodes, "y") }))?;
    assert_eq!(Vec::from_iter(net.named_parameters().into_iter().map(|(name, _)| name)), ["bias", "scale"]);
    Ok(())
}

#[test]
fn a_rounded_scale_picks_the_nearest_pixels_of_the_exact_one() -> Result<()> {
    let text = |name: &str, value: &str| proto::Attribute {
        name: name.into(),
        s: Some(value.to_owned().into()),
        r#type: proto::Attribute::STRING,
        ..Default::default()
    };
    let attribute = vec![text("coordinate_transformation_mode", "asymmetric"), text("nearest_mode", "floor")];
    let resize = proto::Node { attribute, ..node("Resize", "x - scales", "y") };
    let net =
        load(&model(proto::Graph { initializer: vec![floats("scales", &[1.0 / 3.0])], ..graph("x", [resize], "y") }))?;
    assert_eq!(net.forward(&Tensor::arange(12)?.to(DType::F32)?)?.to_vec::<f32>()?, [0.0, 3.0, 6.0, 9.0]);
    Ok(())
}

#[test]
fn an_old_resize_rounds_up_where_it_shrinks() -> Result<()> {
    for (scale, expected) in [(0.6, &[0.0, 2.0][..]), (1.5, &[0.0, 0.0, 1.0, 2.0, 2.0, 3.0])] {
        let initializer = vec![floats("scales", &[scale])];
        let mut file = model(proto::Graph { initializer, ..graph("x", [node("Resize", "x scales", "y")], "y") });
        file.opset_import[0].version = 10;
        assert_eq!(load(&file)?.forward(&Tensor::arange(4)?.to(DType::F32)?)?.to_vec::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn a_backward_slice_to_the_largest_integer_reaches_the_start() -> Result<()> {
    let integer = |(name, value): (&str, i64)| proto::Tensor {
        name: name.into(),
        dims: vec![1],
        data_type: 7,
        int64_data: vec![value],
        ..Default::default()
    };
    for end in [i64::MAX, i32::MAX.into(), i64::MIN] {
        let initializer = [("start", -2), ("end", end), ("step", -1)].map(integer).into();
        let slice = node("Slice", "x start end - step", "y");
        let net = load(&model(proto::Graph { initializer, ..graph("x", [slice], "y") }))?;
        assert_eq!(net.forward(&Tensor::arange(4)?.to(DType::F32)?)?.to_vec::<f32>()?, [2.0, 1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn a_loop_without_turns_gives_the_declared_dtype_and_sizes() -> Result<()> {
    let mut body =
        graph("turn goes_on", [node("Identity", "goes_on", "next"), node("Identity", "turn", "row")], "next row");
    let shape = Some(proto::Shape { dim: vec![proto::Dimension { dim_value: Some(2), dim_param: None }] });
    // 7 is ONNX's code for i64.
    body.output[1].r#type = Some(proto::Type { tensor_type: Some(proto::TensorType { elem_type: 7, shape }) });
    let net = load(&model(graph("turns", [with_graphs(node("Loop", "turns -", "rows"), [("body", body)])], "rows")))?;
    let rows = net.forward(&Tensor::new(0i64)?)?;
    assert_eq!((rows.dtype(), rows.shape()), (DType::I64, &[0, 2][..]));
    Ok(())
}
