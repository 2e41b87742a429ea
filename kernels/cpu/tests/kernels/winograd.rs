//! The 3 by 3 convolutions that Winograd's method takes: each result must be accurate against its own terms.

use tapegrad_core::ops::conv::{ConvKernels, Geometry};
use tapegrad_core::{DType, Layout, Sizes};
use tapegrad_cpu::conv::weight_order;
use tapegrad_cpu::{Array, Cpu};

/// The error that a result may have, as a share of the sum of its terms' absolute values.
const TOLERANCE: f64 = 2e-5;

/// A seeded stream of numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Row-major values from -1 to 1.
    fn array(&mut self, shape: [usize; 4]) -> Array {
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_| self.below(1 << 20) as f32 / 524_288.0 - 1.0).collect();
        Array::from_slice(&values, &shape).unwrap()
    }
}

/// Replaces each value with `change` of its sample, channel, row and column, and of the value.
fn edit(image: &mut Array, change: impl Fn([usize; 4], f32) -> f32) {
    let layout = image.layout.clone();
    for (index, value) in image.data_mut::<f32>().iter_mut().enumerate() {
        *value = change(std::array::from_fn(|dim| index / layout.strides[dim] % layout.shape[dim]), *value);
    }
}

/// A convolution's operands, and the gradient of its output.
struct Problem {
    x: Array,
    weight: Array,
    dy: Array,
    padding: usize,
}

impl Problem {
    fn random(random: &mut Random, shape: [usize; 4], outputs: usize, padding: usize) -> Self {
        let [samples, inputs, height, width] = shape;
        let dy = random.array([samples, outputs, height + 2 * padding - 2, width + 2 * padding - 2]);
        Self { x: random.array(shape), weight: random.array([outputs, inputs, 3, 3]), dy, padding }
    }

    fn small(seed: u64) -> Self {
        Self::random(&mut Random(seed), [2, 32, 16, 15], 32, 1)
    }

    /// The output and both gradients, from the operands as `convert` gives them.
    fn results_of(&self, convert: impl Fn(&Array) -> Array) -> [Vec<f64>; 3] {
        let [x, weight, dy] = [&self.x, &self.weight, &self.dy].map(convert);
        let both = |value| Sizes::from_elem(value, 2);
        let geometry = Geometry { stride: both(1), padding: both(self.padding), dilation: both(1), groups: 1 };
        let results = [
            Cpu.conv(&x, &weight, None, &geometry, dy.shape()),
            Cpu.conv_transpose(&dy, &weight, None, &geometry, x.shape()),
            Cpu.conv_weight(&x, &dy, &geometry, weight.shape(), &[0, 1, 2, 3]),
        ];
        results.map(|result| result.unwrap().to_vec().unwrap())
    }

    fn results(&self) -> [Vec<f64>; 3] {
        self.results_of(Array::clone)
    }

    /// Compares with the direct method in `f64`. Where all terms are zero, the result must be zero exactly.
    #[track_caller]
    fn check(&self) {
        let absolute = |array: &Array| {
            let mut copy = array.cast(DType::F64).unwrap();
            copy.data_mut::<f64>().iter_mut().for_each(|value| *value = value.abs());
            copy
        };
        let exact = self.results_of(|array| array.cast(DType::F64).unwrap());
        let scales = self.results_of(absolute);
        for (part, found) in self.results().into_iter().enumerate() {
            for ((found, &exact), scale) in found.into_iter().zip(&exact[part]).zip(&scales[part]) {
                let is_close = exact.is_finite() && (found - exact).abs() <= TOLERANCE * scale;
                let is_same = found == exact || found.is_nan() && exact.is_nan();
                let name = ["the output", "the input's gradient", "the weight's gradient"][part];
                assert!(is_close || is_same, "{name} has {found} for {exact}, with {:?}", self.x.shape());
            }
        }
    }
}

#[test]
fn windows_of_zeros_give_exact_zeros() {
    let is_in_hole = |[_, _, row, col]: [usize; 4]| (3..10).contains(&row) && (3..10).contains(&col);
    let mut problem = Problem::small(1);
    edit(&mut problem.x, |at, value| if is_in_hole(at) { 0.0 } else { value });
    problem.check();
    // No pixel of this gradient has a neighbour outside the hole, so the whole gradient of the weight is zero.
    edit(&mut problem.dy, |[_, _, row, col], value| if row.min(col) >= 4 && row.max(col) < 9 { value } else { 0.0 });
    problem.check();
    assert!(problem.results()[2].iter().all(|&value| value == 0.0));
}

#[test]
fn an_outlier_harms_no_window_that_does_not_hold_it() {
    for (seed, outlier) in (0..).zip([3e1, 3e2, 3e3, 1e5, -1e9, 1e37, f32::INFINITY, f32::NAN]) {
        let place = [1, 5, 4 + seed as usize % 4, 9 - seed as usize / 2];
        for is_in_gradient in [false, true] {
            let mut problem = Problem::small(seed);
            let Problem { x, dy, .. } = &mut problem;
            let [marked, other] = if is_in_gradient { [dy, x] } else { [x, dy] };
            edit(marked, |at, value| if at == place { outlier } else { value });
            // Where the outlier meets a zero, it is no part of the weight's gradient.
            edit(other, |_, value| value.max(0.0));
            problem.check();
        }
    }
}

#[test]
fn faint_regions_keep_their_digits_beside_bright_ones() {
    for brightness in [4.0, 16.0, 1e2, 1e4, 1e12] {
        let mut problem = Problem::small(2);
        edit(&mut problem.x, |[_, _, row, _], value| if row < 6 { brightness * value } else { value });
        edit(&mut problem.dy, |[_, _, row, _], value| if row > 6 { brightness * value } else { value });
        problem.check();
    }
}

#[test]
fn values_that_overflow_only_in_the_transforms_stay_finite() {
    let mut problem = Problem::small(3);
    edit(&mut problem.x, |_, value| 1e38 * value);
    edit(&mut problem.weight, |_, value| 1e-3 * value);
    edit(&mut problem.dy, |_, value| 1e-3 * value);
    problem.check();
}

#[test]
fn an_identity_filter_copies_its_input() {
    let mut problem = Problem::small(4);
    edit(&mut problem.weight, |[output, input, row, col], _| f32::from(output == input && [row, col] == [1, 1]));
    assert_eq!(problem.results()[0], problem.x.to_vec::<f64>().unwrap());
}

#[test]
fn a_sample_does_not_depend_on_the_others_in_its_batch() {
    let mut problem = Problem::small(5);
    edit(&mut problem.x, |[_, _, row, _], value| if row < 6 { 1e-6 * value } else { value });
    let first_sample = |results: [Vec<f64>; 3]| [0, 1].map(|part| results[part][..32 * 16 * 15].to_vec());
    let alone = first_sample(problem.results());
    for intruder in [0.0, 1e9, f32::NAN] {
        for image in [&mut problem.x, &mut problem.dy] {
            edit(image, |[sample, _, row, _], value| if sample == 1 && row % 7 < 3 { intruder } else { value });
        }
        assert!(first_sample(problem.results()) == alone, "beside {intruder}");
    }
}

/// Shapes that leave tiles, blocks, bands and panels ragged, in both layouts, with and without rejected outputs.
fn sweep() {
    let mut random = Random(6);
    // The last two are padded to whole vectors.
    let channels = [[16, 32], [48, 16], [32, 80], [144, 16], [80, 48], [16, 144], [40, 72], [72, 44]];
    for [inputs, outputs] in channels.repeat(6) {
        let shape = [1 + random.below(3), inputs, 6 + random.below(16), 6 + random.below(16)];
        let padding = random.below(4);
        let mut problem = Problem::random(&mut random, shape, outputs, padding);
        if random.below(2) == 0 {
            let edge = random.below(12);
            edit(&mut problem.x, |[_, _, row, col], value| if row + col < edge { 1e-4 * value } else { value });
            edit(&mut problem.dy, |[_, _, row, _], value| if row < edge / 2 { 0.0 } else { value });
        }
        if random.below(2) == 0 {
            let channels_last = Layout::channels_last(&shape).order();
            problem.x = problem.x.arranged(DType::F32, &channels_last).unwrap();
            problem.weight = problem.weight.arranged(DType::F32, &weight_order(4)).unwrap();
        }
        problem.check();
    }
}

#[test]
fn random_shapes_are_accurate() {
    sweep();
}

// Elsewhere the usual vectors are the narrowest.
#[cfg(target_arch = "x86_64")]
#[test]
fn random_shapes_are_accurate_with_the_narrowest_vectors() {
    crate::process::in_own_process(&[("TAPEGRAD_SIMD", "portable")], sweep);
}
