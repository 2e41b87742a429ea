//! The arithmetic behind the arguments of cuBLAS, and the catalog of kernels.

use std::collections::HashSet;

use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{DType, Layout};
use tapegrad_cuda::blas::Form;
use tapegrad_cuda::catalog::{HEADERS, Kernel, SOURCES};
use tapegrad_cuda::elementwise::kernel_name;

fn layout(shape: &[usize], strides: &[usize]) -> Layout {
    Layout { shape: shape.into(), strides: strides.into(), offset: 0 }
}

#[test]
fn blas_finds_every_element_of_every_layout_that_it_is_given() {
    let (sizes, steps, mut accepted) = ([1, 2, 3], [0, 1, 2, 3, 7], 0);
    for [rows, columns] in sizes.into_iter().flat_map(|rows| sizes.map(|columns| [rows, columns])) {
        for [row_step, column_step] in steps.into_iter().flat_map(|row| steps.map(|column| [row, column])) {
            let Some(form) = Form::of(&layout(&[2, rows, columns], &[50, row_step, column_step])) else { continue };
            // cuBLAS refuses a leading dimension below the number of rows that it sees.
            assert!(form.ld >= if form.transposed { rows } else { columns });
            for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
                let found = if form.transposed { i + j * form.ld } else { j + i * form.ld };
                assert_eq!(form.stride + found, 50 + i * row_step + j * column_step);
            }
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

#[test]
fn common_layouts_reach_blas_without_a_copy() {
    let form = |transposed, ld, stride| Some(Form { transposed, ld, stride });
    assert_eq!(Form::of(&layout(&[4, 5], &[5, 1])), form(false, 5, 0));
    assert_eq!(Form::of(&layout(&[4, 5], &[1, 9])), form(true, 9, 0));
    assert_eq!(Form::of(&layout(&[2, 3, 4, 5], &[60, 20, 5, 1])), form(false, 5, 20));
    assert_eq!(Form::of(&layout(&[2, 3, 4, 5], &[0, 0, 5, 1])), form(false, 5, 0));
    assert_eq!(Form::of(&layout(&[2, 3, 4, 5], &[20, 0, 5, 1])), None);
    assert_eq!(Form::of(&layout(&[4, 5], &[0, 1])), None);
}

#[test]
fn the_catalog_lists_every_file_and_no_kernel_twice() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/cu")).unwrap();
    let names: HashSet<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(names, SOURCES.iter().chain(HEADERS).map(|source| source.name.to_owned()).collect());
    let kernels: Vec<_> = SOURCES.iter().flat_map(|source| source.kernels()).collect();
    assert_eq!(kernels.len(), kernels.iter().collect::<HashSet<_>>().len());
}

#[test]
fn every_elementwise_op_has_a_kernel_for_every_dtype_that_it_accepts() {
    let kernels: HashSet<_> = SOURCES.iter().flat_map(|source| source.kernels()).collect();
    for &op in Op::ALL {
        for &dtype in DType::ALL.iter().filter(|&&dtype| op.accepts(dtype)) {
            assert!(
                kernels.contains(&Kernel::new(kernel_name(op), dtype)),
                "cu/elementwise.cu lacks {op:?} for {dtype}"
            );
        }
    }
}
