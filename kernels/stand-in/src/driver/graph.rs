//! CUDA graphs, as far as they are chains.

use std::sync::Arc;

use cudarc::driver::sys::CUDA_KERNEL_NODE_PARAMS as KernelNode;
use cudarc::driver::sys::CUresult::*;

use super::Function;
use super::stream::{Stream, Work};
use crate::{SUCCESS, Status, answer, leak, trace};

/// The work of each node. An executable is a copy of its graph.
type Graph = Vec<Vec<Work>>;
/// A node's position in its graph, counted from one.
type Node = usize;

unsafe fn work_of(node: &KernelNode) -> Option<Vec<Work>> {
    let grid = [node.gridDimX, node.gridDimY, node.gridDimZ];
    let block = [node.blockDimX, node.blockDimY, node.blockDimZ];
    (*node.func.cast::<Function>()).work(grid, block, node.extra.cast()).map(|work| vec![work])
}

unsafe fn add(to: &mut Node, graph: &mut Graph, before: *const Node, count: usize, work: Option<Vec<Work>>) -> Status {
    assert!(count == usize::from(!graph.is_empty()) && (count == 0 || *before == graph.len()), "a graph is a chain");
    let Some(work) = work else { return CUDA_ERROR_INVALID_VALUE as Status };
    graph.push(work);
    answer(to, graph.len())
}

fn replace(graph: &mut Graph, node: Node, work: Option<Vec<Work>>, what: &str) -> Status {
    trace::write("update", &[("of", &what)]);
    match work.filter(|work| work.len() == graph[node - 1].len()) {
        Some(work) => answer(&mut graph[node - 1], work),
        None => CUDA_ERROR_INVALID_VALUE as Status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(to: &mut *mut Graph, _flags: u32) -> Status {
    leak(to, Graph::new())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode_v2(
    to: &mut Node,
    graph: &mut Graph,
    before: *const Node,
    count: usize,
    kernel: &KernelNode,
) -> Status {
    add(to, graph, before, count, work_of(kernel))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddChildGraphNode(
    to: &mut Node,
    graph: &mut Graph,
    before: *const Node,
    count: usize,
    child: &Graph,
) -> Status {
    add(to, graph, before, count, Some(child.concat()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: &Stream, _mode: u32) -> Status {
    assert!(stream.captured.lock().replace(Vec::new()).is_none(), "a capture is under way");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: &Stream, to: &mut *mut Graph) -> Status {
    leak(to, vec![stream.captured.lock().take().expect("a capture is under way")])
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(to: &mut *mut Graph, graph: &Graph, _flags: u64) -> Status {
    leak(to, graph.clone())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    executable: &mut Graph,
    node: Node,
    kernel: &KernelNode,
) -> Status {
    replace(executable, node, work_of(kernel), "kernel")
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecChildGraphNodeSetParams(executable: &mut Graph, node: Node, child: &Graph) -> Status {
    replace(executable, node, Some(child.concat()), "library call")
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: &Graph, stream: &Stream) -> Status {
    trace::write("graph", &[("nodes", &executable.len())]);
    let all = executable.concat();
    stream.push(Arc::new(move || all.iter().try_for_each(|work| work())))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(_graph: Box<Graph>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(_executable: Box<Graph>) -> Status {
    SUCCESS
}
