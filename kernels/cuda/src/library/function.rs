//! Calls a function in the copy of a library that we chose.
//!
//! `cudarc`'s own functions would open the library again by its bare name, and so might get another copy. They only
//! lend their signatures.

use std::mem;
use std::sync::OnceLock;

use super::Library;

/// `call!(CUBLAS, cublasCreate_v2(&mut handle))` calls that function of the library, with the signature that it has
/// in the `sys` in scope. It is as unsafe as the function, and panics unless the library has opened and has it.
macro_rules! call {
    ($library:ident, $name:ident($($argument:expr),* $(,)?)) => {{
        static FUNCTION: $crate::library::Function = $crate::library::Function::new(&$library, stringify!($name));
        let signature: unsafe fn($($crate::library::call!(@type_of $argument)),*) -> _ = sys::$name;
        FUNCTION.pointer(signature)($($argument),*)
    }};
    (@type_of $argument:expr) => { _ };
}

pub(crate) use call;

/// A function of a library, which is looked up at its first call.
pub(crate) struct Function {
    library: &'static Library,
    name: &'static str,
    untyped: OnceLock<unsafe extern "C" fn()>,
}

impl Function {
    pub(crate) const fn new(library: &'static Library, name: &'static str) -> Self {
        Self { library, name, untyped: OnceLock::new() }
    }

    /// # Safety
    ///
    /// The function must have the parameters and the result of the signature.
    pub(crate) unsafe fn pointer<S: Signature>(&self, _signature: S) -> S::InC {
        let untyped = self.untyped.get_or_init(|| {
            // SAFETY: the symbol is a function, which is given its own type before it is called.
            let found = self.library.open().ok().and_then(|loaded| unsafe { loaded.get(self.name) });
            found.unwrap_or_else(|| panic!("{} was called without a check that it is there", self.name))
        });
        // SAFETY: both are pointers to functions, and the type is the caller's promise.
        unsafe { mem::transmute_copy(untyped) }
    }
}

/// A pointer to a Rust function.
pub(crate) trait Signature {
    /// A pointer to a C function with the same parameters and result.
    type InC;
}

/// Implements `Signature` for every number of parameters up to that of the names.
macro_rules! signatures {
    () => {
        impl<Output> Signature for unsafe fn() -> Output {
            type InC = unsafe extern "C" fn() -> Output;
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<Output, $first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> Output {
            type InC = unsafe extern "C" fn($first, $($rest),*) -> Output;
        }
        signatures!($($rest)*);
    };
}

// `cusolverDnSgesvdjBatched` and its like have the most.
signatures!(A B C D E F G H I J K L M N O P Q);
