//! Requests for a cache line, whose address need not be valid. They do nothing on processors other than x86 and Arm.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

/// Declares a function from its instruction on x86, and from its operation of `prfm` on Arm.
macro_rules! request {
    ($(#[$doc:meta])* $name:ident($address:ident) = $x86:expr, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name<T>($address: *const T) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch never faults, and a processor that lacks one ignores it.
            unsafe {
                $x86;
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults.
            unsafe {
                std::arch::asm!(
                    concat!("prfm ", $arm, ", [{}]"), in(reg) $address, options(readonly, nostack, preserves_flags),
                );
            }
            let _ = $address;
        }
    };
}

request! {
    /// Asks for a line that will be read soon.
    prefetch(address) = _mm_prefetch::<_MM_HINT_T0>(address.cast()), "pldl1keep"
}

request! {
    /// Asks for a line that is not needed soon, and so need come no nearer than the second-level cache.
    prefetch_far(address) = _mm_prefetch::<_MM_HINT_T1>(address.cast()), "pldl2keep"
}

request! {
    /// Asks for a line that will be written. That takes it away from other cores, for which the store would wait.
    prefetch_to_write(address) =
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags)), "pstl1keep"
}
