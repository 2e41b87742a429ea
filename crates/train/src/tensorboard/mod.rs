//! Logs that TensorBoard reads.

mod event;
mod file;

use std::path::Path;

use parking_lot::Mutex;
use tapegrad_io::about_file;
use tapegrad_tensor::seam::require;
use tapegrad_tensor::{AsTensor, DType, Device, Int, Result, ensure, options};

use event::{Content, Histogram, Metadata, SessionLog, Strings, Summary, Value, What};
use file::EventFile;

options! {
    /// The options of [`SummaryWriter::new_with`].
    SummaryWriterOptions {
        /// Hides what earlier writers have logged in this folder from this step on. Give it the step that a run resumes
        /// at, or the steps between its checkpoint and its end are shown twice.
        purge_step: Option<i64>,
    }
}

/// Logs numbers, histograms, pictures and text for TensorBoard. Look at them with `tensorboard --logdir FOLDER`.
///
/// Each call is written at once, so there is nothing to flush, and a program that is killed loses nothing. A `/` in a
/// tag groups the charts. Among several ranks, let only the first make a writer.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::SummaryWriter};
/// # let folder = tempfile::tempdir()?;
/// let writer = SummaryWriter::new(&folder)?;
/// for step in 0..10 {
///     writer.add_scalar("loss/training", 1.0 / f64::from(step + 1), step)?;
///     writer.add_histogram("weights", Tensor::randn([100])?, step)?;
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct SummaryWriter(Mutex<EventFile>);

impl SummaryWriter {
    /// Starts a new file in `folder`, which is made if it is missing. No earlier file is changed.
    #[track_caller]
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        Self::new_with(folder, |o| o)
    }

    /// [`new`](Self::new) for a run that resumes.
    #[track_caller]
    pub fn new_with(
        folder: impl AsRef<Path>,
        options: impl FnOnce(SummaryWriterOptions) -> SummaryWriterOptions,
    ) -> Result<Self> {
        // TensorBoard purges nothing for a folder's first start, so every file has one, which may be for no real step.
        let purge_step = options(Default::default()).purge_step.unwrap_or(i64::MAX);
        about_file("SummaryWriter", folder.as_ref(), || {
            let mut file = EventFile::create(folder.as_ref())?;
            file.append(purge_step, What::SessionLog(SessionLog::START))?;
            Ok(Self(Mutex::new(file)))
        })
    }

    /// Logs a number, or a tensor of one element. TensorBoard keeps it as an f32.
    #[track_caller]
    pub fn add_scalar(&self, tag: &str, value: impl AsTensor, step: impl Int) -> Result<()> {
        let value = value.to_tensor()?;
        ensure!(
            value.numel() == 1,
            Shape,
            "add_scalar",
            "{tag:?} has shape {:?}, and is not one number",
            value.shape()
        );
        self.add("add_scalar", tag, Content::Scalar(value.item::<f64>()? as f32), step.to_i64())
    }

    /// Logs how the elements of a tensor are spread. They must be finite.
    #[track_caller]
    pub fn add_histogram(&self, tag: &str, values: impl AsTensor, step: impl Int) -> Result<()> {
        /// TensorBoard draws 30 bins over the range of all steps, so each step needs finer ones.
        const BINS: usize = 120;

        let op = "add_histogram";
        let values = values.to_tensor()?.detach();
        ensure!(!values.is_empty() && !values.is_complex(), Argument, op, "{tag:?} has no real numbers");
        let values = values.to((Device::cpu(), DType::F64))?;
        require(op, &values, values.isfinite()?, &format!("{tag:?} must be finite"))?;
        let min: f64 = values.amin(..)?.item()?;
        let max: f64 = values.amax(..)?.item()?;
        let bins = if min < max { BINS } else { 1 };
        let edge =
            |bin: usize| if bin == bins { max } else { min + (max / bins as f64 - min / bins as f64) * bin as f64 };
        let histogram = Histogram {
            min,
            max,
            count: values.numel() as f64,
            sum: values.sum(..)?.item()?,
            sum_of_squares: values.square()?.sum(..)?.item()?,
            limits: (1..=bins).map(edge).collect(),
            counts: values.histc_with(|o| o.bins(bins))?.to_vec()?,
        };
        self.add(op, tag, Content::Histogram(histogram), step.to_i64())
    }

    /// Logs a picture, or a batch of them as a grid. It takes what [`save_image`](crate::data::save_image) takes, and
    /// like that needs the feature `images`.
    #[cfg(feature = "images")]
    #[doc(alias("add_images"))]
    #[track_caller]
    pub fn add_image(&self, tag: &str, image: impl AsTensor, step: impl Int) -> Result<()> {
        let op = "add_image";
        let caller = std::panic::Location::caller();
        let encoded = crate::data::images::encode(&image.to_tensor()?, image::ImageFormat::Png);
        let encoded = encoded.map_err(|error| error.blame(op, caller))?;
        let [channels, height, width] = encoded.shape.map(|size| size as u64);
        self.add(op, tag, Content::Image(event::Image { height, width, channels, png: encoded.bytes }), step.to_i64())
    }

    /// Logs text, which is shown as it is. PyTorch's `add_text` is [`add_markdown`](Self::add_markdown).
    #[track_caller]
    pub fn add_text(&self, tag: &str, text: &str, step: impl Int) -> Result<()> {
        self.add_markdown(tag, &text.lines().map(escape).collect::<Vec<_>>().join("  \n"), step)
    }

    /// Logs text, which is shown as Markdown.
    #[track_caller]
    pub fn add_markdown(&self, tag: &str, text: &str, step: impl Int) -> Result<()> {
        self.add("add_text", &format!("{tag}/text_summary"), Content::Text(Strings::one(text.into())), step.to_i64())
    }

    #[track_caller]
    fn add(&self, op: &'static str, tag: &str, content: Content, step: i64) -> Result<()> {
        let metadata = matches!(content, Content::Text(_)).then(|| Metadata::for_plugin("text"));
        let summary = Summary { values: vec![Value { tag: tag.into(), content: Some(content), metadata }] };
        let mut file = self.0.lock();
        let outcome = file.append(step, What::Summary(summary));
        about_file(op, &file.path, || Ok(outcome?))
    }
}

/// One line of text as Markdown. A character that could be markup where it stands becomes its number.
fn escape(line: &str) -> String {
    // Headings, lists, rules and code blocks are marked by what comes before a line's first word.
    let start = line.find(|c: char| !c.is_ascii_digit()).filter(|&start| start == 0 || line[start..].starts_with(". "));
    let is_in_word =
        |at: usize| line[..at].ends_with(char::is_alphanumeric) && line[at + 1..].starts_with(char::is_alphanumeric);
    let escape_one = |(at, character): (usize, char)| {
        let is_markup = match character {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '&' | '|' => true,
            '_' => !is_in_word(at),
            _ => Some(at) == start && (character.is_ascii_punctuation() || character.is_whitespace()),
        };
        if is_markup { format!("&#{};", u32::from(character)) } else { character.into() }
    };
    line.char_indices().map(escape_one).collect()
}
