//! What a `preprocessor_config.json` says to do to a picture.

use serde_json::json;
use tapegrad_tensor::InterpolateMode;

use crate::loading::Config;
use crate::prelude::*;

/// From this size on, ConvNeXt's preprocessing, which ResNets have too, squeezes a picture and does not crop it.
const LEAST_SQUEEZED: usize = 384;

#[derive(Deserialize)]
struct Settings {
    do_resize: bool,
    size: Size,
    crop_pct: Option<f64>,
    /// The number of one of Pillow's filters.
    resample: u8,
    do_rescale: bool,
    rescale_factor: f64,
    do_normalize: bool,
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Size {
    Side(usize),
    Shorter { shortest_edge: usize },
    Exact { height: usize, width: usize },
}

#[derive(Clone)]
enum Resizing {
    None,
    To([usize; 2]),
    /// The shorter side gets the first length, and then the middle is cut out as a square of the second.
    AndCrop(usize, usize),
}

#[derive(Clone)]
pub(super) struct Preprocessing {
    resizing: Resizing,
    mode: InterpolateMode,
    /// For each channel, what its values from 0 to 255 are multiplied by, and what is then added.
    scale: [f32; 3],
    shift: [f32; 3],
}

impl Preprocessing {
    pub(super) fn of(config: &Config) -> Result<Self> {
        config.require_defaults(json!({"do_center_crop": false, "do_pad": false}))?;
        let defaults = json!({
            "do_resize": true, "resample": 2, "do_rescale": true, "rescale_factor": 1.0 / 255.0, "do_normalize": true,
            "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        });
        let settings: Settings = config.with_defaults(defaults)?.parse()?;
        let resizing = match (settings.size, settings.crop_pct) {
            _ if !settings.do_resize => Resizing::None,
            (Size::Exact { height, width }, _) => Resizing::To([height, width]),
            (Size::Side(side) | Size::Shorter { shortest_edge: side }, Some(share)) if side < LEAST_SQUEEZED => {
                ensure!((0.1..=1.0).contains(&share), Format, "", "crop_pct is {share}, and not from 0.1 to 1");
                Resizing::AndCrop((side as f64 / share) as usize, side)
            }
            (Size::Side(side), _) | (Size::Shorter { shortest_edge: side }, Some(_)) => Resizing::To([side; 2]),
            (Size::Shorter { .. }, None) => {
                return Err(config.fault("a shortest_edge without a crop_pct is not implemented"));
            }
        };
        let mode = match settings.resample {
            2 => InterpolateMode::Bilinear,
            3 => InterpolateMode::Bicubic,
            other => return Err(config.fault(format_args!("resample is {other}, which is not implemented"))),
        };
        let factor = if settings.do_rescale { settings.rescale_factor as f32 } else { 1.0 };
        let (mean, std) =
            if settings.do_normalize { (settings.image_mean, settings.image_std) } else { ([0.0; 3], [1.0; 3]) };
        Ok(Self {
            resizing,
            mode,
            scale: std.map(|std| factor / std),
            shift: std::array::from_fn(|c| -mean[c] / std[c]),
        })
    }

    pub(super) fn apply(&self, picture: &Tensor) -> Result<Tensor> {
        let (&[3, height @ (1..), width @ (1..)] | &[_, 3, height @ (1..), width @ (1..)]) = picture.shape() else {
            bail!(Shape, "preprocess", "expected [3, H, W] or [N, 3, H, W], but the shape is {:?}", picture.shape());
        };
        let levels = if picture.dtype() == DType::U8 { picture.to(DType::F32)? } else { picture.mul(255)? };
        let levels = match self.resizing {
            Resizing::None => levels,
            Resizing::To(size) => self.resized(&levels, size)?,
            Resizing::AndCrop(shorter, side) => {
                let size = [height, width].map(|own| own.saturating_mul(shorter) / height.min(width));
                let resized = self.resized(&levels, size)?;
                resized.narrow(-2, (size[0] - side) / 2, side)?.narrow(-1, (size[1] - side) / 2, side)?
            }
        };
        let per_channel = |values: [f32; 3]| Tensor::new(values)?.reshape([3, 1, 1])?.to(&levels);
        per_channel(self.shift)?.addcmul(&levels, per_channel(self.scale)?)
    }

    /// The models were trained on pictures that were resized as bytes: first across and then down, each time rounded.
    fn resized(&self, levels: &Tensor, [height, width]: [usize; 2]) -> Result<Tensor> {
        let mut batch = levels.reshape((-1, 3, levels.size(-2)?, levels.size(-1)?))?;
        for size in [[levels.size(-2)?, width], [height, width]] {
            batch = batch.interpolate(|o| o.size(size).mode(self.mode).antialias(true))?.clamp(0, 255)?.round()?;
        }
        if levels.dim() == 3 { batch.squeeze(0) } else { Ok(batch) }
    }
}
