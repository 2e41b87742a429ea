//! Intel's matrix unit, AMX. It has eight registers of 16 rows by 64 bytes, called tiles, and multiplies two of them
//! into a third in one instruction.
//!
//! Stable Rust has no intrinsics for it, so it is assembly. The compiler never uses these registers, so they keep their
//! values from one statement to the next.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;
use std::sync::LazyLock;

/// The rows of a tile, and the 32-bit words in each.
pub(crate) const SIDE: usize = 16;

/// Whether the processor multiplies tiles of `bf16`, and the system lets this process use them.
pub(crate) fn is_available() -> bool {
    static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        /// In leaf 7 of `cpuid`: AMX-BF16 and AMX-TILE.
        const FEATURES: u32 = 1 << 22 | 1 << 24;
        super::has_pair_products() && __cpuid_count(7, 0).edx & FEATURES == FEATURES && is_permitted()
    });
    *IS_AVAILABLE
}

/// Linux saves the tiles only for a process that has asked it to.
fn is_permitted() -> bool {
    std::cfg_select! {
        target_os = "linux" => {{
            const ARCH_REQ_XCOMP_PERM: usize = 0x1023;
            const XFEATURE_XTILEDATA: usize = 18;
            // SAFETY: the call touches none of our memory.
            unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
        }}
        _ => false,
    }
}

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// This thread's tiles, all at their full size. Dropping it frees the system from saving them.
pub(crate) struct Tiles(PhantomData<*const ()>);

impl Tiles {
    /// Panics unless [`is_available`].
    pub(crate) fn configure() -> Self {
        static FULL: Configuration = Configuration {
            palette: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
            rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
        };
        assert!(is_available());
        // SAFETY: the instruction is available, and the configuration is valid.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &FULL, options(readonly, nostack, preserves_flags)) };
        Self(PhantomData)
    }

    /// Reads a tile whose rows are `step` words apart. If it `STREAMS`, it displaces little from the first-level cache.
    ///
    /// # Safety
    ///
    /// All of its rows must be readable.
    #[inline(always)]
    pub(crate) unsafe fn load<const TILE: u8, const STREAMS: bool>(&self, from: *const f32, step: usize) {
        macro_rules! load {
            ($instruction:literal) => {
                asm!(
                    concat!($instruction, " tmm{}, [{} + {} * 4]"), const TILE, in(reg) from, in(reg) step,
                    options(readonly, nostack, preserves_flags),
                )
            };
        }
        // SAFETY: the caller's promise.
        unsafe { if STREAMS { load!("tileloaddt1") } else { load!("tileloadd") } }
    }

    /// Writes a tile into rows that are `step` words apart.
    ///
    /// # Safety
    ///
    /// All of its rows must be writable.
    #[inline(always)]
    pub(crate) unsafe fn store<const TILE: u8>(&self, to: *mut f32, step: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("tilestored [{} + {} * 4], tmm{}", in(reg) to, in(reg) step, const TILE, options(nostack, preserves_flags));
        }
    }

    /// Adds the product of two tiles of pairs of `bf16` to a tile of `f32`.
    #[inline(always)]
    pub(crate) fn add_product<const SUM: u8, const LEFT: u8, const RIGHT: u8>(&self) {
        // SAFETY: the tiles are configured, and it touches nothing else.
        unsafe {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUM, const LEFT, const RIGHT, options(nomem, nostack, preserves_flags));
        }
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        // SAFETY: the instruction is available.
        unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) };
    }
}
