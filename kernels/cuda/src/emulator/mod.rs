//! Runs the unchanged kernels on the host, for tests. It needs `g++`.
//!
//! It checks what a GPU would let pass: that parameters have the sizes that the kernel declares, that all
//! threads reach each barrier, that loads are aligned and that nothing is written just outside a buffer. New
//! memory is full of NaNs, as is that around it. It cannot check inline PTX or memory ordering, and where a GPU
//! would call one of NVIDIA's libraries, our own kernel or a stand-in runs.

mod lapack;

use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, io, slice};

use parking_lot::Mutex;
use tapegrad_core::{Error, Result};

use crate::Context;
use crate::cache::Cache;
use crate::catalog::{Kernel, Source};
use crate::context::{Address, Machine};
use crate::gpu::Gpu;
use crate::lapack::Lapack;
use crate::launch::Params;

/// The order in which threads and blocks take their turns. A race shows in only one of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lowest first.
    Forward,
    /// Highest first.
    Reversed,
}

/// The devices that tests compare with the CPU: the first GPU if `TAPEGRAD_TEST_DEVICE` is `cuda`, and otherwise
/// an emulated one for each thread order.
pub fn test_devices() -> Result<Vec<&'static Context>> {
    thread_local! {
        // A fault goes to whoever next waits for the device, so tests that run side by side do not share one.
        static BOTH: [&'static Context; 2] = [Order::Forward, Order::Reversed].map(|order| with_edit(order, None));
    }
    match env::var("TAPEGRAD_TEST_DEVICE").as_deref() {
        Ok("cuda") => Ok(vec![Context::get(0)?]),
        _ => Ok(BOTH.with(|both| both.to_vec())),
    }
}

/// A new emulated device, on which `source` takes the place of the file of its name. It is for breaking kernels.
pub fn with_edit(order: Order, source: Option<Source>) -> &'static Context {
    let emulator = Emulator { order, edit: source, blocks: Mutex::default() };
    Context::new(Box::new(emulator), order as usize).expect("room for a few bytes")
}

/// Names a file, to which each kernel is appended when a process first launches it.
const RECORD_VARIABLE: &str = "TAPEGRAD_EMULATOR_RECORD";
/// So few that modest arrays make the kernels loop.
const MOST_BLOCKS: usize = 3;
const MOST_BYTES: usize = 16 << 30;
/// The poisoned bytes on each side of a buffer, which show a write just outside it.
const GUARD: usize = 256;
/// A NaN in every floating-point type.
const POISON: u8 = 0xff;

const FLAGS: &str = "-std=c++20 -O1 -shared -fPIC -fvisibility=hidden -fno-gnu-unique -fno-strict-aliasing -fwrapv \
    -U_FORTIFY_SOURCE -fsanitize=alignment,bounds,integer-divide-by-zero -fno-sanitize-recover";

type Launcher = unsafe extern "C" fn(*const *const c_void, *const usize, usize, u32, bool) -> i32;

struct Emulator {
    order: Order,
    edit: Option<Source>,
    /// Each allocation with its guards, by the address between them.
    blocks: Mutex<HashMap<Address, tapegrad_cpu::Buffer>>,
}

/// What all emulated devices share. Its lock lets one kernel run at a time, as the fibers are global.
#[derive(Default)]
struct Loaded {
    files: HashMap<*const u8, HashMap<Kernel, Launcher>>,
    launched: HashSet<Kernel>,
}

// SAFETY: the pointers only identify static texts.
unsafe impl Send for Loaded {}

static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(Mutex::default);

impl Emulator {
    fn launcher(&self, loaded: &mut Loaded, kernel: Kernel) -> Result<Launcher> {
        static SOURCES: LazyLock<HashMap<Kernel, Source>> = LazyLock::new(|| {
            crate::catalog::SOURCES
                .iter()
                .flat_map(|&source| source.kernels().map(move |kernel| (kernel, source)))
                .collect()
        });
        let source = SOURCES.get(&kernel).copied().map_or_else(|| kernel.source(), Ok)?;
        let source = self.edit.filter(|edit| edit.name == source.name).unwrap_or(source);
        if let std::collections::hash_map::Entry::Vacant(entry) = loaded.files.entry(source.text.as_ptr()) {
            entry.insert(load(source)?);
        }
        if loaded.launched.insert(kernel)
            && let Some(path) = env::var_os(RECORD_VARIABLE)
        {
            let mut record = fs::OpenOptions::new().create(true).append(true).open(path).map_err(failure)?;
            record.write_all(format!("{kernel}\n").as_bytes()).map_err(failure)?;
        }
        Ok(loaded.files[&source.text.as_ptr()][&kernel])
    }

    /// Fails if `culprit`, which has just run, wrote beside any buffer.
    fn check_guards(&self, culprit: impl std::fmt::Display) -> Result<()> {
        let is_guarded = |block: &tapegrad_cpu::Buffer| {
            let bytes = block.as_slice::<u8>();
            bytes.starts_with(&[POISON; GUARD]) && bytes.ends_with(&[POISON; GUARD])
        };
        if self.blocks.lock().values().all(is_guarded) {
            return Ok(());
        }
        Err(Error::Device(format!("{culprit} wrote outside a buffer")))
    }

    /// The memory at an address that `allocate` gave, or within it.
    fn bytes<'a>(address: Address, len: usize) -> &'a mut [u8] {
        // SAFETY: as on a GPU, the caller owns that many bytes there.
        unsafe { slice::from_raw_parts_mut(address as *mut u8, len) }
    }
}

impl Machine for Emulator {
    fn allocate(&self, len: usize) -> Result<Address> {
        if len > MOST_BYTES {
            return Err(Error::OutOfMemory(len));
        }
        let mut block = tapegrad_cpu::Buffer::new(len + 2 * GUARD, false)?;
        let bytes = block.as_mut_slice::<u8>();
        bytes.fill(POISON);
        let address = bytes[GUARD..].as_mut_ptr() as Address;
        self.blocks.lock().insert(address, block);
        Ok(address)
    }

    fn free(&self, address: Address) {
        self.blocks.lock().remove(&address);
    }

    fn zero(&self, address: Address, len: usize) -> Result<()> {
        Self::bytes(address, len).fill(0);
        Ok(())
    }

    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()> {
        Self::bytes(address, bytes.len()).copy_from_slice(bytes);
        Ok(())
    }

    fn download(&self, parts: &mut [(Address, &mut [u8])]) -> Result<()> {
        parts.iter_mut().for_each(|(address, bytes)| bytes.copy_from_slice(Self::bytes(*address, bytes.len())));
        Ok(())
    }

    fn launch(&self, kernel: Kernel, blocks: usize, params: &Params) -> Result<()> {
        let mut loaded = LOADED.lock();
        let launcher = self.launcher(&mut loaded, kernel)?;
        let (values, sizes): (Vec<_>, Vec<_>) =
            params.iter().map(|words| (words.as_ptr().cast::<c_void>(), size_of_val(words))).unzip();
        let blocks = blocks.min(MOST_BLOCKS) as u32;
        let reversed = self.order == Order::Reversed;
        // SAFETY: the launcher checks the parameters' sizes before it reads them, and the lock is held.
        let status = unsafe { launcher(values.as_ptr(), sizes.as_ptr(), sizes.len(), blocks, reversed) };
        let fault = match status {
            0 => return self.check_guards(kernel),
            1 => format!("does not take parameters of {sizes:?} bytes"),
            _ => "has a barrier that only some threads reach".into(),
        };
        Err(Error::Device(format!("{kernel} {fault}")))
    }

    fn gpu(&self) -> Option<&Gpu> {
        None
    }

    fn lapack(&self) -> Option<&dyn Lapack> {
        Some(self)
    }
}

/// A file's kernels as a shared library for the host, from the cache if it is there.
fn compile(source: Source) -> Result<Vec<u8>> {
    let launchers: String = source.kernels().map(|kernel| format!("emulator::launch<{kernel}>,\n")).collect();
    let main = format!(
        "{}#include \"{}\"\n__attribute__((visibility(\"default\"))) \
         emulator::Launcher launchers[] = {{{launchers}}};\n",
        include_str!("runtime.h"),
        source.name
    );
    let files = || source.includes().chain([source]);
    let key: String = [FLAGS, &main].into_iter().chain(files().map(|file| file.text)).collect();
    let build = || -> io::Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        files().try_for_each(|file| fs::write(folder.path().join(file.name), file.text))?;
        fs::write(folder.path().join("main.cpp"), &main)?;
        let mut compiler = Command::new("g++");
        let output = compiler.current_dir(&folder).args(FLAGS.split_whitespace()).arg("main.cpp").output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        fs::read(folder.path().join("a.out"))
    };
    Cache::of_user().get_or_make(&key, || build().map_err(|cause| failure(format!("g++ {}: {cause}", source.name))))
}

fn load(source: Source) -> Result<HashMap<Kernel, Launcher>> {
    let mut file = tempfile::NamedTempFile::new().map_err(failure)?;
    file.write_all(&compile(source)?).map_err(failure)?;
    // SAFETY: the library is ours. It is never unloaded, and its table has one launcher for each kernel.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(file.path()).map_err(failure)?));
        let table = *library.get::<*const Launcher>(b"launchers").map_err(failure)?;
        Ok(source.kernels().enumerate().map(|(index, kernel)| (kernel, *table.add(index))).collect())
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!("the emulator failed: {cause}"))
}
