use tapegrad_core::ops::sparse::SparseKernels;
use tapegrad_core::{DType, Error};
use tapegrad_cpu::matmul::matmul;
use tapegrad_cpu::{Array, Cpu};

use crate::matmul::integers;

#[test]
fn products_agree_with_dense_ones() {
    let (height, depth, width, count) = (90, 31, 101, 4000);
    let places = |size: usize| (0..count).map(|i| (i * i * 7 % 1013 % size) as i64).collect::<Vec<_>>();
    let (i, j) = (places(height), places(depth));
    let [rows, columns] = [&i, &j].map(|places| Array::from_slice(places, &[count]).unwrap());
    for dtype in [DType::I32, DType::F32, DType::Complex128] {
        let (values, b) = (integers(&[count], dtype), integers(&[depth, width], dtype));
        let mut dense = vec![0; height * depth];
        for (entry, value) in values.to_vec::<i64>().unwrap().into_iter().enumerate() {
            dense[i[entry] as usize * depth + j[entry] as usize] += value;
        }
        let dense = Array::from_slice(&dense, &[height, depth]).unwrap().cast(dtype).unwrap();
        let found = Cpu.sparse_product(&rows, &columns, &values, &b, height).unwrap();
        assert_eq!(found.to_vec::<i64>(), matmul(&dense, &b, None).unwrap().to_vec());

        let a = integers(&[height, width], dtype);
        let all = matmul(&a, &b.view(b.layout.transpose(0, 1)), None).unwrap().to_vec::<i64>().unwrap();
        let expected: Vec<i64> = i.iter().zip(&j).map(|(&i, &j)| all[i as usize * depth + j as usize]).collect();
        assert_eq!(Cpu.sampled_product(&rows, &columns, &a, &b).unwrap().to_vec(), Ok(expected));
        assert!(matches!(
            Cpu.sparse_product(&rows, &columns, &values, &b, 5),
            Err(Error::IndexOutOfRange { size: 5, .. })
        ));
    }
}

#[test]
fn sorted_entries_may_leave_rows_empty() {
    let [rows, columns] = [[1i64, 1, 4, 5], [0, 1, 1, 0]].map(|places| Array::from_slice(&places, &[4]).unwrap());
    let values = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[4]).unwrap();
    let dense = Array::from_slice(&[1.0f32, 10.0], &[2, 1]).unwrap();
    let found = Cpu.sparse_product(&rows, &columns, &values, &dense, 8).unwrap();
    assert_eq!(found.to_vec::<i64>().unwrap(), [0, 21, 0, 0, 30, 4, 0, 0]);
}
