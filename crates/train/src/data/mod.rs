//! Datasets, the loader that batches them, and readers of common data files.

mod collate;
mod csv;
mod dataset;
mod idx;
#[cfg(feature = "images")]
mod image_folder;
#[cfg(feature = "images")]
pub(crate) mod images;
mod loader;
mod order;
mod progress;
mod samplers;
mod source;
mod split;
mod stream;
pub mod transforms;

pub use self::collate::{Batch, Collate};
pub use self::csv::{Csv, CsvOptions};
pub use self::dataset::{Dataset, Subset, Transformed};
pub use self::idx::load_idx;
#[cfg(feature = "images")]
pub use self::image_folder::{ImageFolder, ImageFolderOptions};
#[cfg(feature = "images")]
pub use self::images::{ImageOptions, load_image, load_image_with, save_image};
pub use self::loader::{Batches, Loader, LoaderOptions};
pub use self::samplers::{
    BatchSampler, BucketBatchSampler, BucketOptions, Sampler, WeightedRandomSampler, WeightedSamplerOptions,
};
pub use self::split::{ConcatDataset, SplitOptions, random_split, random_split_with};
pub use self::stream::{StreamBatches, StreamLoader, StreamOptions};
