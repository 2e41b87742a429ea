//! Classifies pictures with a pretrained ResNet or ViT, and fine-tunes it on classes of your own.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Parser;
use serde::Deserialize;
use tapegrad::data::transforms::{random_crop, random_horizontal_flip};
use tapegrad::data::{ImageFolder, load_image};
use tapegrad::models::{ImageClassifier, model_file};
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind};
use tapegrad_examples::{Plot, Setup, progress, save_plots};

const BATCH_SIZE: usize = 16;

/// Classifies pictures with a pretrained ResNet or ViT, after fine-tuning it if --data is given.
#[derive(Parser)]
struct Arguments {
    /// Pictures to classify
    #[arg(required_unless_present = "data")]
    pictures: Vec<PathBuf>,
    /// A folder, such as the --out of a fine-tuning run, or a name on Hugging Face
    #[arg(long, visible_alias = "model", value_name = "MODEL", default_value = "timm/resnet18.a1_in1k")]
    pretrained: String,
    /// A folder with a subfolder of pictures for each class. Every fifth picture is held out
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over --data
    #[arg(long, default_value = "5")]
    epochs: NonZeroUsize,
    /// The side of the square that the model sees [default: the model's own]
    #[arg(long, value_parser = clap::value_parser!(u16).range(64..))]
    size: Option<u16>,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let Arguments { pretrained, data, setup, .. } = &arguments;
    let mut accuracy = None;
    let model = match data {
        Some(data) => {
            let out = setup.start("resnet")?;
            let folder = ImageFolder::new(data)?;
            let model = ImageClassifier::from_pretrained_with(pretrained, |o| {
                o.device(&setup.device).labels(folder.classes())
            })?;
            accuracy = Some(fine_tune(&model, folder, &arguments, &out)?);
            model.save_pretrained(&*out)?;
            println!("wrote the model and training.svg in {}", out.display());
            model
        }
        None => ImageClassifier::from_pretrained_with(pretrained, |o| o.device(&setup.device))?,
    };
    let mut names = model.labels().to_vec();
    if names.len() == 1000 && names[0] == "LABEL_0" {
        match imagenet_classes() {
            Ok(known) => names = known,
            Err(error) => eprintln!("the classes will have no names: {error}"),
        }
    }

    for path in &arguments.pictures {
        let image = prepare(&model, &load_image(path)?, arguments.size)?;
        let chances = no_grad(|| model.forward(&image.unsqueeze(0)?))?.squeeze(0)?.softmax(0)?;
        let best = chances.topk(chances.numel().min(3), 0)?;
        println!("{}", path.display());
        for (class, chance) in best.indices.to_vec::<i64>()?.into_iter().zip(best.values.to_vec::<f32>()?) {
            let name = names.get(class as usize).map_or("", String::as_str);
            println!("  {chance:.3}  {class:>3}  {}", name.replace(char::is_control, " "));
        }
    }
    if let Some(accuracy) = accuracy {
        println!("held-out accuracy {accuracy:.4}");
    }
    Ok(())
}

/// timm's files do not name ImageNet's classes, but this model's do.
fn imagenet_classes() -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Config {
        id2label: BTreeMap<usize, String>,
    }
    let config = fs::read(model_file("microsoft/resnet-50", "config.json")?)?;
    Ok(serde_json::from_slice::<Config>(&config).map_err(Error::other)?.id2label.into_values().collect())
}

/// A picture as the model expects it, but at another `size` if one is given.
fn prepare(model: &ImageClassifier, image: &Tensor, size: Option<u16>) -> Result<Tensor> {
    let image = model.preprocess(image)?;
    let Some(size) = size.map(usize::from) else { return Ok(image) };
    image.unsqueeze(0)?.interpolate(|o| o.size([size; 2]).mode(InterpolateMode::Bilinear).antialias(true))?.squeeze(0)
}

/// Cuts a random tenth off a picture's height and width, and mirrors it half of the time.
fn augment(image: &Tensor, generator: &Generator) -> Result<Tensor> {
    let [_, height, width] = image.dims()?;
    random_horizontal_flip(&random_crop(image, [height - height / 10, width - width / 10], generator)?, generator)
}

/// Trains the whole model, and returns its accuracy on the held-out pictures.
fn fine_tune(model: &ImageClassifier, folder: ImageFolder, arguments: &Arguments, out: &Path) -> Result<f64> {
    let size = arguments.size;
    let epochs = arguments.epochs.get();
    let device = &arguments.setup.device;
    let (held_out, training): (Vec<_>, Vec<_>) = (0..folder.len()).partition(|index| index % 5 == 4);
    if held_out.is_empty() {
        return Err(Error::new(ErrorKind::Argument, "", "--data needs at least 5 pictures"));
    }
    let batch_size = BATCH_SIZE.min(training.len());
    let training = folder.clone().subset(training);
    let shared = model.share();
    let training = training
        .transform(move |(image, label), random| Ok((prepare(&shared, &augment(&image, random)?, size)?, label)));
    let training = Loader::new_with(training, batch_size, |o| o.shuffle(true).drop_last(true))?;
    let shared = model.share();
    let held_out =
        folder.subset(held_out).transform(move |(image, label), _| Ok((prepare(&shared, &image, size)?, label)));
    let held_out = Loader::new(held_out, BATCH_SIZE)?;

    // The new head has everything to learn, and the body little.
    let body = model.named_parameters().into_iter().filter(|(path, _)| !path.starts_with("classifier."));
    let mut optimizer = optim::AdamW::new(model.classifier.parameters(), 1e-2)?;
    optimizer.add_group(body.map(|(_, param)| param), 3e-4, |o| o)?;
    let schedule = optim::Schedule::cosine(1e-2, epochs.saturating_mul(training.len()), 0.0)?;

    let mut losses = Vec::new();
    let mut accuracies = Vec::new();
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
