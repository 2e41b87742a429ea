//! Which copy of a library is taken. A test library's version holds the releases of the files that it was put together
//! from: cuBLAS 13.1.2 is that of release 1 with the cuBLASLt of release 2.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::setting::{Installation, in_own_process};

/// Release 1, as a Python package has it: with no name but the versioned one.
fn wheel(folder: &Path) -> Installation {
    Installation::new(folder.join("wheel"), 1).with_cublas()
}

/// Release 2, on the loader's path. As in a toolkit, there are names without a version, and links to longer names.
fn toolkit(folder: &Path, child: &mut Command) -> Installation {
    let toolkit = Installation::new(folder.join("toolkit"), 2).with_cublas();
    for library in ["libcublas", "libcublasLt"] {
        let path = |ending| toolkit.folder.join(format!("{library}{ending}"));
        fs::rename(path(".so.13"), path(".so.13.2.0")).unwrap();
        symlink(path(".so.13.2.0"), path(".so.13")).unwrap();
        symlink(path(".so.13"), path(".so")).unwrap();
    }
    child.env("LD_LIBRARY_PATH", &toolkit.folder);
    toolkit
}

fn choose_wheel_over_toolkit(folder: &Path, child: &mut Command) {
    toolkit(folder, child);
    child.env("TAPEGRAD_CUDA_PATH", wheel(folder).folder);
}

/// Checks that the report holds each text, in which paths are relative to `folder`.
#[track_caller]
fn assert_reported(folder: &Path, texts: &[&str]) {
    let report = tapegrad_cuda::libraries().replace(&format!("{}/", folder.display()), "");
    texts.iter().for_each(|text| assert!(report.contains(text), "{text:?} is not in:\n{report}"));
}

#[test]
fn the_users_folder_beats_a_toolkit_with_the_whole_family() {
    let prepare = |folder: &Path, child: &mut Command| {
        toolkit(folder, child).with_cudnn();
        child.env("TAPEGRAD_CUDA_PATH", wheel(folder).with_cudnn().folder);
    };
    in_own_process(prepare, |folder| {
        let cublas = "cuBLAS 13.1.1: wheel/libcublas.so.13\n    with wheel/libcublasLt.so.13\n";
        let cudnn = "cuDNN 9.1.1: wheel/libcudnn.so.9\n    with wheel/libcudnn_engines_precompiled.so.9\n";
        assert_reported(folder, &[cublas, cudnn]);
    });
}

#[test]
fn the_first_folder_on_the_loaders_path_gives_the_whole_family() {
    let prepare = |folder: &Path, child: &mut Command| {
        let stubs = Installation::new(folder.join("stubs"), 3).with_cublas();
        let folders = [stubs.folder, wheel(folder).folder, toolkit(folder, child).folder];
        child.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap()).env_remove("TAPEGRAD_CUDA_PATH");
    };
    in_own_process(prepare, |folder| assert_reported(folder, &["cuBLAS 13.1.1: wheel/"]));
}

#[test]
fn an_added_folder_comes_between_the_users_and_the_systems() {
    let prepare = |folder: &Path, child: &mut Command| {
        wheel(folder).with_cudnn();
        toolkit(folder, child);
        child.env("TAPEGRAD_CUDA_PATH", Installation::new(folder.join("chosen"), 3).with_cudnn().folder);
    };
    in_own_process(prepare, |folder| {
        tapegrad_cuda::add_folder(folder.join("wheel"));
        assert_reported(folder, &["cuBLAS 13.1.1: wheel/", "cuDNN 9.3.3: chosen/"]);
    });
}

#[test]
fn a_family_that_the_process_has_begun_to_load_is_completed() {
    let prepare = |folder: &Path, child: &mut Command| {
        choose_wheel_over_toolkit(folder, child);
        // This stands for PyTorch, which loads its libraries by path.
        child.env_remove("LD_LIBRARY_PATH").env("LD_PRELOAD", folder.join("toolkit/libcublasLt.so.13"));
    };
    in_own_process(prepare, |folder| {
        let refusal = "passed over: wheel/libcublas.so.13 would be mixed with toolkit/libcublasLt.so.13.2.0";
        assert_reported(folder, &["cuBLAS 13.2.2: toolkit/", refusal]);
    });
}

#[test]
fn a_family_that_lacks_a_part_is_passed_over() {
    let prepare = |folder: &Path, child: &mut Command| {
        choose_wheel_over_toolkit(folder, child);
        fs::remove_file(folder.join("wheel/libcublasLt.so.13")).unwrap();
    };
    in_own_process(prepare, |folder| {
        assert_reported(folder, &["cuBLAS 13.2.2: toolkit/", "passed over: wheel/libcublas.so.13 lacks a part"]);
    });
}

#[test]
fn a_damaged_library_leaves_none_of_its_parts_behind() {
    let prepare = |folder: &Path, child: &mut Command| {
        choose_wheel_over_toolkit(folder, child);
        fs::write(folder.join("wheel/libcublas.so.13"), "a download that broke off").unwrap();
    };
    in_own_process(prepare, |folder| {
        assert_reported(folder, &["cuBLAS 13.2.2: toolkit/", "passed over: wheel/libcublas.so.13 does not load"]);
    });
}

#[test]
fn a_library_that_lacks_a_function_is_named_with_it() {
    let prepare = |folder: &Path, child: &mut Command| {
        Installation::new(folder.into(), 1).build("libcufft.so.12", "part.cpp", &[]);
        child.env("TAPEGRAD_CUDA_PATH", folder);
    };
    in_own_process(prepare, |folder| assert_reported(folder, &["libcufft.so.12 lacks cufftPlan1d"]));
}

#[test]
fn cusolver_gets_what_it_needs_from_the_packages_beside_its_own() {
    let prepare = |folder: &Path, child: &mut Command| {
        toolkit(folder, child).build("libcusparse.so.12", "part.cpp", &[]);
        let package = |name| Installation::new(folder.join("nvidia").join(name).join("lib"), 1);
        let cublas = package("cublas").with_cublas();
        let cusparse = package("cusparse").build("libcusparse.so.12", "part.cpp", &[]);
        let cusolver = package("cusolver");
        cusolver.build("libcusolver.so.11", "cusolver.cpp", &[cusparse, cublas.folder.join("libcublasLt.so.13")]);
        child.env("TAPEGRAD_CUDA_PATH", env::join_paths([cusolver.folder, cublas.folder]).unwrap());
    };
    in_own_process(prepare, |folder| {
        assert_reported(folder, &["cuSOLVER 1.1.1: nvidia/cusolver/", "with nvidia/cusparse/lib/libcusparse.so.12"]);
    });
}
