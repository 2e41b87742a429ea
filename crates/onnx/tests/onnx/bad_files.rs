//! Files that must be refused, each with its cause.

use std::fs;

use prost::Message;
use tapegrad_nn::Module;
use tapegrad_onnx::{Model, proto};
use tapegrad_tensor::Result;

use crate::assert_fails;
use crate::messages::{floats, graph, load, model, node, with_graphs};

fn with_weight(weight: proto::Tensor) -> proto::Model {
    model(proto::Graph { initializer: vec![weight], ..graph("", [node("Identity", "w", "y")], "y") })
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let nodes = [node("StringSplit", "x", "a"), node("Relu", "a", "b"), node("Frobnicate", "b", "y")];
    assert_fails(load(&model(graph("x", nodes, "y"))), &["Frobnicate, StringSplit"]);
}

#[test]
fn damaged_files_are_refused() {
    let whole = with_weight(floats("w", &[1.0, 2.0])).encode_to_vec();
    assert_fails(Model::load_bytes(whole[..whole.len() / 2].to_vec()), &["cut short"]);
    assert_fails(Model::load_bytes(b""), &["empty"]);
    assert_fails(Model::load_bytes(b"version https://git-lfs.github.com/spec/v1"), &["Git LFS"]);
    assert_fails(load(&model(graph("x", [node("Relu", "y", "y")], "y"))), &["\"y\" is used before"]);
    assert_fails(
        load(&with_weight(proto::Tensor { dims: vec![1 << 40], ..floats("w", &[1.0]) })),
        &["\"w\"", "it has 4"],
    );
    assert_fails(load(&with_weight(proto::Tensor { dims: vec![-1], ..floats("w", &[1.0]) })), &["impossible"]);
}

#[test]
fn absurd_nesting_is_refused() {
    let nested = (0..200).fold(graph("", [], "x"), |inner, _| {
        graph("", [with_graphs(node("If", "x", "x"), [("then_branch", inner)])], "x")
    });
    assert_fails(load(&model(nested)), &["nested over 32 deep"]);

    let function = |level: usize| {
        let inner = if level == 0 { "Relu".to_owned() } else { format!("F{}", level - 1) };
        let node = vec![node(&inner, "a", "t"), node(&inner, "t", "b")];
        proto::Function {
            name: format!("F{level}"),
            input: vec!["a".into()],
            output: vec!["b".into()],
            node,
            ..Default::default()
        }
    };
    let doubling =
        proto::Model { functions: (0..29).map(function).collect(), ..model(graph("x", [node("F28", "x", "y")], "y")) };
    assert_fails(load(&doubling), &["with its functions inlined"]);
}

#[test]
fn external_data_comes_only_from_the_folder_of_the_model() -> Result<()> {
    let root = tempfile::tempdir()?;
    let folder = root.path().join("model");
    fs::create_dir(&folder)?;
    let outside = root.path().join("secret");
    for file in [&outside, &folder.join("weights")] {
        fs::write(file, [1.5f32, 2.5].map(f32::to_le_bytes).concat())?;
    }
    let load_from = |location: &str, offset: &str| {
        let entries = [("location", location), ("offset", offset)]
            .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() });
        let weight = proto::Tensor {
            external_data: entries.into(),
            data_location: proto::Tensor::EXTERNAL,
            ..floats("w", &[0.0; 2])
        };
        fs::write(folder.join("model.onnx"), with_weight(weight).encode_to_vec())?;
        Model::load(folder.join("model.onnx"))
    };
    assert_eq!(load_from("weights", "0")?.parameters()[0].tensor()?.to_vec::<f32>()?, [1.5, 2.5]);
    assert_fails(load_from("weights", "4"), &["ends at byte 8"]);
    assert_fails(load_from("../secret", "0"), &["outside the model's folder"]);
    assert_fails(load_from(outside.to_str().unwrap(), "0"), &["outside the model's folder"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link"))?;
        assert_fails(load_from("link", "0"), &["a link that leads outside"]);
    }
    Ok(())
}
