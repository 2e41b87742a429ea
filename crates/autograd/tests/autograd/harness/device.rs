//! A row on a CUDA device must give the CPU's values and gradients, and keep them on the device.

use tapegrad_tensor::{DType, Device, Result, ensure};

use super::{Row, compare, evaluate, scramble};

pub(super) fn check_sample(row: &Row, sample: &[Vec<usize>]) -> Result<()> {
    let dtypes = [
        (DType::F64, 1e-9, true),
        (DType::F32, 1e-4, true),
        (DType::F16, 2e-2, row.halves),
        (DType::BF16, 1e-1, row.halves),
        (DType::Complex128, 1e-9, row.complex),
        (DType::Complex64, 1e-4, row.complex),
    ];
    for (dtype, tolerance, _) in dtypes.into_iter().filter(|&(.., applies)| applies) {
        let inputs = row.inputs(sample, dtype)?;
        let expected = evaluate(row, &inputs)?;
        for device in tapegrad_cuda::testing::contexts()?.into_iter().map(Device::from) {
            let run = |strided: bool| {
                let moved = inputs.iter().map(|x| if strided { scramble(&x.to(&device)?) } else { x.to(&device) });
                let actual = evaluate(row, &moved.collect::<Result<Vec<_>>>()?)?;
                for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                    let (place, kind) = (actual.device(), actual.dtype());
                    ensure!(
                        place == device && kind == expected.dtype(),
                        Device,
                        "table",
                        "result {index} is {kind} on {place}"
                    );
                }
                compare::all(&actual, &expected, tolerance)
            };
            run(false).and_then(|()| run(true)).map_err(|error| error.within(format!("{dtype} on {device}")))?;
        }
    }
    Ok(())
}
