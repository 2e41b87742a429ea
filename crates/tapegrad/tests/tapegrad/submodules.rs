//! Layers by their paths: finding, replacing, capturing, summarising, and naming them in errors.

use tapegrad::prelude::*;

#[derive(Module)]
struct Block {
    hidden: nn::Linear,
    norm: Option<nn::BatchNorm1d>,
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.hidden)?.apply(&self.norm)?.tanh()
    }
}

#[derive(Module)]
struct Net {
    blocks: Vec<Block>,
    head: nn::AnyLayer,
}

impl Net {
    fn new() -> Result<Self> {
        let block = Block { hidden: nn::Linear::new(4, 4)?, norm: Some(nn::BatchNorm1d::new(4)?) };
        Ok(Self { blocks: vec![block; 3], head: nn::AnyLayer::new(nn::Linear::new(4, 300)?) })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.blocks)?.apply(&self.head)
    }
}

/// A module may borrow, although it then cannot be searched by type.
#[derive(Module)]
struct Borrowing<'a> {
    #[module(skip)]
    _name: &'a str,
    layer: nn::Linear,
}

#[test]
fn submodules_are_found_and_replaced() -> Result<()> {
    let mut net = Net::new()?;
    assert_eq!(net.get_submodule::<Block>("blocks.1")?.hidden.weight.id(), net.blocks[1].hidden.weight.id());
    net.get_submodule::<nn::BatchNorm1d>("blocks.2.norm")?;
    net.set_submodule("blocks.2.norm", None::<nn::BatchNorm1d>)?;
    net.set_submodule("head", nn::AnyLayer::new(nn::Lora::new(net.get_submodule("head")?, 2)?))?;
    assert!(net.blocks[2].norm.is_none() && net.head.downcast_ref::<nn::Lora>().is_some());

    let mut paths = Vec::new();
    net.for_each_submodule(|path, _: &mut nn::Linear| {
        paths.push(path.to_owned());
        Ok(())
    })?;
    assert_eq!(paths, ["blocks.0.hidden", "blocks.1.hidden", "blocks.2.hidden", "head", "head.lora_A", "head.lora_B"]);
    assert_eq!(
        net.named_modules()[..3],
        [("".into(), "Net"), ("blocks.0".into(), "Block"), (paths[0].clone(), "Linear")]
    );

    let message = |path| net.get_submodule::<nn::Conv1d>(path).unwrap_err().message().to_owned();
    assert_eq!(
        message("blocks.0.hiden"),
        "there is no \"blocks.0.hiden\"; near it are: blocks.0.hidden, blocks.0.norm"
    );
    assert_eq!(message("blocks.0.hidden"), "\"blocks.0.hidden\" has the type Linear, and not Conv1d");
    assert_eq!(Borrowing { _name: &paths[0], layer: nn::Linear::new(1, 1)? }.parameters().len(), 2);
    Ok(())
}

#[test]
fn outputs_and_their_gradients_are_captured_even_in_a_frozen_model() -> Result<()> {
    let net = Net::new()?;
    net.freeze();
    let x = Tensor::randn([5, 4])?;
    let (y, captured) = net.capture(["blocks.0.hidden", "blocks", "head"], |net| net.forward(&x))?;
    assert!(captured["blocks.0.hidden"].equal(net.blocks[0].hidden.forward(&x)?)? && captured["head"].equal(&y)?);
    assert_eq!(captured.all("blocks.0.hidden").len(), 1);
    let [gradient] = y.sum(..)?.grad([&captured["blocks"]])?;
    assert!(gradient.allclose_with(net.state_dict()?["head.weight"].sum(0)?, |o| o.atol(1e-4))?);

    let (_, twice) = net.capture(["head"], |net| net.forward(&x)?.add(net.forward(&x)?))?;
    assert_eq!(twice.all("head").len(), 2);
    let unused = net.capture(["head"], |net| x.apply(&net.blocks)).unwrap_err();
    assert!(unused.message().contains("did not run"), "{unused}");
    assert!(net.capture(["tail"], |net| net.forward(&x)).unwrap_err().message().ends_with("blocks, head"));
    assert!(!net.forward(&x)?.is_tracked());
    Ok(())
}

#[test]
fn a_summary_gives_each_layers_size_and_folds_repeats() -> Result<()> {
    let net = Net::new()?;
    net.blocks[2].hidden.weight.set_frozen(true);
    let table = net.summary()?;
    let words: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "Net 1584 6.3 KiB",
        "blocks.0-1 Block × 2 28 152 B",
        "blocks.0-1.hidden Linear 20 80 B",
        "blocks.2 Block 28 152 B",
        "blocks.2.hidden.weight f32 [4, 4] frozen",
        "6.3 KiB, 1584 parameters, 1568 trainable",
    ];
    for line in expected {
        assert!(words.iter().any(|found| found == line), "{line} is not in\n{table}");
    }
    Ok(())
}

#[test]
fn an_error_gives_the_path_of_its_layer() -> Result<()> {
    let mut net = Net::new()?;
    net.blocks[1].hidden = nn::Linear::new(5, 4)?;
    assert_eq!(net.parameters().len(), 14);
    // Listing a part of the model does not shorten the paths.
    assert_eq!(net.blocks[1].parameters().len(), 4);
    for net in [&net, &net.clone()] {
        let error = net.forward(&Tensor::ones([2, 4])?).unwrap_err();
        assert!(error.to_string().contains(", at layer blocks.1.hidden, in Linear"), "{error}");
    }

    let nested = nn::sequential![nn::ReLU::new(), nn::sequential![nn::BatchNorm2d::new(3)?]];
    assert_eq!(nested.forward(&Tensor::ones(3)?).unwrap_err().layer(), Some("1.0"));
    let pair = (nn::LSTM::new(2, 2)?, nn::MultiheadAttention::new(2, 1)?).to(DType::F32)?;
    let x = Tensor::ones([1, 1, 3])?;
    assert_eq!(pair.0.forward(&x).unwrap_err().layer(), Some("0"));
    assert_eq!(pair.1.forward(&x, &x, &x).unwrap_err().layer(), Some("1"));
    Ok(())
}
