//! Times the product of one row and a 4096 by 4096 matrix in each format, beside the plain f32 one.

use std::time::Instant;

use tapegrad::prelude::*;
use tapegrad::{QFormat, QTensor};

/// The median milliseconds.
fn time(product: impl Fn() -> Result<Tensor>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..201 {
        let start = Instant::now();
        drop(product()?);
        times.push(start.elapsed());
    }
    times.sort();
    Ok(1e3 * times[100].as_secs_f64())
}

fn main() -> Result<()> {
    let x = Tensor::randn([1, 4096])?;
    let weight = Tensor::randn([4096, 4096])?;
    for format in [QFormat::Q4_0, QFormat::Q4K, QFormat::Q6K, QFormat::Q8_0] {
        let quantized = QTensor::quantize(&weight, format)?;
        let plain = time(|| x.linear(&weight))?;
        let own = time(|| quantized.matmul_t(&x))?;
        println!("{format}: {own:.3} ms, {:.1} times as fast as f32 at {plain:.3} ms", plain / own);
    }
    Ok(())
}
