//! Tensors as text.

use tapegrad_tensor::{Result, Tensor};

#[test]
fn tensors_print_as_in_pytorch() -> Result<()> {
    let cases = [
        (Tensor::new([[1.0f32, 2.0], [-3.0, f32::NAN]])?, "tensor([[ 1.,  2.],\n        [-3., nan]])"),
        (Tensor::new([0.5, 10.25])?, "tensor([ 0.5000, 10.2500], dtype=f64)"),
        (Tensor::new([1e-5f32, 1.0])?, "tensor([1.0000e-05, 1.0000e+00])"),
        (Tensor::new(7i64)?, "tensor(7)"),
        (Tensor::zeros([0, 3])?, "tensor([], size=[0, 3])"),
        (Tensor::new([[[1i64]], [[2]]])?, "tensor([[[1]],\n\n        [[2]]])"),
        (Tensor::new((0..2000).collect::<Vec<i64>>())?, "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"),
    ];
    for (tensor, text) in cases {
        assert_eq!(tensor.to_string(), text);
    }
    assert_eq!(format!("{:.1}", Tensor::new([0.26f32])?), "tensor([0.3])");
    assert_eq!(format!("{0:6.2} {0:.2?}", Tensor::new(0.256f32)?), "  0.26 tensor(0.26)");
    Ok(())
}
