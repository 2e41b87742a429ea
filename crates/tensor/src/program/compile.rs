//! The scope in which ops are fused.

use std::sync::Arc;

use super::Plan;
use super::recording::Recording;
use crate::Result;
use crate::modes::Modes;
use crate::promise::Recorder;

/// The options of [`compile_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CompileOptions {
    fewest_elements: usize,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { fewest_elements: 1 << 13 }
    }
}

impl CompileOptions {
    /// On the CPU, a chain of ops is fused only if it starts from a tensor with at least this many elements. Smaller
    /// ones stay in the first-level cache anyway, and planning for them would take longer than running them.
    ///
    /// Default: `8192`.
    pub fn fewest_elements(mut self, count: usize) -> Self {
        self.fewest_elements = count;
        self
    }
}

/// Runs `body` with its ops fused where that saves passes over memory. On the CPU every result has the bits that it
/// would have without this, so it is only ever a question of speed.
///
/// `body` is called every time, and may branch, read values and meet new shapes. Its element-wise ops are recorded, and
/// run together when a value is needed or the scope ends. Scopes nest.
///
/// ```
/// # use tapegrad_tensor::*;
/// let x = Tensor::randn([512, 512])?;
/// let swish = |x: &Tensor| x.mul(1.5)?.sigmoid()?.mul(x);
/// assert!(compile(|| swish(&x))?.equal(swish(&x)?)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("jit", "fuse"))]
pub fn compile<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    compile_with(|options| options, body)
}

/// [`compile`] with options. Within another scope, that one's hold.
pub fn compile_with<R>(
    options: impl FnOnce(CompileOptions) -> CompileOptions,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if Modes::read(|modes| modes.recorder.is_some()) {
        return body();
    }
    record(&Arc::new(Recording::new(options(CompileOptions::default()).fewest_elements, false)), body)
}

/// Runs `body` as [`compile`] does, and also returns the plan of each program that was run.
///
/// ```
/// # use tapegrad_tensor::*;
/// let x = Tensor::randn([512, 512])?;
/// let (_, plans) = explain(|| x.exp()?.add(&x)?.sum(..))?;
/// assert_eq!(plans[0].program().to_string().lines().nth(2), Some("t2: f32[512, 512] = add t1 t0"));
/// assert_eq!(plans[0].pass_count(), 1);
/// println!("{}", plans[0]);
/// # Ok::<(), Error>(())
/// ```
pub fn explain<R>(body: impl FnOnce() -> Result<R>) -> Result<(R, Vec<Plan>)> {
    let recording = Arc::new(Recording::new(CompileOptions::default().fewest_elements, true));
    let result = record(&recording, body)?;
    Ok((result, recording.plans.iter().flat_map(|plans| std::mem::take(&mut *plans.lock())).collect()))
}

/// After a panic, what is still pending is run by whoever reads it.
fn record<R>(recording: &Arc<Recording>, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let recorder = Arc::clone(recording) as Arc<dyn Recorder>;
    in_graphs(|| {
        let result = Modes::changed(|modes| modes.recorder = Some(recorder), body);
        // An op that was put off came before whatever ended the body.
        recording.catch_up().and(result)
    })
}

/// Lets a GPU take the kernels of `body` as a CUDA graph, if it has seen them before.
fn in_graphs<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    std::cfg_select! {
        feature = "cuda" => {
            let (result, issued) = tapegrad_cuda::hold(body);
            issued?;
            result
        }
        _ => body(),
    }
}
