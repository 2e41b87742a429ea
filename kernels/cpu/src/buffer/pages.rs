//! What each operating system is told about our pages: which may be huge, and which it may take back.

/// Lets the system take the whole pages among `len` bytes from `start`.
///
/// # Safety
///
/// The bytes must be allocated, and nothing may be using them.
pub(super) unsafe fn discard(start: *mut u8, len: usize) {
    let page = system::page_size();
    let first = start.addr().next_multiple_of(page);
    let end = (start.addr() + len) / page * page;
    if first < end {
        // SAFETY: the caller's promise.
        unsafe { system::discard(start.with_addr(first), end - first) };
    }
}

/// Asks for huge pages among `len` allocated bytes from `start`. Only Linux gives them on request.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn prefer_huge(start: *mut u8, len: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = start.align_offset(system::page_size()).min(len);
        // SAFETY: this advice changes no contents.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), len - skipped, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(unix)]
mod system {
    pub(super) fn page_size() -> usize {
        // SAFETY: it only reads a setting.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    pub(super) unsafe fn discard(start: *mut u8, len: usize) {
        // To macOS, `MADV_DONTNEED` says only that the contents will not be needed soon, and it keeps them.
        let advice = std::cfg_select! {
            target_vendor = "apple" => libc::MADV_FREE,
            _ => libc::MADV_DONTNEED,
        };
        // SAFETY: the caller's promise.
        unsafe { libc::madvise(start.cast(), len, advice) };
    }
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::System::Memory::{MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualUnlock};

    /// It is the same on x86 and Arm.
    pub(super) fn page_size() -> usize {
        4096
    }

    pub(super) unsafe fn discard(start: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            VirtualAlloc(start.cast(), len, MEM_RESET, PAGE_READWRITE);
            // Unlocking pages that are not locked takes them out of the working set.
            VirtualUnlock(start.cast(), len);
        }
    }
}

#[cfg(not(any(unix, windows)))]
mod system {
    pub(super) fn page_size() -> usize {
        1
    }

    pub(super) unsafe fn discard(_start: *mut u8, _len: usize) {}
}
