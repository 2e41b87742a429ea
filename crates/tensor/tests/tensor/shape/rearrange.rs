//! The composites that rearrange, list and pick elements.

use tapegrad_tensor::{ErrorKind, Index, Result, Tensor};

#[test]
fn triangle_indices_list_what_the_masks_keep() -> Result<()> {
    for (rows, columns) in [(3, 4), (4, 2), (0, 2)] {
        let cells = Tensor::arange(rows * columns)?.reshape([rows, columns])?.add(1)?;
        for offset in [i64::MIN, -4, -2, -1, 0, 1, 3, 4, i64::MAX] {
            for (kept, indices) in [
                (
                    cells.tril_with(|o| o.diagonal(offset))?,
                    Tensor::tril_indices_with(rows, columns, |o| o.offset(offset))?,
                ),
                (
                    cells.triu_with(|o| o.diagonal(offset))?,
                    Tensor::triu_indices_with(rows, columns, |o| o.offset(offset))?,
                ),
            ] {
                let kept: Vec<i64> = kept.to_vec()?.into_iter().filter(|&cell| cell != 0).collect();
                let [row, column] = indices.unbind_array(0)?;
                assert_eq!(row.mul(columns)?.add(column)?.add(1)?.to_vec::<i64>()?, kept);
            }
        }
    }
    Ok(())
}

#[test]
fn as_strided_addresses_row_major_order_whatever_the_layout() -> Result<()> {
    let x = Tensor::new([[0, 3], [1, 4], [2, 5]])?.t()?;
    assert_eq!(x.as_strided_with([2, 2], [1, 3], |o| o.storage_offset(1))?.to_vec::<i32>()?, [1, 4, 2, 5]);
    assert_eq!(x.as_strided([2, 2], [0, 5])?.to_vec::<i32>()?, [0, 5, 0, 5]);
    assert_eq!(x.as_strided([3, 2], [i64::MAX, 1]).unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}

#[test]
fn combinations_come_in_lexicographic_order() -> Result<()> {
    let x = Tensor::new([1, 2, 3])?;
    assert_eq!(x.combinations()?.to_vec::<i32>()?, [1, 2, 1, 3, 2, 3]);
    let repeated = x.combinations_with(|o| o.with_replacement(true))?;
    assert_eq!(repeated.to_vec::<i32>()?, [1, 1, 1, 2, 1, 3, 2, 2, 2, 3, 3, 3]);
    assert_eq!(x.combinations_with(|o| o.r(4))?.shape(), [0, 4]);
    assert_eq!(Tensor::zeros(200)?.combinations_with(|o| o.r(100)).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn slices_go_backward_with_a_negative_step() -> Result<()> {
    let x = Tensor::new([0, 1, 2, 3, 4])?;
    assert_eq!(x.slice_with(0, 3.., |o| o.step(-2))?.to_vec::<i32>()?, [3, 1]);
    assert_eq!(x.slice_scatter(Tensor::new([8, 9])?, 0, Index::from(3..).step(-2))?.to_vec::<i32>()?, [0, 9, 2, 8, 4]);
    Ok(())
}

#[test]
fn resize_keeps_the_leading_elements_and_adds_zeros() -> Result<()> {
    let mut x = Tensor::new([[1, 2], [3, 4]])?.t()?;
    x.resize_([3])?;
    assert_eq!(x.resize([2, 2])?.to_vec::<i32>()?, [1, 3, 2, 0]);
    Ok(())
}

#[test]
fn counts_that_cannot_be_held_are_errors() -> Result<()> {
    let x = Tensor::ones([4])?;
    assert_eq!(x.tensor_split(i64::MAX, 0).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(x.repeat(i64::MAX).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.diag_with(|o| o.diagonal(i64::MIN)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.split_with_sizes([i64::MAX, i64::MAX, 6], 0).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn pixel_shuffle_keeps_an_image_channels_last() -> Result<()> {
    let x = Tensor::arange(2 * 3 * 5 * 12)?.reshape([2, 3, 5, 12])?.movedim(-1, 1)?;
    let shuffled = x.pixel_shuffle(2)?;
    assert!(shuffled.equal(x.contiguous()?.pixel_shuffle(2)?)?);
    assert_eq!(shuffled.stride()[1], 1);
    Ok(())
}
