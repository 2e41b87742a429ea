//! What cuDNN is asked for.

use std::path::Path;
use std::process::Command;

use tapegrad_core::DType;
use tapegrad_core::ops::conv::Geometry;
use tapegrad_cuda::conv::{conv, conv_transpose, conv_weight};
use tapegrad_cuda::{Context, OnDevice};

use crate::stand_ins::{Installation, in_own_process};

// The values of `cudnnMathType_t`.
const DEFAULT: u8 = 0;
const TENSOR_OP: u8 = 1;
const ALLOW_CONVERSION: u8 = 2;
const FMA: u8 = 3;

fn install_cudnn(folder: &Path, child: &mut Command) {
    let installation = Installation::new(folder.into(), 1).with_gpu().with_cudnn();
    child.env("TAPEGRAD_CUDA_PATH", installation.ahead_of_nvrtc());
}

/// The math that a convolution and its two gradients are run with, when cuDNN proposes one.
fn math_of_each_direction(gpu: &'static Context, dtype: DType, proposed: u8) -> [u8; 3] {
    let groups = usize::from(proposed) + 1;
    let geometry =
        Geometry { stride: [1; 2][..].into(), padding: [0; 2][..].into(), dilation: [1; 2][..].into(), groups };
    let image = gpu.empty(dtype, &[1, groups, 2, 2]).unwrap();
    let weight = gpu.empty(dtype, &[groups, 1, 1, 1]).unwrap();
    let results = [
        conv(&image, &weight, None, &geometry, image.shape()),
        conv_transpose(&image, &weight, None, &geometry, image.shape()),
        conv_weight(&image, &image, &geometry, weight.shape(), &[0, 1, 2, 3]),
    ];
    results.map(|result| result.unwrap().download().unwrap().buffer.as_slice::<u8>()[0])
}

#[test]
fn the_proposed_math_is_used_as_far_as_the_user_allows() {
    in_own_process(install_cudnn, |_| {
        let gpu = Context::get(0).unwrap();
        let cases = [
            (DType::F16, false, DEFAULT, DEFAULT),
            (DType::F16, false, TENSOR_OP, TENSOR_OP),
            (DType::BF16, false, DEFAULT, DEFAULT),
            (DType::F64, false, FMA, FMA),
            (DType::F32, true, TENSOR_OP, TENSOR_OP),
            (DType::F32, true, FMA, FMA),
            (DType::F32, true, ALLOW_CONVERSION, TENSOR_OP),
            (DType::F32, false, DEFAULT, FMA),
            (DType::F32, false, TENSOR_OP, FMA),
            (DType::F32, false, ALLOW_CONVERSION, FMA),
        ];
        // In the second round each choice is a remembered one.
        for (dtype, tf32, proposed, expected) in [cases; 2].concat() {
            gpu.set_tf32(tf32);
            assert_eq!(math_of_each_direction(gpu, dtype, proposed), [expected; 3], "{dtype}, TF32 {tf32}, {proposed}");
        }
    });
}

#[test]
fn cudnn_describes_the_gpu() {
    in_own_process(install_cudnn, |_| {
        let description = Context::get(0).unwrap().cudnn_description().unwrap();
        assert_eq!(description.as_deref(), Some(r#"{"deviceVer":900}"#));
    });
}
