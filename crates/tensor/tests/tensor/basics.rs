//! Construction, promotion, views and writes.

use tapegrad_tensor::DType::*;
use tapegrad_tensor::{ErrorKind, Result, Tensor, f16, s};

#[test]
fn nested_data_gives_the_shape_and_must_be_regular() -> Result<()> {
    assert_eq!(Tensor::new([[1u8, 2, 3], [4, 5, 6]])?.shape(), [2, 3]);
    assert_eq!(Tensor::new(true)?.dim(), 0);
    assert_eq!(Tensor::new(Vec::<Vec<f32>>::new())?.shape(), [0, 0]);
    assert_eq!(Tensor::new(vec![vec![1], vec![2, 3]]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::new([0.5])?.to_vec::<i64>().unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn dtypes_promote_as_in_pytorch() -> Result<()> {
    let vector = |dtype| Tensor::ones_with([2], |o| o.dtype(dtype));
    let pairs = [(U8, I8, I16), (I64, F16, F16), (F16, BF16, F32), (Bool, U8, U8), (F64, Complex64, Complex128)];
    for (a, b, expected) in pairs {
        assert_eq!(vector(a)?.mul(vector(b)?)?.dtype(), expected);
        assert_eq!(vector(b)?.mul(vector(a)?)?.dtype(), expected);
    }
    let double = Tensor::new(1.0)?;
    assert_eq!(vector(F16)?.add(&double)?.dtype(), F16);
    assert_eq!(vector(I32)?.add(&double)?.dtype(), F64);
    assert_eq!(vector(I32)?.add(0.5)?.dtype(), F32);
    assert_eq!(vector(U8)?.add(1)?.dtype(), U8);
    assert_eq!(vector(Bool)?.add(1)?.dtype(), I64);
    assert_eq!(vector(I64)?.div(2)?.dtype(), F32);
    Ok(())
}

#[test]
fn a_number_is_not_rounded_to_half_before_arithmetic() -> Result<()> {
    let x = Tensor::new([f16::from_f32(0.001)])?;
    assert_eq!(x.mul(1e6)?.item::<f32>()?, 1000.5);
    assert!(x.eq(0.001)?.item::<bool>()?);
    Ok(())
}

#[test]
fn an_error_names_the_op_the_shapes_and_the_line() -> Result<()> {
    let (error, line) = (Tensor::zeros([2, 3])?.add(Tensor::zeros([4])?).unwrap_err(), line!());
    assert_eq!(error.to_string(), format!("add: the shapes [2, 3] and [4] do not broadcast ({}:{line})", file!()));
    Ok(())
}

#[test]
fn impossible_sizes_are_errors() -> Result<()> {
    assert_eq!(Tensor::zeros([1i64 << 40, 1 << 40]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::zeros([1i64 << 58]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(Tensor::zeros([-2]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::zeros([1; 65]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::zeros([1])?.expand([1i64 << 58])?.exp().unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn in_place_forms_reuse_only_a_buffer_that_they_own() -> Result<()> {
    let mut x = Tensor::ones([2, 3])?;
    let address = x.data_ptr();
    x.add_(1)?;
    x.set(s![0], 5)?;
    assert_eq!(x.data_ptr(), address);

    let (row, alias) = (x.at(s![1])?, x.clone());
    x *= 10;
    assert_eq!(x.to_vec::<f32>()?, [50.0, 50.0, 50.0, 20.0, 20.0, 20.0]);
    assert_eq!(alias.sum(..)?.item::<f32>()?, 21.0);
    assert_eq!(row.to_vec::<f32>()?, [2.0; 3]);
    Ok(())
}

#[test]
fn a_refused_write_changes_nothing() -> Result<()> {
    let mut x = Tensor::new([1, 2])?;
    assert_eq!(x.add_(0.5).unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(x.add_(Tensor::new([[1], [2]])?).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.set(s![2], 0).unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(x.assign(Tensor::new([1, 2, 3])?).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.to_vec::<i32>()?, [1, 2]);
    x.assign(Tensor::new([3i64, 4])?)?;
    assert_eq!((x.dtype(), x.to_vec::<i32>()?), (I32, vec![3, 4]));
    Ok(())
}

#[test]
fn large_strided_and_broadcast_operands_line_up() -> Result<()> {
    let (rows, columns) = (301, 173);
    let counting = Tensor::from_slice(&(0..rows * columns).collect::<Vec<i32>>(), [rows, columns])?;
    let sum = counting.t()?.add(counting.select(1, 0)?)?.sub(counting.reshape([columns, rows])?.to(I64)?)?;
    let expected = (0..columns).flat_map(|c| (0..rows).map(move |r| 2 * r * columns + c - (c * rows + r)));
    assert_eq!(sum.to_vec::<i32>()?, expected.collect::<Vec<_>>());
    Ok(())
}
