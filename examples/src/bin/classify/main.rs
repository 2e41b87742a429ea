//! Trains a convolutional network to classify pictures, and predicts with it.

mod data;
mod model;

use std::io::{Write, sink, stdout};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tapegrad::distributed::{DataParallel, World};
use tapegrad::prelude::*;
use tapegrad::{Checkpoint, SummaryWriter, io, onnx};
use tapegrad_examples::{
    CHECKPOINT, Fingerprint, Interrupt, Plot, RunFolder, Scaling, device_of_rank, progress, save_plots,
};

use self::data::{Data, Split, Table, Task, unusable};
use self::model::Net;

const PROGRAM: &str = "classify";
const BATCH_SIZE: usize = 64;
const PEAK_LR: f64 = 5e-3;

/// Trains a convolutional network to classify pictures: by default, UCI's handwritten digits.
#[derive(Parser)]
struct Arguments {
    /// A folder of IDX files, a CSV file, or a folder with a subfolder of pictures for each class
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    table: Table,
    /// Passes over the data [default: 30, or 5 for over 10,000 samples, or as in the resumed run]
    #[arg(long)]
    epochs: Option<NonZeroU32>,
    /// Decides the first weights, the order of the samples and dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for the checkpoint and the plot [default: runs/classify, then runs/classify-2 and so on]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on from the checkpoint in --out, or of the last run, if there is one
    #[arg(long)]
    resume: bool,
    /// Do not train, but classify pictures, CSV rows or IDX files with the checkpoint in --out, or the last one
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["resume", "epochs"])]
    predict: Vec<PathBuf>,
    /// Write the trained network to this file as an ONNX model; with --resume, a finished run is only exported
    #[arg(long, value_name = "FILE", conflicts_with = "predict")]
    export: Option<PathBuf>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
    #[command(flatten)]
    scaling: Scaling,
}

/// Everything that changes as training goes on.
struct Run {
    world: World,
    net: Net,
    parallel: DataParallel,
    optimizer: Box<dyn Optimizer>,
    scaler: optim::GradScaler,
    loader: Loader<Split>,
    /// For each step, the loss and the accuracy on this rank's batch.
    steps: [Vec<f64>; 2],
    /// For each epoch, the same on the test split.
    tests: [Vec<f64>; 2],
    task: Task,
    fingerprint: Fingerprint,
    epochs: usize,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = if arguments.predict.is_empty() { train(&arguments) } else { predict(&arguments) };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", error.message());
        ExitCode::FAILURE
    })
}

fn train(arguments: &Arguments) -> Result<ExitCode> {
    let world = arguments.scaling.world()?;
    let device = &device_of_rank(&arguments.device, &world)?;
    let is_first = world.rank() == 0;
    let mut report: Box<dyn Write> = if is_first { Box::new(stdout()) } else { Box::new(sink()) };
    let data = Data::load(arguments.data.as_deref(), &arguments.table)?;
    let out = RunFolder::open(PROGRAM, arguments.out.as_deref(), arguments.resume, &world)?;
    let path = &out.join(CHECKPOINT);
    let mut run = Run::start(arguments, &data, &world, device, path)?;
    let epochs = run.epochs;
    let interrupt = Interrupt::listen()?;
    let schedule = optim::Schedule::one_cycle(PEAK_LR, epochs * run.loader.len())?;
    let samples = data.train.1.numel();
    let held_out = data.test.1.numel();
    let classes = data.task.classes.len();
    writeln!(
        report,
        "{samples} samples of {:?} in {classes} classes, and {held_out} to test, on {device}",
        data.task.shape
    )?;

    let log = is_first.then(|| SummaryWriter::new_with(&*out, |o| o.purge_step(run.steps[0].len()))).transpose()?;
    let bar = progress("training", epochs * run.loader.len()).with_position(run.steps[0].len() as u64);
    for epoch in run.loader.current_epoch()..epochs {
        run.net.train();
        for batch in run.loader.epoch_on(epoch, device) {
            let (images, labels) = batch?;
            run.optimizer.follow(&schedule, run.steps[0].len())?;
            let logits = compile(|| {
                let logits = autocast(arguments.scaling.dtype, || run.net.forward(&images))?.to(DType::F32)?;
                let loss = logits.cross_entropy_with(&labels, |o| o.label_smoothing(0.1))?;
                let gradients = run.parallel.backward(&run.scaler.scale(&loss)?, labels.numel())?;
                run.scaler.queue_step(&mut *run.optimizer, gradients, |_| Ok(()))?;
                Ok(logits.detach())
            })?;
            record(&mut run.steps, score(&logits, &labels)?);
            log.iter().try_for_each(|log| run.log_latest(log, "training", &run.steps))?;
            bar.inc(1);
            if interrupt.is_raised_in(&world)? {
                run.checkpoint().save(path)?;
                bar.finish_and_clear();
                if is_first {
                    eprintln!("stopped and saved {}; add --resume to go on", path.display());
                }
                return Ok(Interrupt::STATUS.into());
            }
        }
        let [loss, accuracy] = evaluate(&run.net, &data.test, device)?;
        record(&mut run.tests, [loss, accuracy]);
        log.iter().try_for_each(|log| run.log_latest(log, "test", &run.tests))?;
        run.checkpoint().save(path)?;
        bar.suspend(|| {
            writeln!(report, "epoch {}/{epochs}: held-out loss {loss:.4}, accuracy {accuracy:.4}", epoch + 1)
        })?;
    }
    bar.finish_and_clear();
    if !is_first {
        return Ok(ExitCode::SUCCESS);
    }

    let plot = out.join("training.svg");
    save_plots(&plot, &[run.plot("Loss", 0), run.plot("Accuracy", 1)])?;
    writeln!(stdout(), "wrote {} and {}", path.display(), plot.display())?;
    if let Some(file) = &arguments.export {
        export(&run.net, &run.task, file)?;
        writeln!(stdout(), "wrote {}", file.display())?;
    }
    writeln!(stdout(), "test accuracy {:.4}", evaluate(&run.net, &data.test, device)?[1])?;
    Ok(ExitCode::SUCCESS)
}

/// The model takes a batch of pictures as they are read, since the network standardises them itself.
fn export(net: &Net, task: &Task, file: &Path) -> Result<()> {
    net.eval();
    let example = Tensor::zeros([&[1], &task.shape[..]].concat())?;
    let classes = serde_json::to_string(&task.classes).map_err(tapegrad::Error::other)?;
    let forward = |inputs: &[Tensor]| Ok([("logits", net.forward(&inputs[0])?)]);
    onnx::export_with(file, [("pictures", example)], forward, |o| {
        o.dynamic("batch", [("pictures", 0)]).names_from(net).metadata("classes", classes)
    })
}

fn predict(arguments: &Arguments) -> Result<ExitCode> {
    let path = &RunFolder::find_checkpoint(PROGRAM, arguments.out.as_deref());
    if arguments.out.is_none() && path.exists() {
        eprintln!("predicting with {}", path.display());
    }
    let (task, _) = read_settings(path)?;
    let net = Net::new(task.shape, task.classes.len())?.to(&arguments.device)?;
    Checkpoint::new().module("model", &net).load(path)?;
    for file in &arguments.predict {
        let best = infer(&net, &task.read_inputs(file, &arguments.table)?, &arguments.device)?.softmax(1)?.max(1)?;
        let classes = best.indices.to_vec::<i64>()?;
        let chances = best.values.to_vec::<f32>()?;
        for (index, (&class, chance)) in classes.iter().zip(chances).enumerate() {
            let number = if classes.len() > 1 { format!(" #{}", index + 1) } else { String::new() };
            let name = task.classes[class as usize].replace(char::is_control, " ");
            writeln!(stdout(), "{}{number}: {name} ({chance:.2})", file.display())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Run {
    fn start(arguments: &Arguments, data: &Data, world: &World, device: &Device, path: &Path) -> Result<Self> {
        manual_seed(arguments.seed);
        let net = Net::new(data.task.shape, data.task.classes.len())?;
        net.fit_scale(&data.train.0)?;
        let net = net.to(device)?;
        let samples = data.train.1.numel();
        let optimizer = optim::AdamW::new_with(net.parameters(), PEAK_LR, |o| o.weight_decay(0.05))?;
        let share = (BATCH_SIZE.min(samples) / world.size()).max(1);
        let mut run = Self {
            world: world.clone(),
            parallel: DataParallel::new(world, &net)?,
            optimizer: arguments.scaling.optimizer(world, optimizer)?,
            scaler: arguments.scaling.scaler()?,
            net,
            // Batch norm learns badly from a last batch of a few samples, and each epoch leaves out other ones.
            loader: Loader::new_with(data.train.clone(), share, |o| o.shuffle(true).drop_last(true).world(world))?,
            steps: Default::default(),
            tests: Default::default(),
            task: data.task.clone(),
            fingerprint: Fingerprint::of([&data.train.0, &data.train.1, &data.test.0, &data.test.1])?,
            epochs: if samples > 10_000 { 5 } else { 30 },
        };
        if arguments.resume && path.exists() {
            let (task, epochs) = read_settings(path)?;
            if task != run.task {
                return Err(unusable(path, "it was trained on other data; give the same --data as then"));
            }
            run.fingerprint.check(path, "--data")?;
            run.checkpoint().load(path)?;
            run.epochs = epochs.get() as usize;
        } else if arguments.resume && world.rank() == 0 {
            eprintln!("there is no {} yet, so training starts anew", path.display());
        }
        run.epochs = arguments.epochs.map_or(run.epochs, |epochs| epochs.get() as usize);
        Ok(run)
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let ([loss, accuracy], [test_loss, test_accuracy]) = (&mut self.steps, &mut self.tests);
        self.fingerprint
            .add_to(Checkpoint::new())
            .world(&self.world)
            .module("model", &self.net)
            .optimizer("optimizer", &mut *self.optimizer)
            .state("scaler", &mut self.scaler)
            .loader("loader", &self.loader)
            .state("loss", loss)
            .state("accuracy", accuracy)
            .state("test_loss", test_loss)
            .state("test_accuracy", test_accuracy)
            .metadata("classify", serde_json::json!([self.task, self.epochs]).to_string())
    }

    /// Logs the last loss and accuracy of a `history` at the step that was made last.
    fn log_latest(&self, log: &SummaryWriter, split: &str, history: &[Vec<f64>; 2]) -> Result<()> {
        let step = self.steps[0].len().saturating_sub(1);
        for (measure, scores) in ["loss", "accuracy"].iter().zip(history) {
            log.add_scalar(&format!("{measure}/{split}"), scores[scores.len() - 1], step)?;
        }
        Ok(())
    }

    fn plot(&self, title: &str, measure: usize) -> Plot {
        let means =
            self.steps[measure].chunks(self.loader.len()).map(|epoch| epoch.iter().sum::<f64>() / epoch.len() as f64);
        let epochs = || (1..).map(f64::from);
        Plot::new(title, "epoch")
            .line("training", epochs().zip(means))
            .line("test", epochs().zip(self.tests[measure].clone()))
    }
}

/// The task and the number of epochs that a checkpoint was saved with.
fn read_settings(path: &Path) -> Result<(Task, NonZeroU32)> {
    let settings = io::load_metadata(path)?.remove("classify").unwrap_or_default();
    serde_json::from_str(&settings).map_err(|_| unusable(path, "it is damaged, or not a checkpoint of this program"))
}

/// The logits of any number of samples, on the CPU.
fn infer(net: &Net, samples: &Tensor, device: &Device) -> Result<Tensor> {
    net.eval();
    let forward = |batch: Tensor| no_grad(|| net.forward(&batch.to(device)?))?.to(Device::cpu());
    Tensor::cat(samples.split(2 * BATCH_SIZE, 0)?.into_iter().map(forward).collect::<Result<Vec<_>>>()?, 0)
}

fn evaluate(net: &Net, (samples, labels): &Split, device: &Device) -> Result<[f64; 2]> {
    score(&infer(net, samples, device)?, labels)
}

/// The mean loss and the share of right answers.
fn score(logits: &Tensor, labels: &Tensor) -> Result<[f64; 2]> {
    let right = logits.argmax(1)?.eq(labels)?.sum(..)?.item::<f64>()?;
    Ok([logits.cross_entropy(labels)?.item()?, right / labels.numel() as f64])
}

fn record(history: &mut [Vec<f64>; 2], scores: [f64; 2]) {
    history.iter_mut().zip(scores).for_each(|(history, score)| history.push(score));
}
