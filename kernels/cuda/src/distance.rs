//! The distances between all pairs of rows have no kernel of their own, and run in their composite forms.

use tapegrad_core::ops::distance::DistanceKernels;

use crate::{Buffer, Context};

impl DistanceKernels<Buffer> for &'static Context {}
