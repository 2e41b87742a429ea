use tapegrad_core::ops::gather::IndexKernels;
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Error};
use tapegrad_cpu::{Array, Cpu};

use crate::reduce::scrambled;

#[test]
fn rows_and_single_elements_match_a_plain_loop() {
    // The rows of the target are dealt out to the threads in bands, if they are wide enough.
    for (picks, width) in [(450, 600), (9001, 21), (333, 3)] {
        check_rows(picks, width);
    }
}

fn check_rows(picks: usize, width: usize) {
    let rows = 7;
    for (stored, order) in [([picks, 1], [0, 1]), ([picks, width], [0, 1]), ([picks, 1], [1, 0])] {
        let positions: Vec<i64> = scrambled(&stored).to_vec::<i64>().unwrap().iter().map(|i| i.rem_euclid(7)).collect();
        let index = Array::from_slice(&positions, &stored).unwrap();
        let index = index.view(index.layout.broadcast(&[picks, width]));
        let places = index.to_vec::<i64>().unwrap().into_iter().enumerate();
        let places: Vec<usize> = places.map(|(i, row)| row as usize * width + i % width).collect();
        let x = scrambled(&[rows, width]).arranged(DType::F32, &order).unwrap();
        let values = x.to_vec::<f32>().unwrap();
        let picked: Vec<f32> = places.iter().map(|&place| values[place]).collect();
        assert_eq!(Cpu.gather(&x, 0, &index).unwrap().to_vec::<f32>().unwrap(), picked);

        let source = scrambled(&[picks, width]).cast(DType::F32).unwrap();
        for op in [None, Some(Op::Sum)] {
            let (mut target, mut expected) = (x.clone(), values.clone());
            for (&place, new) in places.iter().zip(source.data::<f32>()) {
                expected[place] = op.map_or(0.0, |_| expected[place]) + new;
            }
            Cpu.scatter(&mut target, 0, &index, &source, op).unwrap();
            assert_eq!(target.to_vec::<f32>().unwrap(), expected);
        }
    }
}

#[test]
fn a_stray_index_is_found_before_anything_is_written() {
    let (mut target, index) = (Array::zeros(DType::I64, &[3]).unwrap(), Array::from_slice(&[1i64, -1], &[2]).unwrap());
    assert_eq!(Cpu.scatter(&mut target, 0, &index, &index, None), Err(Error::IndexOutOfRange { index: -1, size: 3 }));
    assert_eq!(target.to_vec::<i64>().unwrap(), [0; 3]);
}

#[test]
fn the_first_stray_index_of_a_gather_is_named() {
    let mut positions = vec![1i64; 3 * 20_000];
    (positions[20_000], positions[59_999]) = (-1, 7);
    for (shape, dim) in [([3, 4], 1), ([4, 3], 0)] {
        let x = scrambled(&shape);
        let index = Array::from_slice(&positions, &if dim == 1 { [3, 20_000] } else { [20_000, 3] }).unwrap();
        assert_eq!(Cpu.gather(&x, dim, &index).err(), Some(Error::IndexOutOfRange { index: -1, size: 4 }));
    }
    let rows = Array::from_slice(&[0i64, 4], &[2, 1]).unwrap();
    let rows = rows.view(rows.layout.broadcast(&[2, 3]));
    assert_eq!(Cpu.gather(&scrambled(&[4, 3]), 0, &rows).err(), Some(Error::IndexOutOfRange { index: 4, size: 4 }));
    assert_eq!(Cpu.gather(&scrambled(&[0, 3]), 0, &rows).err(), Some(Error::IndexOutOfRange { index: 0, size: 0 }));
}
