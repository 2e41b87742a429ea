//! Classifies pictures with a pretrained ResNet-18, and fine-tunes it on classes of your own.

mod model;

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Parser;
use serde::Deserialize;
use tapegrad::data::transforms::{center_crop, normalize, random_crop, random_horizontal_flip, resize_shorter};
use tapegrad::data::{ImageFolder, load_image};
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind};
use tapegrad_examples::{Plot, Setup, model_config, progress, save_plots};

use self::model::ResNet;

const BATCH_SIZE: usize = 16;

/// Classifies pictures with a pretrained ResNet-18, after fine-tuning it if --data is given.
#[derive(Parser)]
struct Arguments {
    /// Pictures to classify
    #[arg(required_unless_present = "data")]
    pictures: Vec<PathBuf>,
    /// A folder, such as the --out of a fine-tuning run, or a name on Hugging Face
    #[arg(long, value_name = "MODEL", default_value = "timm/resnet18.a1_in1k")]
    pretrained: String,
    /// A folder with a subfolder of pictures for each class. Every fifth picture is held out
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over --data
    #[arg(long, default_value = "5")]
    epochs: NonZeroUsize,
    /// The side of the square that the model sees
    #[arg(long, default_value_t = 224, value_parser = clap::value_parser!(u16).range(64..))]
    size: u16,
    #[command(flatten)]
    setup: Setup,
}

/// The part of a `config.json` that names the classes.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    id2label: BTreeMap<usize, String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut model = ResNet::pretrained(&arguments.pretrained)?.to(&arguments.setup.device)?;
    let mut config: Config = model_config(&arguments.pretrained)?;
    let mut accuracy = None;
    if let Some(data) = &arguments.data {
        let (out, folder) = (arguments.setup.start("resnet")?, ImageFolder::new(data)?);
        config.id2label = folder.classes().iter().cloned().enumerate().collect();
        model.fc = nn::Linear::new(ResNet::FEATURES, folder.classes().len())?.to(&arguments.setup.device)?;
        accuracy = Some(fine_tune(&model, folder, &arguments, &out)?);
        model.save(out.join("model.safetensors"))?;
        fs::write(out.join("config.json"), serde_json::json!({ "id2label": config.id2label }).to_string())?;
        println!("wrote model.safetensors, config.json and training.svg in {}", out.display());
    } else if config.id2label.is_empty() && model.fc.weight.tensor()?.size(0)? == 1000 {
        // timm's files do not name ImageNet's classes, but this model's do.
        match model_config("microsoft/resnet-50") {
            Ok(named) => config = named,
            Err(error) => eprintln!("the classes will have no names: {error}"),
        }
    }

    model.eval();
    for path in &arguments.pictures {
        let image = prepare(&load_image(path)?, arguments.size.into(), None)?.to(&arguments.setup.device)?;
        let chances = no_grad(|| model.forward(&image.unsqueeze(0)?))?.squeeze(0)?.softmax(0)?;
        let best = chances.topk(chances.numel().min(3), 0)?;
        println!("{}", path.display());
        for (class, chance) in best.indices.to_vec::<i64>()?.into_iter().zip(best.values.to_vec::<f32>()?) {
            let name = config.id2label.get(&(class as usize)).map_or("", String::as_str);
            println!("  {chance:.3}  {class:>3}  {}", name.replace(char::is_control, " "));
        }
    }
    if let Some(accuracy) = accuracy {
        println!("held-out accuracy {accuracy:.4}");
    }
    Ok(())
}

/// Scales, crops and normalises a picture as for ImageNet. With a generator, it is cropped and mirrored at random.
fn prepare(image: &Tensor, size: usize, generator: Option<&Generator>) -> Result<Tensor> {
    let image = resize_shorter(image, size * 20 / 19)?;
    let image = match generator {
        Some(generator) => random_horizontal_flip(&random_crop(&image, [size, size], generator)?, generator)?,
        None => center_crop(&image, [size, size])?,
    };
    normalize(&image, &[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225])
}

/// Trains the whole model, and returns its accuracy on the held-out pictures.
fn fine_tune(model: &ResNet, folder: ImageFolder, arguments: &Arguments, out: &Path) -> Result<f64> {
    let (size, epochs, device) = (usize::from(arguments.size), arguments.epochs.get(), &arguments.setup.device);
    let (held_out, training): (Vec<_>, Vec<_>) = (0..folder.len()).partition(|index| index % 5 == 4);
    if held_out.is_empty() {
        return Err(Error::new(ErrorKind::Argument, "", "--data needs at least 5 pictures"));
    }
    let batch_size = BATCH_SIZE.min(training.len());
    let training = folder.clone().subset(training);
    let training = training.transform(move |(image, label), random| Ok((prepare(&image, size, Some(random))?, label)));
    let training = Loader::new_with(training, batch_size, |o| o.shuffle(true).drop_last(true))?;
    let held_out =
        folder.subset(held_out).transform(move |(image, label), _| Ok((prepare(&image, size, None)?, label)));
    let held_out = Loader::new(held_out, BATCH_SIZE)?;

    // The new head has everything to learn, and the body little.
    let body = model.named_parameters().into_iter().filter(|(path, _)| !path.starts_with("fc."));
    let mut optimizer = optim::AdamW::new(model.fc.parameters(), 1e-2)?;
    optimizer.add_group(body.map(|(_, param)| param), 3e-4, |o| o)?;
    let schedule = optim::Schedule::cosine(1e-2, epochs.saturating_mul(training.len()), 0.0)?;

    let (mut losses, mut accuracies) = (Vec::new(), Vec::new());
    for epoch in 0..epochs {
        model.train();
        for batch in progress(format!("epoch {}", epoch + 1), training.len()).wrap_iter(training.epoch(epoch)) {
            let (images, labels) = batch?.to(device)?;
            let loss = model.forward(&images)?.cross_entropy(labels)?;
            optimizer.follow(&schedule, losses.len())?;
            optimizer.step(&loss.backward()?)?;
            losses.push((losses.len() as f64, loss.item()?));
        }
        model.eval();
        let mut right = 0.0;
        for batch in held_out.epoch(epoch) {
            let (images, labels) = batch?.to(device)?;
            right += no_grad(|| model.forward(&images))?.argmax(1)?.eq(labels)?.sum(..)?.item::<f64>()?;
        }
        accuracies.push(((epoch + 1) as f64, right / held_out.dataset().len() as f64));
        println!("epoch {}/{epochs}: held-out accuracy {:.4}", epoch + 1, accuracies[epoch].1);
    }
    let accuracy = accuracies[epochs - 1].1;
    let loss = Plot::new("Loss", "step").line("training", losses);
    save_plots(out.join("training.svg"), &[loss, Plot::new("Accuracy", "epoch").line("held out", accuracies)])?;
    Ok(accuracy)
}
