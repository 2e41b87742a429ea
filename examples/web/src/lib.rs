//! The functions that the page calls. They pass only numbers and addresses, so the build needs nothing but `cargo`.
//!
//! A function that fails returns NaN, and leaves the error's text in the [`Exchange`].

#![allow(unsafe_code, reason = "an exported function needs a fixed name")]

#[path = "../../src/bin/classify/model.rs"]
mod model;
mod trainer;

use std::cell::RefCell;

use tapegrad::{Error, ErrorKind, Result};

use self::trainer::{CLASSES, SIDE, STEPS, Trainer};

const MESSAGE_BYTES: usize = 512;

/// The memory that the page reads and writes between calls.
#[repr(C)]
pub struct Exchange {
    pixels: [f32; SIDE * SIDE],
    probabilities: [f32; CLASSES],
    /// UTF-8, padded with zeros.
    message: [u8; MESSAGE_BYTES],
}

thread_local! {
    static TRAINER: RefCell<Option<Trainer>> = const { RefCell::new(None) };
    static EXCHANGE: RefCell<Exchange> = const {
        RefCell::new(Exchange { pixels: [0.0; SIDE * SIDE], probabilities: [0.0; CLASSES], message: [0; MESSAGE_BYTES] })
    };
}

/// The address of the [`Exchange`].
#[unsafe(no_mangle)]
pub extern "C" fn exchange() -> *mut Exchange {
    EXCHANGE.with(RefCell::as_ptr)
}

/// Makes a new network, and returns the number of steps to train it for.
#[unsafe(no_mangle)]
pub extern "C" fn start(seed: u32) -> f32 {
    report(Trainer::new(seed.into()).map(|trainer| {
        TRAINER.set(Some(trainer));
        STEPS as f32
    }))
}

/// Trains on one batch, and returns its loss.
#[unsafe(no_mangle)]
pub extern "C" fn step() -> f32 {
    with_trainer(Trainer::step)
}

/// The accuracy on held-out digits.
#[unsafe(no_mangle)]
pub extern "C" fn accuracy() -> f32 {
    with_trainer(|trainer| trainer.accuracy())
}

/// Fills the probabilities for the pixels, and returns the largest.
#[unsafe(no_mangle)]
pub extern "C" fn classify() -> f32 {
    with_trainer(|trainer| {
        let probabilities = EXCHANGE.with_borrow(|exchange| trainer.classify(&exchange.pixels))?;
        EXCHANGE.with_borrow_mut(|exchange| exchange.probabilities.copy_from_slice(&probabilities));
        Ok(probabilities.into_iter().fold(0.0, f32::max))
    })
}

fn with_trainer(work: impl FnOnce(&mut Trainer) -> Result<f32>) -> f32 {
    let unstarted = || Err(Error::new(ErrorKind::Argument, "", "call `start` first"));
    report(TRAINER.with_borrow_mut(|trainer| trainer.as_mut().map_or_else(unstarted, work)))
}

fn report(outcome: Result<f32>) -> f32 {
    outcome.unwrap_or_else(|error| {
        let text = error.to_string().into_bytes();
        EXCHANGE.with_borrow_mut(|exchange| exchange.message = std::array::from_fn(|at| *text.get(at).unwrap_or(&0)));
        f32::NAN
    })
}
