//! Calls into NCCL, which only jobs with several GPUs need.
//!
//! The few functions are declared here rather than through `cudarc`, whose bindings to NCCL we do not build.

mod watchdog;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{CUstream, CUstream_st};
use tapegrad_core::ops::collective::Collective;
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Error, Result};

use self::watchdog::Watchdog;
use super::{Event, Handle, new_stream, wait};
use crate::library::{Library, version};
use crate::{Array, Context, OnDevice};

/// What the ranks of a communicator find each other by: an `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Id(pub [u8; 128]);

type Comm = *mut c_void;
/// From, to, count and type, and then a reduction or a root.
type Exchange = unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, Comm, CUstream) -> c_int;

macro_rules! functions {
    ($($field:ident $symbol:literal: $type:ty,)*) => {
        pub(super) static LIBRARY: Library = Library {
            title: "NCCL",
            stems: &["nccl"],
            parts: &[],
            dependencies: &[],
            symbols: concat!($($symbol, " "),*),
            version: version::of_nccl,
            remedy: "install NCCL 2, or the Python package nvidia-nccl-cu13",
            outcome: OnceLock::new(),
        };

        struct Nccl {
            $($field: $type,)*
        }

        static NCCL: LazyLock<Result<Nccl>> = LazyLock::new(|| {
            let loaded = LIBRARY.open()?;
            // SAFETY: the types are those of `nccl.h`.
            unsafe { Ok(Nccl { $($field: loaded.get($symbol).expect("opening the library checks its symbols"),)* }) }
        });
    };
}

functions! {
    error_string "ncclGetErrorString": unsafe extern "C" fn(c_int) -> *const c_char,
    unique_id "ncclGetUniqueId": unsafe extern "C" fn(*mut Id) -> c_int,
    init_rank "ncclCommInitRank": unsafe extern "C" fn(*mut Comm, c_int, Id, c_int) -> c_int,
    destroy "ncclCommDestroy": unsafe extern "C" fn(Comm) -> c_int,
    abort "ncclCommAbort": unsafe extern "C" fn(Comm) -> c_int,
    async_error "ncclCommGetAsyncError": unsafe extern "C" fn(Comm, *mut c_int) -> c_int,
    broadcast "ncclBroadcast": Exchange,
    all_reduce "ncclAllReduce": Exchange,
    reduce_scatter "ncclReduceScatter": Exchange,
    group_start "ncclGroupStart": unsafe extern "C" fn() -> c_int,
    group_end "ncclGroupEnd": unsafe extern "C" fn() -> c_int,
    send "ncclSend": unsafe extern "C" fn(*const c_void, usize, c_int, c_int, Comm, CUstream) -> c_int,
    receive "ncclRecv": unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, Comm, CUstream) -> c_int,
    all_gather "ncclAllGather": unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, Comm, CUstream) -> c_int,
}

impl Nccl {
    fn get() -> Result<&'static Self> {
        NCCL.as_ref().map_err(Clone::clone)
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: every status has a static text.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(Error::Device(format!("NCCL reports: {cause}")))
    }
}

/// One GPU's end of a group of GPUs. Its collectives run on a stream of their own, beside the kernels.
pub struct Communicator {
    nccl: &'static Nccl,
    context: &'static Context,
    ranks: usize,
    comm: Handle<c_void>,
    stream: Handle<CUstream_st>,
    event: Event,
    watchdog: Watchdog,
    /// What the stream may still be using. The pool must not get it back before the kernels have waited for that.
    in_use: Vec<Array>,
}

impl Communicator {
    /// Makes this GPU `rank` of `ranks`, all of which must call this. `share` gives every rank the id that rank 0
    /// passes to it.
    ///
    /// If NCCL reports an error, or a collective is not done after `timeout`, all are aborted. Their results may have
    /// been used by then, so every later wait for this GPU fails.
    pub fn open<E: From<Error>>(
        context: &'static Context,
        [rank, ranks]: [usize; 2],
        timeout: Duration,
        share: impl FnOnce(Id) -> std::result::Result<Id, E>,
    ) -> std::result::Result<Self, E> {
        let nccl = Nccl::get()?;
        let mut id = Id([0; 128]);
        let mut comm = ptr::null_mut();
        context.gpu.enter()?;
        let stream = new_stream()?;
        let event = Event::new()?;
        if rank == 0 {
            // SAFETY: the function writes one id.
            nccl.check(unsafe { (nccl.unique_id)(&mut id) })?;
        }
        let id = share(id)?;
        context.gpu.enter()?;
        // SAFETY: this thread points at the GPU, and the function writes one pointer.
        nccl.check(unsafe { (nccl.init_rank)(&mut comm, ranks as c_int, id, rank as c_int) })?;
        let watchdog = Watchdog::start(nccl, context, Handle(comm), timeout)?;
        Ok(Self { nccl, context, ranks, comm: Handle(comm), stream, event, watchdog, in_use: Vec::new() })
    }

    /// Queues a collective behind the kernels that are queued so far. No kernel may use the result before
    /// [`finish`](Self::finish).
    pub fn start(&mut self, collective: Collective, input: &Array) -> Result<Array> {
        if input.context() != self.context {
            let [own, other] = [self.context, input.context()].map(Context::ordinal);
            return Err(Error::Device(format!(
                "a rank uses one GPU: this one has used GPU {own}, and now GPU {other}"
            )));
        }
        let input = input.contiguous()?;
        let output = self.context.empty(input.dtype, &[collective.output_len(input.numel(), self.ranks)])?;
        self.event.order(self.context.stream()?, self.stream.0)?;
        self.in_use.extend([input.clone(), output.clone()]);
        self.watchdog.watch(self.stream.0, || self.queue(collective, &input, &output))?;
        Ok(output)
    }

    fn queue(&self, collective: Collective, input: &Array, output: &Array) -> Result<()> {
        let nccl = self.nccl;
        let from = input.address() as *const c_void;
        let to = output.address() as *mut c_void;
        let comm = self.comm.0;
        let stream = self.stream.0;
        let bytes = input.numel() * input.dtype.size();
        let reduce = |function: Exchange, op| {
            // SAFETY: both arrays are dense, have the lengths that the collective calls for, and are held.
            unsafe { function(from, to, output.numel(), data_type(output.dtype), reduction(op), comm, stream) }
        };
        nccl.check(match collective {
            // SAFETY: as above.
            Collective::Broadcast(root) => unsafe {
                (nccl.broadcast)(from, to, bytes, BYTE, root as c_int, comm, stream)
            },
            // SAFETY: as above.
            Collective::AllGather => unsafe { (nccl.all_gather)(from, to, bytes, BYTE, comm, stream) },
            // SAFETY: as above. A group that has been started is ended, whatever has failed in it.
            Collective::AllToAll => unsafe {
                let part = bytes / self.ranks;
                nccl.check((nccl.group_start)())?;
                let queued = (0..self.ranks).try_for_each(|peer| {
                    nccl.check((nccl.send)(
                        from.wrapping_byte_add(peer * part),
                        part,
                        BYTE,
                        peer as c_int,
                        comm,
                        stream,
                    ))?;
                    nccl.check((nccl.receive)(
                        to.wrapping_byte_add(peer * part),
                        part,
                        BYTE,
                        peer as c_int,
                        comm,
                        stream,
                    ))
                });
                let status = (nccl.group_end)();
                queued?;
                status
            },
            Collective::AllReduce(op) => reduce(nccl.all_reduce, op),
            Collective::ReduceScatter(op) => reduce(nccl.reduce_scatter, op),
        })
    }

    /// Makes later kernels wait for the collectives that have been started. The host does not wait.
    pub fn finish(&mut self) -> Result<()> {
        self.event.order(self.stream.0, self.context.stream()?)?;
        self.in_use.clear();
        Ok(())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // The watchdog still guards this wait. It fails only when the device is lost, and then nothing is left to
        // destroy.
        let is_done = self.finish().and_then(|()| wait(self.stream.0)).is_ok();
        if self.watchdog.stop() && is_done {
            // SAFETY: the communicator has not been aborted, and is not used again.
            unsafe { (self.nccl.destroy)(self.comm.0) };
        }
    }
}

/// `ncclUint8`.
const BYTE: c_int = 1;

/// An `ncclDataType_t`.
fn data_type(dtype: DType) -> c_int {
    match dtype {
        DType::I64 => 4,
        DType::F16 => 6,
        DType::F32 => 7,
        DType::F64 => 8,
        DType::BF16 => 9,
        other => unreachable!("{other} is widened before it is reduced"),
    }
}

/// An `ncclRedOp_t`.
fn reduction(op: Op) -> c_int {
    match op {
        Op::Sum => 0,
        Op::Prod => 1,
        Op::Max => 2,
        Op::Min => 3,
    }
}
