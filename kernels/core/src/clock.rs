//! The time, where there is a clock. Bare WebAssembly has none, and there time stands still.

std::cfg_select! {
    all(target_family = "wasm", target_os = "unknown") => {
        use std::time::Duration;

        /// The one moment that there is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct Instant;

        impl Instant {
            /// The present.
            pub fn now() -> Self {
                Self
            }

            /// The time since this moment, which is none.
            pub fn elapsed(&self) -> Duration {
                Duration::ZERO
            }
        }

        impl std::ops::Sub for Instant {
            type Output = Duration;

            fn sub(self, _earlier: Self) -> Duration {
                Duration::ZERO
            }
        }
    }
    _ => {
        pub use std::time::Instant;
    }
}
