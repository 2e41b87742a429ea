use tapegrad_tensor::{DType, Result, Tensor};

use crate::assertions::assert_fails;

#[test]
fn vectors_lose_their_dimension() -> Result<()> {
    let (v, stack) = (Tensor::new([1, 2])?, Tensor::new([[[1, 2], [3, 4]]])?);
    assert_eq!((v.dot(&v)?.dim(), v.dot(&v)?.item::<i32>()?), (0, 5));
    assert_eq!((v.matmul(&stack)?.shape(), v.matmul(&stack)?.to_vec::<i32>()?), (&[1, 2][..], vec![7, 10]));
    assert_eq!(stack.matmul(&v)?.to_vec::<i32>()?, [5, 11]);
    assert_eq!(v.linear_with(stack.squeeze(0)?, |o| o.bias(&v))?.to_vec::<i32>()?, [6, 13]);
    Ok(())
}

#[test]
fn halves_accumulate_in_single_precision() -> Result<()> {
    let ones = Tensor::ones(4096)?.to(DType::BF16)?;
    assert_eq!(ones.dot(&ones)?.item::<f32>()?, 4096.0);
    Ok(())
}

#[test]
fn errors_name_the_shapes() -> Result<()> {
    let (a, b) = (Tensor::ones([2, 3])?, Tensor::ones([4, 5])?);
    assert_fails(a.matmul(&b), "matmul: cannot multiply [2, 3] by [4, 5]: 3 is not 4");
    assert_fails(a.matmul(2.0), "each needs a dimension");
    assert_fails(a.matmul(a.t()?.to(DType::F64)?), "f32 and f64 differ");
    assert_fails(Tensor::ones([1, 2, 2])?.bmm(Tensor::ones([3, 2, 2])?), "batch sizes");
    assert_fails(a.linear(&b), "takes 5 features, not 3");
    assert_fails(a.linear_with(&a, |o| o.bias(&b)), "the bias [4, 5]");
    assert_fails(a.triangular_solve(&a), "not square");
    Ok(())
}

#[test]
fn a_singular_triangle_has_no_finite_solution() -> Result<()> {
    let a = Tensor::new([[1.0f32, 1.0], [0.0, 0.0]])?;
    for b in [Tensor::ones([2, 1])?, Tensor::zeros([2, 1])?] {
        assert!(b.triangular_solve(&a)?.to_vec::<f32>()?.iter().all(|value| !value.is_finite()));
    }
    Ok(())
}
