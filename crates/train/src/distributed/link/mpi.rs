//! MPI as a transport.
//!
//! MPI's own waits spin, on a core that the backward pass or another rank may need. So every call is one that does not
//! block, and we do the waiting. The `mpi` crate drops the error codes of such calls, so they are made directly.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::thread;
use std::time::{Duration, Instant};

use mpi::environment::Universe;
use mpi::traits::Communicator;
use mpi::{Threading, ffi};
use tapegrad_tensor::{Result, bail, ensure};

use super::{Messages, Transport, Watch};

/// Ranks in step arrive within this time of each other, and must not pay for waking up.
const SPIN: Duration = Duration::from_millis(2);
/// How long a rank sleeps between looks after that.
const NAP: Duration = Duration::from_micros(100);
/// A longer message is cut. MPI counts in 32 bits, and each piece that arrives shows that a slow link still works.
const MOST_BYTES: usize = 16 << 20;
/// `MPI_SUCCESS`.
const SUCCESS: c_int = 0;

/// Dropping it finalises MPI.
pub(in crate::distributed) struct Mpi(Universe);

impl Mpi {
    pub(in crate::distributed) fn connect() -> Result<Box<dyn Transport>> {
        let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Funneled) else {
            bail!(Distributed, "", "MPI starts only once in a process; clone the first `World`");
        };
        ensure!(threading >= Threading::Funneled, Distributed, "", "this MPI library lacks MPI_THREAD_FUNNELED");
        // SAFETY: MPI is running, and both handles are its own.
        unsafe { ffi::MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN) };
        Ok(Box::new(Self(universe)))
    }
}

impl Transport for Mpi {
    fn place(&self) -> [usize; 2] {
        [self.0.world().rank() as usize, self.0.world().size() as usize]
    }

    fn machine(&self) -> String {
        mpi::environment::processor_name().unwrap_or_default()
    }

    fn exchange(&mut self, Messages { sends, receives, is_meeting }: Messages<'_>, watch: &Watch) {
        // SAFETY: they are constants.
        let (byte, world, none) = unsafe { (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD, ffi::RSMPI_REQUEST_NULL) };
        // Starting a message can block, while MPI connects.
        watch.awaits(receives.iter().map(|message| message.0).chain(sends.iter().map(|message| message.0)));
        let mut requests = Vec::new();
        for (rank, room) in receives {
            for piece in room.chunks_mut(MOST_BYTES) {
                let request = &mut requests.push_mut((rank, none)).1;
                let len = piece.len() as c_int;
                // SAFETY: the piece is borrowed until this returns, which it does only once all requests are complete.
                let code =
                    unsafe { ffi::MPI_Irecv(piece.as_mut_ptr().cast(), len, byte, rank as c_int, 0, world, request) };
                check(code, rank, watch);
            }
        }
        for (rank, bytes) in sends {
            for piece in bytes.chunks(MOST_BYTES) {
                let request = &mut requests.push_mut((rank, none)).1;
                let len = piece.len() as c_int;
                // SAFETY: as above.
                let code =
                    unsafe { ffi::MPI_Isend(piece.as_ptr().cast(), len, byte, rank as c_int, 0, world, request) };
                check(code, rank, watch);
            }
        }

        let start = Instant::now();
        loop {
            let before = requests.len();
            requests.retain_mut(|(rank, request)| {
                let mut is_complete = 0;
                // SAFETY: the request is active.
                check(unsafe { ffi::MPI_Test(request, &mut is_complete, ffi::RSMPI_STATUS_IGNORE) }, *rank, watch);
                is_complete == 0
            });
            if requests.is_empty() {
                return;
            }
            if requests.len() < before {
                watch.awaits(requests.iter().map(|request| request.0));
            }
            watch.halt_if_failed();
            // Data moves only while MPI is being asked, so a transfer never sleeps.
            if is_meeting && start.elapsed() > SPIN { thread::sleep(NAP) } else { thread::yield_now() }
        }
    }
}

/// Returns only if `code` is that of success.
fn check(code: c_int, rank: usize, watch: &Watch) {
    if code != SUCCESS {
        let mut text = vec![0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1];
        // SAFETY: there is room for the longest text.
        unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0) };
        watch.fail(rank, &CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy());
        watch.halt_if_failed();
    }
}
