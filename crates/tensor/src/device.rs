//! Where a tensor's elements live.

use std::fmt;

/// The processor that holds a tensor and runs the ops on it. The default is the CPU.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) Kind);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    #[default]
    Cpu,
}

impl Device {
    /// The host's processor.
    pub const fn cpu() -> Self {
        Self(Kind::Cpu)
    }

    /// The fastest device that this machine has.
    pub fn best() -> Self {
        Self::cpu()
    }

    /// Whether this is the host's processor.
    pub fn is_cpu(&self) -> bool {
        self.0 == Kind::Cpu
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Cpu => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
