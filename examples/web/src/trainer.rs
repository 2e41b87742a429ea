//! The network of `classify`, trained a step at a time.

use tapegrad::prelude::*;

use crate::model::Net;

pub(crate) const SIDE: usize = 8;
pub(crate) const CLASSES: usize = 10;
const BATCH_SIZE: usize = 64;
/// Enough for an accuracy of 0.98, and few enough to watch.
pub(crate) const STEPS: usize = 300;
const PEAK_LR: f64 = 5e-3;
/// The last so many digits are kept for testing.
const HELD_OUT: usize = 360;

pub(crate) struct Trainer {
    net: Net,
    optimizer: optim::AdamW,
    schedule: optim::Schedule,
    steps: usize,
    train: (Tensor, Tensor),
    test: (Tensor, Tensor),
}

impl Trainer {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        manual_seed(seed);
        let fields = include_str!("../../src/bin/classify/digits.csv").lines().flat_map(|line| line.split(','));
        let values: Vec<i64> = fields.map(|field| field.parse().expect("the built-in file holds integers")).collect();
        let table = Tensor::new(values)?.reshape((-1, SIDE * SIDE + 1))?;
        let table = table.index_select(0, Tensor::randperm(table.size(0)?)?)?;
        let split = |rows: Tensor| -> Result<_> {
            let images = rows.at(s![.., ..-1])?.to(DType::F32)?.reshape((-1, 1, SIDE, SIDE))?;
            Ok((images, rows.at(s![.., -1])?))
        };
        let boundary = table.size(0)? - HELD_OUT;
        let train = split(table.slice(0, ..boundary)?)?;
        let test = split(table.slice(0, boundary..)?)?;

        let net = Net::new([1, SIDE, SIDE], CLASSES)?;
        net.fit_scale(&train.0)?;
        let optimizer = optim::AdamW::new(net.parameters(), PEAK_LR)?;
        Ok(Self { net, optimizer, schedule: optim::Schedule::one_cycle(PEAK_LR, STEPS)?, steps: 0, train, test })
    }

    /// Trains on one batch, and returns its loss.
    pub(crate) fn step(&mut self) -> Result<f32> {
        let (images, labels) = &self.train;
        let chosen = Tensor::randint(0, labels.numel() as i64, [BATCH_SIZE])?;
        self.net.train();
        let logits = self.net.forward(&images.index_select(0, &chosen)?)?;
        let loss = logits.cross_entropy(labels.index_select(0, &chosen)?)?;
        self.optimizer.follow(&self.schedule, self.steps)?;
        self.optimizer.step(&loss.backward()?)?;
        self.steps += 1;
        loss.item()
    }

    /// The share of the held-out digits that the network gets right.
    pub(crate) fn accuracy(&self) -> Result<f32> {
        let (images, labels) = &self.test;
        self.infer(images)?.argmax(1)?.eq(labels)?.to(DType::F32)?.mean(..)?.item()
    }

    /// The probability of each digit, for rows of ink from 0 to 16.
    pub(crate) fn classify(&self, pixels: &[f32]) -> Result<Vec<f32>> {
        self.infer(&Tensor::new(pixels)?.reshape([1, 1, SIDE, SIDE])?)?.softmax(1)?.to_vec()
    }

    fn infer(&self, images: &Tensor) -> Result<Tensor> {
        self.net.eval();
        no_grad(|| self.net.forward(images))
    }
}
