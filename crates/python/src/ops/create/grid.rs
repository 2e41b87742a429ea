//! Grids and combinations.

use crate::ops::prelude::*;

choices!(Indexing { "ij" => Ij, "xy" => Xy });

bindings! {
    [Top] {
        meshgrid(tensors: Rest<Tensor>, indexing: Option<Indexing>) => Tensor::meshgrid_with(tensors, given!(indexing));
        cartesian_prod(tensors: Rest<Tensor>) => Tensor::cartesian_prod(tensors);
        combinations(input: Tensor, r: Option<i64>, with_replacement: Option<bool>) =>
            input.combinations_with(given!(r, with_replacement));
        vander(x: Tensor, N: Option<i64>, increasing: Option<bool>) => x.vander_with(given!(n = N, increasing));
    }
    [Linalg] {
        vander(x: Tensor, N: Option<i64>) => x.vander_with(|o| o.n(N).increasing(true));
    }
}
