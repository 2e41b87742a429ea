use std::collections::BTreeSet;

use tapegrad_tensor::{DType, Generator, Result, Tensor};
use tapegrad_train::data::transforms::*;

#[test]
fn transforms_give_the_pixels_that_they_name() -> Result<()> {
    let (image, generator) = (Tensor::arange(12)?.reshape([1, 3, 4])?, Generator::new(0));
    assert_eq!(center_crop(&image, [1, 2])?.to_vec::<i64>()?, [5, 6]);
    assert!(center_crop(&image, [4, 4]).is_err());
    let corners = |transform: &dyn Fn() -> Result<Tensor>| -> Result<BTreeSet<i64>> {
        (0..60).map(|_| Ok(transform()?.to_vec()?[0])).collect()
    };
    assert_eq!(corners(&|| random_crop(&image, [2, 2], &generator))?, [0, 1, 2, 4, 5, 6].into());
    assert_eq!(corners(&|| random_horizontal_flip(&image, &generator))?, [0, 3].into());

    assert_eq!(resize_shorter(&image.to(DType::F32)?, 6)?.shape(), [1, 6, 8]);
    assert_eq!(resize(&Tensor::new([[[1.0f32, 3.0]]])?, [1, 1])?.item::<f32>()?, 2.0);
    assert_eq!(normalize(&Tensor::ones([2, 1, 1])?, &[0.0, 2.0], &[0.5])?.to_vec::<f32>()?, [2.0, -2.0]);
    Ok(())
}
