//! CUDA graphs for the sequences of commands that repeat.
//!
//! A graph is found by the kernels and plans of its commands alone. Arguments that differ from its last launch are
//! written into its nodes first, so a learning rate, a random counter or a new batch's address can never be stale.

use std::collections::HashMap;
use std::ptr;

use cudarc::driver::sys::{self, CUstream};
use tapegrad_core::Result;

use super::command::{Command, LibraryCall};
use super::{DRIVER, Gpu, Handle, check, output, wait};
use crate::library::call;

/// Fewer commands than this are launched as quickly one by one.
const FEWEST_COMMANDS: usize = 4;
/// When this many sequences are remembered, those without a graph are forgotten, and if that is not half of them, all.
const MOST_SEQUENCES: usize = 256;

const ACTION: &str = "prepare a graph";

#[derive(Default)]
pub(super) struct Replays(HashMap<Vec<usize>, State>);

enum State {
    /// Building a graph takes many times as long as launching its commands, so it waits for their second coming.
    SeenOnce,
    Built(Replay),
    /// The driver or a library would not have it.
    Refused,
}

impl Replays {
    /// The graph that does what `commands` do, or else the commands themselves.
    pub(super) fn graph_of(&mut self, gpu: &Gpu, commands: Vec<Command>) -> std::result::Result<&Replay, Vec<Command>> {
        if commands.len() < FEWEST_COMMANDS {
            return Err(commands);
        }
        let kinds: Vec<usize> = commands.iter().map(Command::kind).collect();
        if !self.0.contains_key(&kinds) {
            self.make_room(gpu);
            self.0.insert(kinds, State::SeenOnce);
            return Err(commands);
        }
        let state = self.0.get_mut(&kinds).expect("it was just found");
        let replay = match std::mem::replace(state, State::Refused) {
            State::SeenOnce => Replay::build(gpu, &commands).ok(),
            State::Built(replay) => replay.update(gpu, &commands).ok().map(|()| replay),
            State::Refused => None,
        };
        let Some(mut replay) = replay else { return Err(commands) };
        replay.commands = commands;
        *state = State::Built(replay);
        let State::Built(replay) = state else { unreachable!("it was just stored") };
        Ok(replay)
    }

    fn make_room(&mut self, gpu: &Gpu) {
        if self.0.len() < MOST_SEQUENCES {
            return;
        }
        self.0.retain(|_, state| matches!(state, State::Built(_)));
        // A graph may be the last owner of a plan that is still running.
        if self.0.len() > MOST_SEQUENCES / 2 && wait(gpu.stream.0).is_ok() {
            self.0.clear();
        }
    }
}

/// A chain of nodes, one for each command.
pub(super) struct Replay {
    executable: Handle<sys::CUgraphExec_st>,
    /// What the executable was made from. Its nodes stand for the executable's.
    _graph: Graph,
    nodes: Vec<Handle<sys::CUgraphNode_st>>,
    /// What the nodes do now.
    commands: Vec<Command>,
}

impl Replay {
    fn build(gpu: &Gpu, commands: &[Command]) -> Result<Self> {
        // SAFETY: the driver writes one pointer.
        let graph =
            Graph(Handle(output(ACTION, ptr::null_mut(), |to| unsafe { call!(DRIVER, cuGraphCreate(to, 0)) })?));
        let mut nodes: Vec<Handle<_>> = Vec::new();
        for command in commands {
            let before = nodes.last().map(|node| node.0);
            let (list, count) = before.as_ref().map_or((ptr::null(), 0), |node| (ptr::from_ref(node), 1));
            let mut node = ptr::null_mut();
            // SAFETY: the graph is live, the list has `count` of its nodes, and the driver copies what it is given.
            let status = unsafe {
                match command {
                    Command::Launch(launch) => launch.as_node(|kernel| {
                        call!(DRIVER, cuGraphAddKernelNode_v2(&mut node, graph.0.0, list, count, kernel))
                    }),
                    Command::Library(call) => {
                        let child = Graph::capture(gpu, call)?;
                        call!(DRIVER, cuGraphAddChildGraphNode(&mut node, graph.0.0, list, count, child.0.0))
                    }
                }
            };
            check(ACTION, status)?;
            nodes.push(Handle(node));
        }
        // SAFETY: the graph is live.
        let instantiate = |to: &mut _| unsafe { call!(DRIVER, cuGraphInstantiateWithFlags(to, graph.0.0, 0)) };
        let executable = Handle(output(ACTION, ptr::null_mut(), instantiate)?);
        Ok(Self { executable, _graph: graph, nodes, commands: Vec::new() })
    }

    /// Gives the nodes the arguments of `commands`. A launch that is already queued keeps the old ones.
    fn update(&self, gpu: &Gpu, commands: &[Command]) -> Result<()> {
        let executable = self.executable.0;
        for ((node, old), new) in self.nodes.iter().zip(&self.commands).zip(commands) {
            // SAFETY: the node is of the graph that the executable was made from, and has the command's kind.
            let status = unsafe {
                match new {
                    _ if new.has_arguments_of(old) => continue,
                    Command::Launch(launch) => launch
                        .as_node(|kernel| call!(DRIVER, cuGraphExecKernelNodeSetParams_v2(executable, node.0, kernel))),
                    Command::Library(call) => {
                        let child = Graph::capture(gpu, call)?;
                        call!(DRIVER, cuGraphExecChildGraphNodeSetParams(executable, node.0, child.0.0))
                    }
                }
            };
            check(ACTION, status)?;
        }
        Ok(())
    }

    pub(super) fn launch(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the executable is live, and its nodes have the arguments of commands that were sound to issue.
        check("launch a graph", unsafe { call!(DRIVER, cuGraphLaunch(self.executable.0, stream)) })
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // SAFETY: it is live, and is not used again. The driver frees it once its launches are done.
        unsafe { call!(DRIVER, cuGraphExecDestroy(self.executable.0)) };
    }
}

struct Graph(Handle<sys::CUgraph_st>);

impl Graph {
    /// The kernels that a library's call launches, which do not run.
    fn capture(gpu: &Gpu, call: &LibraryCall) -> Result<Self> {
        let stream = gpu.capture_stream.0;
        // In any other mode, a call of another thread's could spoil the capture.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the caller holds the queue, so nothing else uses this stream. The capture ends whatever the call
        // does.
        unsafe {
            check(ACTION, call!(DRIVER, cuStreamBeginCapture_v2(stream, mode)))?;
            let outcome = (call.run)(stream);
            let graph = output(ACTION, ptr::null_mut(), |to| call!(DRIVER, cuStreamEndCapture(stream, to)));
            outcome.and(graph.map(|graph| Self(Handle(graph))))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is live, and is not used again.
        unsafe { call!(DRIVER, cuGraphDestroy(self.0.0)) };
    }
}
