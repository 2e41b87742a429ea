//! The tensor and the op set of tapegrad. Depend on `tapegrad`, which re-exports all that is meant for users.

mod args;
mod autocast;
mod backend;
mod call;
mod cast_cache;
mod data;
mod device;
mod error;
mod generator;
mod index;
mod limits;
#[doc(hidden)]
pub mod lost_write;
mod modes;
pub mod ops;
mod primitive;
mod print;
mod profile;
mod program;
mod promise;
mod scalar;
#[doc(hidden)]
pub mod seam;
mod storage;
mod supplied;
mod tensor;
mod threads;
mod trace;
mod tree;

pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use rand_core;
pub use tapegrad_core::DType;

pub use args::{AsTensor, Dim, Dims, Int, Ints, Keep, Setting, Shape};
pub use autocast::{autocast, autocast_dtype};
pub use data::{Data, Element};
pub use device::{Device, MemoryStats};
pub use error::{Error, ErrorKind, Result};
pub use generator::{Generator, manual_seed};
pub use index::{Ellipsis, Index, NewAxis};
pub use limits::{FloatInfo, IntegerInfo, finfo, iinfo};
pub use ops::*;
pub use print::{PrintOptions, set_printoptions};
pub use profile::{Profile, ProfileRecord, profile};
pub use program::{CompileOptions, Plan, Program, compile, compile_with, explain};
pub use scalar::Scalar;
pub use tensor::Tensor;
pub use threads::{get_num_threads, set_num_threads};
pub use tree::{AsTree, Branch, Join, SelectedTrees, Tree, ZipOptions};
