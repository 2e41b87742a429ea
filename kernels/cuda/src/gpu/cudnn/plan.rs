//! Chooses one of cuDNN's engines for a graph, and runs it.
//!
//! Engines are taken in the order of cuDNN's heuristics and never timed, so a program makes the same choices each run.

use std::collections::HashMap;
use std::ffi::c_void;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{self, *};
use cudarc::cudnn::sys::{self, cudnnBackendNumericalNote_t::*};
use tapegrad_core::{DType, Result};

use super::descriptor::{Descriptor, Note};
use super::operations::{OperationGraph, unique_id};
use super::{CUDNN, check};
use crate::dnn::{Place, Structure};
use crate::library::call;

/// For each family of graphs, the kernels that have been compiled for it.
pub(super) type KernelCaches = HashMap<Vec<usize>, (Descriptor, OperationGraph)>;

pub(super) struct Plan {
    descriptor: Descriptor,
    _config: Descriptor,
    _graph: OperationGraph,
    /// Each tensor that is not virtual, and whether its value is on the host.
    bound: Vec<(i64, bool)>,
    /// In bytes.
    pub(super) workspace: usize,
}

/// What a search for a plan goes by.
struct Search<'a> {
    handle: sys::cudnnHandle_t,
    structure: &'a Structure,
    most_workspace: usize,
}

impl Plan {
    /// It is `None` if cuDNN has no engine that will do. It reports that through errors of many kinds, at any stage.
    pub(super) fn new(
        handle: sys::cudnnHandle_t,
        structure: &Structure,
        kernels: &mut KernelCaches,
        most_workspace: usize,
    ) -> Option<Self> {
        let search = Search { handle, structure, most_workspace };
        let mut with_shared_kernels = |family: &Vec<usize>| {
            if !kernels.contains_key(family) {
                kernels.insert(family.clone(), search.kernel_cache().ok()?);
            }
            search.run(Some(&kernels[family].0))
        };
        structure.family.as_ref().and_then(&mut with_shared_kernels).or_else(|| search.run(None))
    }

    /// `arguments` are the graph's bindings, and then the address of the workspace.
    pub(super) fn run(&self, handle: sys::cudnnHandle_t, arguments: &[u64]) -> Result<()> {
        let (&workspace, bindings) = arguments.split_last().expect("there is a workspace");
        let values: Vec<f32> = bindings.iter().map(|&bits| f32::from_bits(bits as u32)).collect();
        let pointer = |(index, &(_, is_on_host)): (usize, &(i64, bool))| match is_on_host {
            true => (&raw const values[index]).cast_mut().cast(),
            false => bindings[index] as *mut c_void,
        };
        let ids: Vec<i64> = self.bound.iter().map(|&(id, _)| id).collect();
        let pointers: Vec<*mut c_void> = self.bound.iter().enumerate().map(pointer).collect();
        let data = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &ids)?
            .with(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointers)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[workspace as *mut c_void])?
            .finish()?;
        // SAFETY: the graph describes the arrays, and the workspace has the size that was asked for. The host's values
        // are read before the call returns.
        check(unsafe { call!(CUDNN, cudnnBackendExecute(handle, self.descriptor.link().0, data.link().0)) })
    }
}

impl Search<'_> {
    fn kernel_cache(&self) -> Result<(Descriptor, OperationGraph)> {
        let graph = OperationGraph::new(self.handle, self.structure, true)?;
        let cache = Descriptor::new(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)?
            .with(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, &[graph.whole.link()])?;
        Ok((cache.finish()?, graph))
    }

    fn run(&self, kernels: Option<&Descriptor>) -> Option<Plan> {
        let graph = OperationGraph::new(self.handle, self.structure, kernels.is_some()).ok()?;
        let modes = [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK].into_iter();
        let configs = modes.flat_map(|mode| proposals(&graph, mode).unwrap_or_default());
        let (descriptor, workspace, config) =
            configs.filter(|config| self.is_exact(config) == Ok(true)).find_map(|config| {
                let (descriptor, workspace) = self.build(&config, kernels).ok()?;
                (workspace <= self.most_workspace).then_some((descriptor, workspace, config))
            })?;
        let stored = self.structure.tensors.iter().enumerate().filter(|(_, tensor)| tensor.place != Place::Virtual);
        let bound = stored.map(|(id, tensor)| (unique_id(id), tensor.place == Place::Host)).collect();
        Some(Plan { descriptor, _config: config, _graph: graph, bound, workspace })
    }

    /// Whether an engine's results repeat, and are rounded no more than the user allows.
    fn is_exact(&self, config: &Descriptor) -> Result<bool> {
        let mut engine = [Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?];
        config.read(CUDNN_ATTR_ENGINECFG_ENGINE, &mut engine)?;
        let notes = engine[0].list::<Note>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?;
        let has = |note: sys::cudnnBackendNumericalNote_t| notes.contains(&Note(note as u32));
        // Tensor cores take f32 only as TF32.
        let needs_all_bits = self.structure.tensors[0].dtype == DType::F32 && !self.structure.tf32;
        Ok(!(has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
            || has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)
            || has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)
            || (has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && needs_all_bits)))
    }

    /// The plan for an engine, and its workspace.
    fn build(&self, config: &Descriptor, kernels: Option<&Descriptor>) -> Result<(Descriptor, usize)> {
        let mut plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[self.handle])?
            .with(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[config.link()])?;
        if let Some(kernels) = kernels {
            plan = plan.with(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, &[kernels.link()])?;
        }
        let plan = plan.finish()?;
        let mut workspace = [0i64];
        plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &mut workspace)?;
        Ok((plan, workspace[0] as usize))
    }
}

/// The configured engines that cuDNN proposes, best first.
fn proposals(graph: &OperationGraph, mode: cudnnBackendHeurMode_t) -> Result<Vec<Descriptor>> {
    let heuristics = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &[graph.whole.link()])?
        .with(CUDNN_ATTR_ENGINEHEUR_MODE, &[mode])?
        .finish()?;
    let most = heuristics.read::<Descriptor>(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut [])?;
    let configs = (0..most).map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    let mut configs = configs.collect::<Result<Vec<_>>>()?;
    let count = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut configs)?;
    configs.truncate(count);
    Ok(configs)
}
