use tapegrad_tensor::SampleMode::*;
use tapegrad_tensor::SamplePadding::*;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("grid_sample", |[x, grid]| x.grid_sample(grid))
            .on(([2, 2, 2, 2], [2, 1, 2, 2]))
            .on(([1, 1, 2, 2, 2], [1, 1, 2, 1, 3]))
            .within(-1.2, 1.2),
        op("grid_sample nearest", |[x, grid]| x.grid_sample_with(grid, |o| o.mode(Nearest).padding_mode(Border)))
            .torch("lambda x, grid: grid_sample(x, grid, 'nearest', 'border')")
            .on(([1, 1, 2, 3], [1, 2, 1, 2])),
        op("grid_sample bicubic", |[x, grid]| x.grid_sample_with(grid, |o| o.mode(Bicubic).padding_mode(Reflection)))
            .torch("lambda x, grid: grid_sample(x, grid, 'bicubic', 'reflection')")
            .on(([1, 1, 2, 3], [1, 1, 1, 2])),
        op("affine_grid", |[theta]| theta.affine_grid([1, 1, 2, 3]))
            .torch("lambda theta: affine_grid(theta, [1, 1, 2, 3])")
            .on([1, 2, 3]),
    ]
}
