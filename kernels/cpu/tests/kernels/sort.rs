use tapegrad_core::ops::scan::{Op, ScanKernels};
use tapegrad_core::ops::search::SearchKernels;
use tapegrad_core::ops::sort::SortKernels;
use tapegrad_core::{DType, Result};
use tapegrad_cpu::{Array, Cpu};

use crate::reduce::scrambled;

fn integers(array: Result<Array>) -> Vec<i64> {
    array.unwrap().to_vec().unwrap()
}

#[test]
fn any_ranks_are_those_of_a_stable_sort() {
    for dtype in [DType::I8, DType::F32, DType::F64] {
        let x = scrambled(&[30, 700]).arranged(dtype, &[1, 0]).unwrap();
        let values = x.to_vec::<i64>().unwrap();
        for (descending, ranks) in [(false, 0..700), (true, 0..5), (false, 350..351), (true, 0..1), (false, 0..1)] {
            let select = |row: &[i64]| {
                let mut positions: Vec<i64> = (0..700).collect();
                positions.sort_by_key(|&at| row[at as usize] * if descending { -1 } else { 1 });
                positions[ranks.clone()].to_vec()
            };
            let expected: Vec<i64> = values.chunks(700).flat_map(select).collect();
            assert_eq!(integers(Cpu.argsort(&x, 1, descending, ranks.clone())), expected);
            if ranks == (0..1) {
                assert_eq!(integers(Cpu.arg_extreme(&x, 1, descending)), expected);
            }
        }
    }
}

#[test]
fn every_range_of_ranks_of_a_short_lane_is_that_of_a_stable_sort() {
    for len in [1, 2, 5, 16, 19] {
        let values: Vec<i64> = (0..len as i64).map(|i| i * i % 7).collect();
        let x = Array::from_slice(&values, &[len]).unwrap();
        let mut order: Vec<i64> = (0..len as i64).collect();
        order.sort_by_key(|&at| values[at as usize]);
        for ranks in (0..len).flat_map(|start| (start + 1..=len).map(move |end| start..end)) {
            assert_eq!(integers(Cpu.argsort(&x, 0, false, ranks.clone())), order[ranks]);
        }
    }
}

#[test]
fn nan_sorts_last_wins_extremes_and_zeros_tie() {
    let x = Array::from_slice(&[0.0, -0.0, -f32::NAN, f32::INFINITY, f32::NAN, -1.0], &[6]).unwrap();
    assert_eq!(integers(Cpu.argsort(&x, 0, false, 0..6)), [5, 0, 1, 3, 2, 4]);
    assert_eq!(integers(Cpu.arg_extreme(&x, 0, false)), [2]);
    assert_eq!(integers(Cpu.scan(Op::ArgMax, &x, 0, false)), [0, 1, 2, 2, 4, 4]);
    assert_eq!(integers(Cpu.nonzero(&x)), [2, 3, 4, 5]);
    let sorted = Array::from_slice(&[-1.0f32, 0.0, 0.0, 2.0], &[4]).unwrap();
    assert_eq!(integers(Cpu.searchsorted(&sorted, &x, false)), [1, 1, 4, 4, 4, 0]);
    assert_eq!(integers(Cpu.searchsorted(&sorted, &x, true)), [3, 3, 4, 4, 4, 1]);
}

#[test]
fn extremes_down_columns_are_those_of_the_lanes() {
    let special = [f32::NAN, f32::NEG_INFINITY, f32::INFINITY, -0.0];
    let value = |i: usize| match i % 75 {
        column @ 0..4 => special[column],
        _ => special.get(i * i % 211).copied().unwrap_or((i * i % 13) as f32 - 6.0),
    };
    let x = Array::from_slice(&Vec::from_iter((0..9 * 40 * 75).map(value)), &[9, 40, 75]).unwrap();
    for (dtype, order) in [(DType::F32, [0, 1, 2]), (DType::F32, [1, 2, 0]), (DType::BF16, [2, 0, 1])] {
        // In `f64`, each lane is searched by itself.
        let [single, double] = [dtype, DType::F64].map(|dtype| x.arranged(dtype, &order).unwrap());
        for (dim, largest) in (0..3).flat_map(|dim| [(dim, false), (dim, true)]) {
            let [found, expected] = [&single, &double].map(|x| integers(Cpu.arg_extreme(x, dim, largest)));
            assert!(found == expected, "along {dim} in order {order:?}");
        }
    }
}

#[test]
fn a_long_sort_is_stable_whatever_the_range() {
    // The keys differ in one to four bytes, or are too wide to be sorted by bytes.
    for scale in [1, 0x101, 0x1_0101, 0x101_0101, i64::MAX / 3] {
        let values: Vec<i64> = (0..70_001i64).map(|i| (i * i % 7 - 3) * scale).collect();
        let mut expected: Vec<i64> = (0..70_001).collect();
        expected.sort_by_key(|&at| std::cmp::Reverse(values[at as usize]));
        let order =
            Cpu.argsort(&Array::from_slice(&values, &[values.len()]).unwrap(), 0, true, 0..values.len()).unwrap();
        assert!(order.to_vec::<i64>().unwrap() == expected);
    }
}
