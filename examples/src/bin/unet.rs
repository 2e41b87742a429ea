//! Removes noise from pictures with a U-Net.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use tapegrad::SummaryWriter;
use tapegrad::data::transforms::random_crop;
use tapegrad::data::{load_image, save_image};
use tapegrad::prelude::*;
use tapegrad_examples::{Plot, Setup, progress, save_plots};

const SIDE: usize = 32;
const BATCH_SIZE: usize = 8;
/// The standard deviation of the noise, where white is 1.
const NOISE: f64 = 0.2;

/// Trains a U-Net to remove noise from pictures.
#[derive(Parser)]
struct Arguments {
    /// Pictures to take 32×32 patches from [default: generated discs]
    pictures: Vec<PathBuf>,
    /// Training steps
    #[arg(long, default_value = "400")]
    steps: NonZeroUsize,
    #[command(flatten)]
    setup: Setup,
}

/// One level of the U, which holds the coarser levels.
#[derive(Module)]
struct UNet {
    down: nn::Sequential,
    coarser: Option<(Box<UNet>, nn::Sequential)>,
}

impl UNet {
    /// Maps `inputs` channels to `widths[0]`, at any size.
    fn new(inputs: usize, widths: &[usize]) -> Result<Self> {
        let block = |from, to| -> Result<_> {
            let conv = |from| nn::Conv2d::new_with(from, to, 3, |o| o.padding(1));
            Ok(nn::sequential![conv(from)?, nn::ReLU::new(), conv(to)?, nn::ReLU::new()])
        };
        let coarser = match *widths {
            [width, next, ..] => Some((Box::new(Self::new(width, &widths[1..])?), block(width + next, width)?)),
            _ => None,
        };
        Ok(Self { down: block(inputs, widths[0])?, coarser })
    }
}

impl Forward for UNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let fine = x.apply(&self.down)?;
        let Some((coarser, up)) = &self.coarser else { return Ok(fine) };
        let coarse = fine.avg_pool2d(2)?.apply(coarser)?.upsample_bilinear2d(&fine.shape()[2..], false)?;
        Tensor::cat([fine, coarse], 1)?.apply(up)
    }
}

fn main() -> Result<()> {
    let Arguments { pictures, steps, setup } = Arguments::parse();
    let out = setup.start("unet")?;
    let steps = steps.get();
    let pictures = pictures.iter().map(load_image).collect::<Result<Vec<_>>>()?;
    let draw = |count| -> Result<_> {
        let clean = if pictures.is_empty() { discs(count) } else { patches(&pictures, count) }?.to(&setup.device)?;
        Ok((clean.add(clean.randn_like()?.mul(NOISE)?)?, clean))
    };

    let net = nn::sequential![UNet::new(3, &[16, 24, 32])?, nn::Conv2d::new(16, 3, 1)?].to(&setup.device)?;
    let denoise = |noisy: &Tensor| noisy.sub(0.5)?.apply(&net)?.add(0.5);
    let mut optimizer = optim::Adam::new(net.parameters(), 5e-3)?;
    let schedule = optim::Schedule::one_cycle(5e-3, steps)?;
    let log = SummaryWriter::new(&*out)?;
    let mut curve = Vec::new();
    for step in progress("training", steps).wrap_iter(0..steps) {
        let (noisy, clean) = draw(BATCH_SIZE)?;
        let loss = denoise(&noisy)?.mse_loss(clean)?;
        optimizer.follow(&schedule, step)?;
        optimizer.step(&loss.backward()?)?;
        let psnr = decibels(&loss)?;
        log.add_scalar("psnr/training", psnr, step)?;
        curve.push((step as f64, psnr));
    }

    let (noisy, clean) = draw(32)?;
    let denoised = no_grad(|| denoise(&noisy))?;
    let rows = [noisy.slice(0, ..8)?, denoised.slice(0, ..8)?, clean.slice(0, ..8)?];
    let sheet = Tensor::cat(rows, 0)?;
    save_image(out.join("denoised.png"), &sheet)?;
    log.add_image("denoised", &sheet, steps)?;
    log.add_text("model", &net.summary()?, steps)?;
    for (path, param) in net.named_parameters() {
        log.add_histogram(&format!("weights/{path}"), param, steps)?;
    }
    save_plots(out.join("psnr.svg"), &[Plot::new("PSNR in dB", "step").line("training", curve)])?;
    println!("wrote denoised.png (noisy, denoised and clean rows) and psnr.svg in {}", out.display());
    println!("noisy PSNR in dB {:.2}", decibels(&noisy.mse_loss(&clean)?)?);
    println!("denoised PSNR in dB {:.2}", decibels(&denoised.mse_loss(&clean)?)?);
    Ok(())
}

/// The peak signal-to-noise ratio for a mean squared error.
fn decibels(error: &Tensor) -> Result<f64> {
    Ok(-10.0 * error.item::<f64>()?.log10())
}

/// Coloured discs on coloured grounds.
fn discs(count: usize) -> Result<Tensor> {
    let across = Tensor::linspace(0.0, 1.0, SIDE)?;
    let down = across.unsqueeze(1)?;
    let colours = || Tensor::rand([count, 3, 1, 1]);
    let mut images = colours()?;
    for _ in 0..4 {
        let [x, y, size] = Tensor::rand([3, count, 1, 1, 1])?.unbind_array(0)?;
        let distance = across.sub(x)?.hypot(down.sub(y)?)?;
        let cover = size.mul(0.25)?.add(0.1)?.sub(distance)?.mul(SIDE)?.clamp(0.0, 1.0)?;
        images = images.lerp(colours()?, cover)?;
    }
    Ok(images)
}

fn patches(pictures: &[Tensor], count: usize) -> Result<Tensor> {
    let crop = |pick: i64| random_crop(&pictures[pick as usize], [SIDE, SIDE], &Generator::current());
    let picks = Tensor::randint(0, pictures.len(), count)?.to_vec()?;
    Tensor::stack(picks.into_iter().map(crop).collect::<Result<Vec<_>>>()?, 0)
}
