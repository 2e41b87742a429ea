//! Which dtype an op computes in under autocast. The policies are PyTorch's, which differ by device.

use tapegrad_core::ops::elementwise::Op;

#[derive(Clone, Copy)]
pub(super) enum Precision {
    /// The scope's dtype.
    Lower,
    /// f32.
    Full,
    /// The widest dtype among the operands, for an op that otherwise refuses a mixture or has products as steps.
    Widest,
}

/// The precision of an op on each kind of device. With `None`, it takes its operands as they are.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(super) cpu: Option<Precision>,
    pub(super) cuda: Option<Precision>,
}

impl Policy {
    pub(crate) const NONE: Self = Self { cpu: None, cuda: None };
    /// Products, convolutions and attention.
    pub(crate) const LOWER: Self = Self { cpu: Some(Precision::Lower), cuda: Some(Precision::Lower) };
    /// Losses, decompositions and Fourier transforms.
    pub(crate) const FULL: Self = Self { cpu: Some(Precision::Full), cuda: Some(Precision::Full) };
    pub(crate) const WIDEST: Self = Self::NONE.or_widest();
    pub(crate) const LOWER_ON_CUDA: Self = Self { cpu: None, ..Self::LOWER };
    pub(crate) const FULL_ON_CPU: Self = Self { cuda: None, ..Self::FULL };
    /// Sums, norms, and functions whose results easily leave the range of f16.
    pub(crate) const FULL_ON_CUDA: Self = Self { cpu: None, ..Self::FULL };

    /// This policy where it has a precision, and the widest dtype among the operands on other devices.
    pub(crate) const fn or_widest(self) -> Self {
        let widest = Some(Precision::Widest);
        Self {
            cpu: if self.cpu.is_some() { self.cpu } else { widest },
            cuda: if self.cuda.is_some() { self.cuda } else { widest },
        }
    }

    /// The policy of an element-wise primitive.
    #[inline]
    pub(crate) fn of(op: Op) -> Self {
        use Op::*;
        match op {
            SquaredError => Self::FULL,
            Acos | Asin | Cosh | Sinh | Tan | Erfinv | Rsqrt | Pow | Softplus => Self::FULL_ON_CUDA,
            Exp | Expm1 | Log | Log2 | Log10 | Log1p => Self::FULL_ON_CUDA,
            _ => Self::NONE,
        }
    }
}
