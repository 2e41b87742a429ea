//! What the workspace's other crates need beyond the public API. It may change in any release.

pub use tapegrad_core as core;
pub use tapegrad_cpu as kernels;

pub use crate::args::{Axes, IntList, OptionalTensor, Sealed};
pub use crate::backend::condition::Condition;
pub use crate::backend::families::Link;
pub use crate::backend::nccl::Nccl;
pub use crate::call::{apply_linked as apply, apply_many_linked as apply_many, host_array};
pub use crate::modes::{AutocastPause, Event, Finally, Modes, eagerly, hide_draws, observe, trace_draws};
pub use crate::ops::create::distributions::{log_gamma_draws, require};
pub use crate::ops::elementwise::promotion::{elementwise, epsilon, result_type};
pub use crate::ops::index::sparse_rows::add_rows;
pub use crate::ops::linalg::sparse_by_lookup::sparse_product_by_lookup;
pub use crate::ops::shape::convert::{arranged, order};
pub use crate::primitive::*;
pub use crate::program::{Instruction, Operand, Value};
pub use crate::promise::Recorder;
pub use crate::storage::{NO_VALUES_ON_META, ViewKey};
pub use crate::supplied::supplied;
pub use crate::tensor::absent;
pub use crate::trace::{Call, Identity, Trace, replace_trace, trace};
