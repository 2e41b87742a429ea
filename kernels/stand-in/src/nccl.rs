//! NCCL between threads of one process. As on a GPU, a collective waits for its peers until it is aborted.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use num_complex::Complex64;
use parking_lot::{Condvar, Mutex};
use tapegrad_core::DType;

use crate::driver::memory::{self, Address};
use crate::driver::stream::Stream;
use crate::values::{Strided, nth};
use crate::{SUCCESS, Status, answer, leak};

/// `ncclRemoteError`.
const REMOTE_ERROR: Status = 6;

#[repr(C)]
struct Id([u64; 16]);

/// What the ranks of a communicator share.
#[derive(Default)]
struct Group {
    /// The messages on their way, by their senders and receivers.
    mail: Mutex<HashMap<[usize; 2], VecDeque<Vec<u8>>>>,
    change: Condvar,
    /// Whether a rank has left, which the others hear of as of a broken connection.
    is_broken: AtomicBool,
}

struct Communicator {
    group: Arc<Group>,
    rank: usize,
    ranks: usize,
    is_aborted: AtomicBool,
}

impl Communicator {
    fn send(&self, peer: usize, from: Address, len: usize) {
        self.group.mail.lock().entry([self.rank, peer]).or_default().push_back(memory::bytes(from, len).to_vec());
        self.group.change.notify_all();
    }

    /// After an abort, the bytes stay as they are.
    fn receive(&self, peer: usize, to: Address, len: usize) {
        let mut mail = self.group.mail.lock();
        while !self.is_aborted.load(SeqCst) {
            match mail.entry([peer, self.rank]).or_default().pop_front() {
                Some(message) => return memory::bytes(to, len).copy_from_slice(&message),
                None => self.group.change.wait(&mut mail),
            }
        }
    }

    /// Combines what each rank sends this one. A rank's part for `peer` starts `peer * step` elements on.
    fn reduce(&self, from: Address, to: &Strided, step: usize, op: u32) {
        let len = to.layout.numel() * to.dtype.size();
        (0..self.ranks).for_each(|peer| self.send(peer, nth(from, to.dtype, step, peer), len));
        let parts = (0..self.ranks).map(|peer| {
            self.receive(peer, to.address, len);
            to.numbers().iter().map(|value| value.re).collect::<Vec<_>>()
        });
        let combine: fn(f64, f64) -> f64 = [|a, b| a + b, |a, b| a * b, f64::max, f64::min][op as usize];
        let total = parts.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| combine(a, b)).collect());
        to.set_numbers(&total.into_iter().flatten().map(Complex64::from).collect::<Vec<_>>());
    }
}

/// From an `ncclDataType_t`.
fn dtype_of(code: u32) -> DType {
    match code {
        1 => DType::U8,
        4 => DType::I64,
        6 => DType::F16,
        7 => DType::F32,
        8 => DType::F64,
        9 => DType::BF16,
        _ => panic!("there is no data type {code}"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_status: Status) -> *const c_char {
    c"remote process exited".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(to: &mut Id) -> Status {
    static MADE: AtomicU64 = AtomicU64::new(1);
    answer(to, Id([MADE.fetch_add(1, SeqCst); 16]))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(to: &mut *mut Communicator, ranks: u32, id: Id, rank: u32) -> Status {
    static GROUPS: Mutex<BTreeMap<[u64; 16], Arc<Group>>> = Mutex::new(BTreeMap::new());
    let group = Arc::clone(GROUPS.lock().entry(id.0).or_default());
    leak(to, Communicator { group, rank: rank as usize, ranks: ranks as usize, is_aborted: false.into() })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(communicator: &Communicator) -> Status {
    assert!(!communicator.is_aborted.swap(true, SeqCst), "a communicator is freed twice");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(communicator: &Communicator) -> Status {
    let _mail = communicator.group.mail.lock();
    communicator.group.is_broken.store(true, SeqCst);
    communicator.group.change.notify_all();
    ncclCommDestroy(communicator)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(communicator: &Communicator, to: &mut Status) -> Status {
    assert!(!communicator.is_aborted.load(SeqCst), "a communicator is used after its end");
    answer(to, if communicator.group.is_broken.load(SeqCst) { REMOTE_ERROR } else { SUCCESS })
}

type Comm = &'static Communicator;

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: Address,
    to: Address,
    count: usize,
    code: u32,
    root: u32,
    comm: Comm,
    stream: &Stream,
) -> Status {
    let len = count * dtype_of(code).size();
    stream.later(move || {
        if comm.rank == root as usize {
            (0..comm.ranks).for_each(|peer| comm.send(peer, from, len));
        }
        comm.receive(root as usize, to, len);
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: Address,
    to: Address,
    count: usize,
    code: u32,
    comm: Comm,
    stream: &Stream,
) -> Status {
    let len = count * dtype_of(code).size();
    stream.later(move || {
        (0..comm.ranks).for_each(|peer| comm.send(peer, from, len));
        (0..comm.ranks).for_each(|peer| comm.receive(peer, nth(to, DType::U8, len, peer), len));
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: Address,
    to: Address,
    count: usize,
    code: u32,
    op: u32,
    comm: Comm,
    stream: &Stream,
) -> Status {
    stream.later(move || comm.reduce(from, &Strided::vector(to, dtype_of(code), count), 0, op))
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: Address,
    to: Address,
    count: usize,
    code: u32,
    op: u32,
    comm: Comm,
    stream: &Stream,
) -> Status {
    stream.later(move || comm.reduce(from, &Strided::vector(to, dtype_of(code), count), count, op))
}

type Receive = Box<dyn FnOnce() -> Status>;

thread_local! {
    /// The receives of the open group. They are queued at its end, behind all its sends.
    static GROUPED: RefCell<Option<Vec<Receive>>> = const { RefCell::new(None) };
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    GROUPED.set(Some(Vec::new()));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    GROUPED.take().expect("a group is open").into_iter().map(|queue| queue()).max().unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(from: Address, count: usize, code: u32, peer: u32, comm: Comm, stream: &Stream) -> Status {
    stream.later(move || comm.send(peer as usize, from, count * dtype_of(code).size()))
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(to: Address, count: usize, code: u32, peer: u32, comm: Comm, stream: &'static Stream) -> Status {
    let queue = move || stream.later(move || comm.receive(peer as usize, to, count * dtype_of(code).size()));
    GROUPED.with_borrow_mut(|grouped| grouped.as_mut().expect("a group is open").push(Box::new(queue)));
    SUCCESS
}
