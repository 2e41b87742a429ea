//! Models that classify pictures.

mod preprocessing;
mod resnet;
mod timm;
mod vit;

use std::sync::Arc;

use crate::loading::{Blueprint, Origin, PREPROCESSING, Task, placement};
use crate::prelude::*;
use preprocessing::Preprocessing;
use resnet::ResNet;
use vit::Vit;

/// A ResNet or a ViT that classifies pictures. It loads timm's plain ResNets too.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_nn::*, tapegrad_tensor::*};
/// # let picture = Tensor::rand([3, 480, 640])?;
/// let model = ImageClassifier::from_pretrained("microsoft/resnet-50")?;
/// let logits = model.forward(&model.preprocess(&picture)?.unsqueeze(0)?)?;
/// println!("{}", model.labels()[logits.argmax(1)?.item::<i64>()? as usize]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForImageClassification"))]
#[derive(Module)]
pub struct ImageClassifier {
    #[module(flatten)]
    body: Body,
    /// The layer that gives the logits.
    pub classifier: Projection,
    /// A model that lacks it can still be given pictures that the user has prepared.
    #[module(skip)]
    preprocessing: Result<Preprocessing>,
    #[module(skip)]
    origin: Arc<Origin>,
}

#[derive(Module)]
enum Body {
    ResNet { resnet: ResNet },
    Vit { vit: Vit },
}

impl Task for ImageClassifier {
    fn build(mut blueprint: Blueprint<'_>) -> Result<Self> {
        if !blueprint.config.values.contains_key("model_type") && blueprint.weights.has("conv1.weight") {
            timm::translate(&mut blueprint)?;
        }
        let config = &*blueprint.config;
        let ((body, width), origin) = match config.model_type(&["resnet", "vit"])? {
            "resnet" => {
                let (resnet, width) = ResNet::new(config)?;
                ((Body::ResNet { resnet }, width), blueprint.origin(&resnet::NAMES, "ResNetForImageClassification")?)
            }
            _ => {
                let (vit, width) = Vit::new(config)?;
                ((Body::Vit { vit }, width), blueprint.origin(&vit::NAMES, "ViTForImageClassification")?)
            }
        };
        let settings = match config.get(PREPROCESSING)? {
            Some(own) => crate::loading::Config::new("config.json", own),
            None => blueprint.source.required_config("preprocessor_config.json"),
        };
        let preprocessing = settings.and_then(|settings| Preprocessing::of(&settings));
        Ok(Self { body, classifier: crate::blocks::linear(width, origin.labels.len(), true)?, preprocessing, origin })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl ImageClassifier {
    /// Resizes, crops and normalises a picture `[3, H, W]`, or a batch of them, as the model expects. Its values are from 0
    /// to 1, as `load_image` gives them, or it is u8.
    pub fn preprocess(&self, picture: &Tensor) -> Result<Tensor> {
        self.preprocessing.as_ref().map_err(Clone::clone)?.apply(picture)
    }

    /// What the classifier is given for pictures `[N, 3, H, W]` that are [preprocessed](Self::preprocess): `[N, width]`.
    pub fn features(&self, pixels: &Tensor) -> Result<Tensor> {
        ensure!(
            pixels.dim() == 4,
            Shape,
            "ImageClassifier",
            "expected [N, 3, H, W], but the shape is {:?}",
            pixels.shape()
        );
        match &self.body {
            Body::ResNet { resnet } => resnet.forward(&pixels.to(placement(resnet.first_norm())?)?),
            Body::Vit { vit } => vit.forward(&pixels.to(placement(&vit.layernorm.weight)?)?),
        }
    }
}

/// From pictures `[N, 3, H, W]` that are [preprocessed](Self::preprocess) to the logits `[N, classes]`.
impl Forward for ImageClassifier {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        self.features(pixels)?.apply(&self.classifier)
    }
}
