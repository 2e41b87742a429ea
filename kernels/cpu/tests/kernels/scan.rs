use tapegrad_core::ops::scan::{Op, ScanKernels};
use tapegrad_cpu::Cpu;

use crate::reduce::scrambled;

#[test]
fn any_number_of_lanes_matches_a_plain_loop() {
    for [lanes, len] in [[1, 5], [4, 1], [7, 3], [11, 4000]] {
        let x = scrambled(&[lanes, len]);
        for reverse in [false, true] {
            let mut expected = x.to_vec::<i64>().unwrap();
            for lane in expected.chunks_mut(len) {
                for step in 1..len {
                    let (to, from) = if reverse { (len - 1 - step, len - step) } else { (step, step - 1) };
                    lane[to] += lane[from];
                }
            }
            assert_eq!(Cpu.scan(Op::Sum, &x, 1, reverse).unwrap().to_vec::<i64>().unwrap(), expected);
        }
    }
}
