//! Rewrites a GGUF file with its tensors in another format: `requantize INPUT OUTPUT FORMAT`.

use tapegrad_io::Gguf;
use tapegrad_tensor::{QFormat, QTensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, output, format] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: requantize INPUT OUTPUT FORMAT".into());
    };
    let mut file = Gguf::load(input)?;
    let format = format.parse::<QFormat>()?;
    for tensor in file.tensors.values_mut() {
        if tensor.shape().last().is_some_and(|last| last.is_multiple_of(format.block_len())) {
            *tensor = QTensor::quantize(tensor.dequantize()?, format)?;
        }
    }
    Ok(file.save(output)?)
}
