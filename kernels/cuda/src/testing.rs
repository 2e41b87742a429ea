//! The devices that tests compare with the CPU.

use parking_lot::Mutex;
use tapegrad_core::Result;

use crate::Context;

/// The contexts of the tests that have ended. A context is never closed, and pins memory.
static SPARE: Mutex<Vec<[&'static Context; 2]>> = Mutex::new(Vec::new());

struct Borrowed(Result<[&'static Context; 2]>);

impl Drop for Borrowed {
    fn drop(&mut self) {
        SPARE.lock().extend(self.0.clone());
    }
}

/// Two contexts that are this thread's alone, as a fault goes to whoever next waits for its context.
///
/// The first is on the first GPU, and uses NVIDIA's libraries. The second is on the last GPU, and uses our own kernel
/// wherever there is one. The stand-in for the driver has two GPUs, which run their threads in different orders.
pub fn contexts() -> Result<[&'static Context; 2]> {
    thread_local! {
        static OWN: Borrowed = Borrowed(SPARE.lock().pop().map_or_else(open, Ok));
    }
    OWN.with(|own| own.0.clone())
}

fn open() -> Result<[&'static Context; 2]> {
    Ok([Context::open(0, true)?, Context::open(Context::count()? - 1, false)?])
}
