//! Batch, instance, group, layer and RMS normalisation as one op, on `[samples, channels, positions]`.

/// Which elements share a mean and a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Over {
    /// One channel of all samples. The statistics are `[channels]`.
    Batch,
    /// One of this many groups of neighbouring channels, in one sample. The statistics are `[samples × groups]`.
    Groups(usize),
}

/// `(x - mean) / √(variance + eps) × weight + bias`, with a weight and a bias for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Which elements are normalised together.
    pub over: Over,
    /// If false, the mean is taken to be zero.
    pub centred: bool,
    /// Added to the variance.
    pub eps: f64,
}
