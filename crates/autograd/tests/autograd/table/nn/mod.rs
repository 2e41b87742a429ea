//! The ops that layers and losses are made of.

mod attention;
mod conv;
mod dropout;
mod grid_sample;
mod loss;
mod norm;
mod pool;
mod resample;
mod rnn;
mod softmax;

families!(attention, conv, dropout, grid_sample, loss, norm, pool, resample, rnn, softmax);
