//! Index tensors, masks, gathering and scattering.

use tapegrad_tensor::{Combine, DType, ErrorKind, Index, Result, Tensor, s};

fn ints(x: Tensor) -> Vec<i64> {
    x.to_vec().unwrap()
}

#[test]
fn an_index_reads_and_writes_the_elements_that_python_would() -> Result<()> {
    let x = Tensor::arange(24)?.reshape([2, 3, 4])?;
    let (mask, one) = (Tensor::new([[true, false, false], [false, false, true]])?, Tensor::new(1)?);
    let cases: [(&[Index], &[usize], &[i64]); 13] = [
        (&s![1, 2, ..;-1], &[4], &[23, 22, 21, 20]),
        (&s![0, 0, 3..0;-2], &[2], &[3, 1]),
        (&s![0, 0, 2..=0;-1], &[3], &[2, 1, 0]),
        (&s![0, 0, -9..;-1], &[0], &[]),
        (&s![1, [2, -3], 1..3], &[2, 2], &[21, 22, 13, 14]),
        (&s![.., [0, 2], [1, 3]], &[2, 2], &[1, 11, 13, 23]),
        (&s![[1, 0], 1..;-1, [3]], &[2, 2], &[19, 15, 7, 3]),
        (&s![.., [1], NewAxis, [0, 1, 2]], &[3, 2, 1], &[4, 16, 5, 17, 6, 18]),
        (&s![1, 1.., [0, 1, 3]], &[2, 3], &[16, 17, 19, 20, 21, 23]),
        (&s![&one, 1.., [0, 1, 3]], &[2, 3], &[16, 17, 19, 20, 21, 23]),
        (&s![&mask, ..;3], &[2, 2], &[0, 3, 20, 23]),
        (&s![0, Tensor::new(true)?, 1, ..2], &[1, 2], &[4, 5]),
        (&s![Ellipsis, Vec::<i64>::new()], &[2, 3, 0], &[]),
    ];
    for (index, shape, values) in cases {
        let part = x.at(index)?;
        assert_eq!((part.shape(), &part.to_vec::<i64>()?[..]), (shape, values), "{index:?}");
        let expected: Vec<i64> = (0..24).map(|at| if values.contains(&at) { at + 100 } else { at }).collect();
        assert_eq!(ints(x.index_put(index, part.add(100)?)?), expected, "{index:?}");
        assert_eq!(ints(x.index_put_with(index, 100, |o| o.accumulate(true))?), expected, "{index:?}");
    }
    Ok(())
}

#[test]
fn a_bad_index_is_an_error_that_leaves_the_tensor_as_it_was() -> Result<()> {
    let mut x = Tensor::arange(6)?.reshape([2, 3])?;
    // Position 3 of row 0 would be a valid row-major position.
    assert_eq!(x.set(s![[0], [3]], 9).unwrap_err().message(), "index 3 is out of range for size 3");
    assert_eq!(x.set(s![[0, -3]], 9).unwrap_err().message(), "index -3 is out of range for size 2");
    assert_eq!(x.set(s![Tensor::new([true])?], 9).unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(x.at(s![Tensor::new([0.0])?]).unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(x.scatter_(1, Tensor::new([[0, -1]])?, 9).unwrap_err().kind(), ErrorKind::Index);
    let stray = x.scatter_reduce_with_(0, Tensor::new([[2]])?, 9, Combine::Mean, |o| o.include_self(false));
    assert_eq!(stray.unwrap_err().kind(), ErrorKind::Index);
    assert_eq!((x.dims()?, ints(x)), ([2, 3], vec![0, 1, 2, 3, 4, 5]));
    assert!(Tensor::ones(2)?.repeat_interleave(Tensor::new([i64::MAX, i64::MAX])?, 0).is_err());
    assert!(Tensor::new([i64::MAX])?.one_hot(-1).is_err() && Tensor::new([i64::MAX])?.bincount().is_err());
    Ok(())
}

#[test]
fn writes_reuse_memory_that_is_not_shared() -> Result<()> {
    let mut x = Tensor::zeros([4, 3])?;
    let address = x.data_ptr();
    x.set(s![[1, 3], 1..], 1)?;
    x.index_add_(0, Tensor::new([1, 1])?, Tensor::ones([2, 3])?)?;
    x.index_fill_(1, Tensor::new([-1])?, 7)?;
    assert_eq!(x.data_ptr(), address);
    assert_eq!(x.select(0, 1)?.to_vec::<f32>()?, [2.0, 3.0, 7.0]);
    Ok(())
}

#[test]
fn halves_are_scattered_in_single_precision() -> Result<()> {
    let ones = Tensor::ones_with(1000, |o| o.dtype(DType::BF16))?;
    let total = ones.new_zeros(1)?.index_add(0, ones.zeros_like()?.to(DType::I64)?, ones)?;
    assert_eq!(total.item::<f32>()?, 1000.0);
    Ok(())
}

#[test]
fn coordinates_choose_slices() -> Result<()> {
    let x = Tensor::arange(6)?.reshape([2, 3])?;
    assert_eq!(ints(x.gather_nd(Tensor::new([[1, 2], [0, 1]])?)?), [5, 1]);
    assert_eq!(x.gather_nd(x.new_zeros([4, 0])?)?.shape(), [4, 2, 3]);
    assert_eq!(ints(x.scatter_nd_add(Tensor::new([[1], [1]])?, &x)?), [0, 1, 2, 6, 9, 12]);
    assert_eq!(ints(Tensor::multiplex([&x, &x.neg()?], Tensor::new([[1], [0]])?)?), [0, -1, -2, 3, 4, 5]);
    assert_eq!(ints(Tensor::new([16, 1])?.shard_index(20, 2, 1, -1)?), [6, -1]);
    assert_eq!(ints(x.gt(3)?.nonzero()?), [1, 1, 1, 2]);
    assert_eq!(ints(x.repeat_interleave(Tensor::new([0, 2, 1])?, 1)?), [1, 1, 2, 4, 4, 5]);
    Ok(())
}

#[test]
fn bags_skip_padding_and_may_be_empty() -> Result<()> {
    let (mut weight, ids) = (Tensor::new([[-1.0f32], [-2.0], [-6.0]])?, Tensor::new([0, 1, 2, 1])?);
    let offsets = Tensor::new([0, 3, 3])?;
    for (mode, expected) in [(Combine::Sum, -8.0), (Combine::Mean, -4.0), (Combine::Amax, -2.0)] {
        let bags = ids.embedding_bag_with(&weight, |o| o.offsets(&offsets).mode(mode).padding_idx(0))?;
        assert_eq!(bags.to_vec::<f32>()?, [expected, 0.0, -2.0]);
    }
    weight.embedding_renorm_(Tensor::new([0, 2, 2])?, 1.5, 2.0)?;
    assert!(weight.allclose(Tensor::new([[-1.0f32], [-2.0], [-1.5]])?)?);
    Ok(())
}

#[test]
fn large_bags_are_summed_in_strips() -> Result<()> {
    let (weight, ids) = (Tensor::arange(4200)?.to(DType::F32)?.unsqueeze(0)?, Tensor::new([[0; 1000]])?);
    assert!(ids.embedding_bag(&weight)?.equal(&weight)?);
    Ok(())
}
