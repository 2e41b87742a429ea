//! Kernels from the folder that `TAPEGRAD_CUDA_SOURCES` names, which are broken on purpose to check the checks.

use std::fs;
use std::path::Path;
use std::process::Command;

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Result};
use tapegrad_cuda::catalog::SOURCES;
use tapegrad_cuda::{Context, OnDevice, creation, reduce};

use crate::setting::in_own_process;

/// Whether each GPU gets a sum by a whole block right, when `file` has this `text`.
fn with_file(file: &str, text: &str, check: impl FnOnce([Result<bool>; 2])) {
    let prepare = |folder: &Path, child: &mut Command| {
        fs::write(folder.join(file), text).unwrap();
        child.env("TAPEGRAD_CUDA_SOURCES", folder);
    };
    let sum = |ordinal| {
        let rows = creation::count(Context::get(ordinal)?, DType::F32, &[2, 2000])?;
        Ok(reduce::reduce(Op::Sum, &rows, 2)?.download()?.data::<f32>() == [1_999_000.0, 5_999_000.0])
    };
    in_own_process(prepare, |_| check([0, 1].map(sum)));
}

/// `reduce.cu` with one piece of text replaced.
fn edited(old: &str, new: &str) -> String {
    let source = SOURCES.iter().find(|source| source.name == "reduce.cu").unwrap();
    assert!(source.text.contains(old));
    source.text.replace(old, new)
}

fn folding_in_shared_memory(barrier: &str) -> String {
    let share = "__shared__ W all[BLOCK]; all[threadIdx.x] = totals[0];";
    let fold = "W total = 0; for (W x : all) total += x; __syncthreads(); return repeated(total);";
    edited("sets.fold(work, totals, combine)", &format!("[&] {{ {share} {barrier} {fold} }}()"))
}

fn assert_fails(file: &str, text: &str, cause: &str) {
    with_file(file, text, |verdicts| {
        for error in verdicts.map(|verdict| verdict.unwrap_err().to_string()) {
            assert!(error.contains(cause), "{error}");
        }
    });
}

#[test]
fn a_sound_replacement_passes() {
    let text = folding_in_shared_memory("__syncthreads();");
    with_file("reduce.cu", &text, |verdicts| assert_eq!(verdicts, [Ok(true), Ok(true)]));
}

#[test]
fn a_missing_barrier_gives_a_wrong_result() {
    with_file("reduce.cu", &folding_in_shared_memory(""), |verdicts| assert!(verdicts.contains(&Ok(false))));
}

#[test]
fn a_missing_barrier_within_a_warp_gives_a_wrong_result() {
    let swap = "__shared__ volatile W all[BLOCK]; all[threadIdx.x] = totals[0]; totals[0] = all[threadIdx.x ^ 1];";
    let text = edited("sets.write(", &format!("{swap} sets.write("));
    with_file("reduce.cu", &text, |verdicts| assert_eq!(verdicts, [Ok(true), Ok(false)]));
}

#[test]
fn a_barrier_that_only_some_threads_reach_is_caught() {
    assert_fails("reduce.cu", &folding_in_shared_memory("if (threadIdx.x) __syncthreads();"), "LAUNCH_FAILED");
}

#[test]
fn a_write_out_of_bounds_is_caught() {
    assert_fails("reduce.cu", &edited("chunk.index,", "chunk.index + 1,"), "ILLEGAL_ADDRESS");
}

#[test]
fn a_read_out_of_bounds_is_caught() {
    assert_fails("reduce.cu", &edited("x.load(at[0],", "x.load(at[0] + 1,"), "ILLEGAL_ADDRESS");
}

#[test]
fn an_access_that_is_not_aligned_is_caught() {
    assert_fails("reduce.cu", &edited("auto chunk", "out.data = (char*)x.data + 2; auto chunk"), "MISALIGNED_ADDRESS");
}

#[test]
fn a_wrong_list_of_parameters_is_caught() {
    assert_fails("reduce.cu", &edited("View<W> out)", "View<W> out, i64 spare)"), "INVALID_VALUE");
}

#[test]
fn a_type_error_is_named_with_its_file() {
    assert_fails("reduce.cu", &edited("identity<W>(op)", "identity<W>(op, 1)"), "reduce.cu(");
}

#[test]
fn a_header_is_read_from_the_folder() {
    assert_fails("types.cuh", "#error the new header", "the new header");
}

#[test]
fn a_source_that_replaces_nothing_is_refused() {
    assert_fails("radnom.cu", "", "radnom.cu: no built-in file has this name");
}
