//! The device's memory as the libraries read and write it: strided elements of some dtype.

use num_complex::Complex64;
use tapegrad_core::{DType, Layout};
use tapegrad_cpu::Array;

use crate::driver::memory::{self, Address};

/// An array in the device's memory.
#[derive(Clone)]
pub(crate) struct Strided {
    pub(crate) address: Address,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl Strided {
    pub(crate) fn new(address: Address, dtype: DType, shape: &[usize], strides: &[usize]) -> Self {
        Self { address, dtype, layout: Layout { shape: shape.into(), strides: strides.into(), offset: 0 } }
    }

    pub(crate) fn vector(address: Address, dtype: DType, len: usize) -> Self {
        Self::new(address, dtype, &[len], &[1])
    }

    /// A column-major matrix whose columns are `ld` apart.
    pub(crate) fn matrix(address: Address, dtype: DType, [rows, columns]: [usize; 2], ld: usize) -> Self {
        assert!(ld >= rows.max(1), "a leading dimension of {ld} is below the {rows} rows");
        Self::new(address, dtype, &[rows, columns], &[1, ld])
    }

    /// All bytes from the first element to the last, which must lie in one allocation.
    pub(crate) fn bytes<'a>(&self) -> &'a mut [u8] {
        let dims = self.layout.shape.iter().zip(&self.layout.strides);
        let extent =
            if self.layout.numel() == 0 { 0 } else { dims.map(|(size, step)| (size - 1) * step).sum::<usize>() + 1 };
        memory::bytes(self.address, extent * self.dtype.size())
    }

    /// Where each element starts in [`bytes`](Self::bytes), in row-major order.
    fn starts(&self) -> Vec<usize> {
        let dims = self.layout.shape.iter().zip(&self.layout.strides);
        dims.fold(vec![0], |starts, (&size, step)| {
            starts
                .iter()
                .flat_map(|start| (0..size).map(move |index| start + index * step * self.dtype.size()))
                .collect()
        })
    }

    pub(crate) fn get(&self) -> Array {
        let mut array = Array::empty(self.dtype, &self.layout.shape).expect("the host has room");
        let bytes = self.bytes();
        for (element, start) in array.bytes_mut().chunks_mut(self.dtype.size()).zip(self.starts()) {
            element.copy_from_slice(&bytes[start..][..self.dtype.size()]);
        }
        array
    }

    /// Writes as many values, which are converted to its dtype.
    pub(crate) fn set(&self, values: &Array) {
        assert_eq!(values.numel(), self.layout.numel());
        let values = values.cast(self.dtype).and_then(|values| values.contiguous()).expect("the host has room");
        let bytes = self.bytes();
        for (start, element) in self.starts().into_iter().zip(values.bytes().chunks(self.dtype.size())) {
            bytes[start..][..self.dtype.size()].copy_from_slice(element);
        }
    }

    /// The elements in row-major order.
    pub(crate) fn numbers(&self) -> Vec<Complex64> {
        self.get().to_vec().expect("the host has room")
    }

    pub(crate) fn set_numbers(&self, values: &[Complex64]) {
        self.set(&Array::from_slice(values, &[values.len()]).expect("the host has room"));
    }
}

/// An f32 as tensor cores read it, with ten bits after the point.
pub(crate) fn to_tf32(value: f64) -> f64 {
    f32::from_bits((value as f32).to_bits() & !0x1fff).into()
}

/// The `index`th of a table of addresses.
pub(crate) fn listed(table: Address, index: usize) -> Address {
    Address::from_ne_bytes(memory::bytes(table + 8 * index as Address, 8).try_into().expect("it has eight bytes"))
}

/// The `index`th of some stacks of `len` elements that follow one another.
pub(crate) fn nth(first: Address, dtype: DType, len: usize, index: usize) -> Address {
    first + (index * len * dtype.size()) as Address
}
