//! The manual, with one module for each page. These modules hold no code.
//!
//! The [`tutorial`] leads from tensors to a trained model. After it, read the [PyTorch phrase book](pytorch) and the
//! page on [`layers`], and look up the other pages as you need them. The [`glossary`] explains their terms.

/// Makes each page of `docs/` a module, which also makes its code a doctest. The names in brackets are the sections
/// that other pages link to.
///
/// A link between pages is a Markdown reference such as `[text][files#limits]`, which the foot of its page defines as
/// `files.md#limits` for readers of the repository. Markdown takes the first definition of a reference, so the ones
/// that this macro puts in front of each page make the same link lead to a module in rustdoc.
macro_rules! pages {
    ($($(#[$attribute:meta])* $module:ident $page:literal [$($section:literal),*];)*) => {
        #[cfg(not(doctest))]
        macro_rules! links {
            () => {
                concat!($(
                    "[", $page, "]: crate::manual::", stringify!($module), "\n",
                    $("[", $page, "#", $section, "]: crate::manual::", stringify!($module), "#", $section, "\n",)*
                )*)
            };
        }

        $(
            // Doctests go without the links, so that a failure names its line in the page.
            #[cfg_attr(not(doctest), doc = links!())]
            #[doc = include_str!(concat!("../docs/", $page, ".md"))]
            $(#[$attribute])*
            pub mod $module {}
        )*
    };
}

pages! {
    autograd "autograd" ["checking-gradients", "custom-ops", "function-transforms", "saving-memory", "the-tape"];
    compile "compile" [];
    cuda "cuda" ["decompositions", "what-has-run-where", "which-libraries-are-taken"];
    data "data" ["limits", "samplers", "streams", "the-classify-example"];
    distributed "distributed" ["checkpoints", "collectives"];
    distributions "distributions" [];
    examples "examples" ["where-results-go"];
    files "files" ["checkpoints", "reading-a-part-of-a-file"];
    glossary "glossary" [];
    layers "layers" ["copying-sharing-and-tying", "fine-tuning-and-lora", "layers-by-their-paths", "reparametrising-a-weight", "the-meta-device", "writing-a-module"];
    linalg "linalg" ["sparse-gradients"];
    mixed_precision "mixed-precision" [];
    models "models" ["generating"];
    onnx "onnx" [];
    onnx_operators "onnx-operators" [];
    #[allow(rustdoc::broken_intra_doc_links, reason = "its generated table has indexing in brackets")]
    ops "ops" [];
    optimizers "optimizers" ["parameter-groups", "schedules"];
    performance "performance" ["compile", "estimates-for-a-gpu", "freed-memory", "onnx", "other-platforms"];
    platforms "platforms" [];
    python "python" ["trees"];
    pytorch "pytorch" ["writing-to-a-view"];
    quantized "quantized" ["gguf-files"];
    random "random" [];
    tensorboard "tensorboard" [];
    trees "trees" [];
    tutorial "tutorial" [];
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
