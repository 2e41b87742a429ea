//! Calls into cuDNN, which is optional. The graphs come ready from `dnn.rs`.

mod descriptor;
mod operations;
mod plan;

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR;
use cudarc::cudnn::sys::{self, cudnnStatus_t};
use parking_lot::{MappedMutexGuard, MutexGuard};
use tapegrad_core::{DType, Error, Result};

use self::descriptor::Descriptor;
use self::plan::{KernelCaches, Plan};
use super::command::{Command, LibraryCall};
use super::{Gpu, Handle, wait};
use crate::dnn::{Graph, Structure};
use crate::library::{Library, call, version};
use crate::{Context, OnDevice, Path};

pub(super) static CUDNN: Library = Library {
    title: "cuDNN",
    stems: &["cudnn"],
    parts: &["cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_heuristic", "cudnn_ext", "cudnn_engines_*"],
    dependencies: &[],
    symbols: "cudnnGetVersion cudnnCreate cudnnSetStream cudnnBackendCreateDescriptor cudnnBackendDestroyDescriptor \
        cudnnBackendSetAttribute cudnnBackendGetAttribute cudnnBackendFinalize cudnnBackendExecute",
    version: |library| version::by_properties(library, "cudnnGetProperty"),
    remedy: "install cuDNN 9",
    outcome: OnceLock::new(),
};

/// When this many graphs are remembered, all are forgotten.
const MOST_PLANS: usize = 4096;

pub(super) struct Cudnn {
    handle: Handle<sys::cudnnContext>,
    /// It is `None` where no engine will do.
    plans: HashMap<Structure, Option<Arc<Plan>>>,
    kernels: KernelCaches,
}

impl Context {
    /// The version of cuDNN, as 91900 for 9.19, if it is installed and in use.
    pub(crate) fn cudnn_version(&self) -> Option<usize> {
        self.uses_libraries.then(installed_version).flatten()
    }

    /// Queues a graph, which takes about as long as an element-wise kernel on so many `elements`. Returns false if
    /// cuDNN has no engine for it whose results repeat, and that needs at most `most_workspace` bytes.
    pub(crate) fn run_graph(&'static self, graph: Graph, most_workspace: usize, elements: usize) -> Result<bool> {
        let Graph { structure, mut bindings } = graph;
        let Some(plan) = self.plan_graph(structure, most_workspace)? else { return Ok(false) };
        let workspace = self.empty(DType::U8, &[plan.workspace])?;
        bindings.push(workspace.address());
        let call = LibraryCall {
            plan: Arc::as_ptr(&plan).addr(),
            arguments: bindings.clone(),
            run: Box::new(move |stream| {
                let cudnn = self.gpu.cudnn()?;
                // SAFETY: the handle is live, and is this thread's while the lock is held.
                check(unsafe { call!(CUDNN, cudnnSetStream(cudnn.handle.0, stream.cast())) })?;
                plan.run(cudnn.handle.0, &bindings)
            }),
        };
        self.note(Path::Cudnn);
        self.submit(Command::Library(call), elements)?;
        Ok(true)
    }

    fn plan_graph(&self, structure: Structure, most_workspace: usize) -> Result<Option<Arc<Plan>>> {
        let mut cudnn = self.gpu.cudnn()?;
        if let Some(plan) = cudnn.plans.get(&structure) {
            return Ok(plan.clone());
        }
        if cudnn.plans.len() >= MOST_PLANS {
            // A plan owns its kernels, which may still be running.
            wait(self.gpu.stream.0)?;
            cudnn.plans.clear();
        }
        let Cudnn { handle, plans, kernels } = &mut *cudnn;
        let plan = Plan::new(handle.0, &structure, kernels, most_workspace).map(Arc::new);
        plans.insert(structure, plan.clone());
        Ok(plan)
    }
}

fn installed_version() -> Option<usize> {
    // SAFETY: the library is open, and the function only returns a number.
    CUDNN.open().ok().map(|_| unsafe { call!(CUDNN, cudnnGetVersion()) })
}

impl Gpu {
    fn cudnn(&self) -> Result<MappedMutexGuard<'_, Cudnn>> {
        CUDNN.open()?;
        self.enter()?;
        let mut slot = self.cudnn.lock();
        if slot.is_none() {
            let mut handle = ptr::null_mut();
            // SAFETY: the library is open, and writes one pointer.
            check(unsafe { call!(CUDNN, cudnnCreate(&mut handle)) })?;
            *slot = Some(Cudnn { handle: Handle(handle), plans: HashMap::new(), kernels: HashMap::new() });
        }
        Ok(MutexGuard::map(slot, |slot| slot.as_mut().expect("it has been made")))
    }

    /// cuDNN's description of this GPU, as JSON, if it is installed and new enough to give one.
    pub(crate) fn cudnn_description(&self) -> Result<Option<String>> {
        if installed_version() < Some(90_800) {
            return Ok(None);
        }
        let cudnn = self.cudnn()?;
        let device = Descriptor::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?
            .with(CUDNN_ATTR_DEVICEPROP_HANDLE, &[cudnn.handle.0])?
            .finish()?;
        let text = device.list::<u8>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION)?;
        Ok(Some(String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned()))
    }
}

fn check(status: cudnnStatus_t) -> Result<()> {
    match status {
        cudnnStatus_t::CUDNN_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuDNN reports {failure:?}"))),
    }
}
