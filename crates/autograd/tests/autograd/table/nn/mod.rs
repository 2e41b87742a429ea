//! The ops that layers and losses are made of.

mod attention;
mod conv;
mod dropout;
mod grid_sample;
mod loss;
mod lstm;
mod norm;
mod pool;
mod resample;
mod softmax;

families!(attention, conv, dropout, grid_sample, loss, lstm, norm, pool, resample, softmax);
