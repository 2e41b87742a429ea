//! Downloads from Hugging Face, into its own cache.
//!
//! `hf-hub` knows the protocol and the cache. It has no timeout, does not repeat a transfer that breaks off, and keeps
//! whatever a server sends in place of a file, so those three are seen to here.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, split_id};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tapegrad_tensor::{Error, ErrorKind, Result};

/// How often a file is tried. With the pauses between them, a hub that is down is given up after a few seconds.
const ATTEMPTS: u32 = 3;
/// The pause after the first attempt. Each further one is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The seconds without any progress after which an attempt has failed, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const PATIENCE: u64 = 30;

/// Why an attempt has given no file.
enum Failure {
    /// The model has no such file.
    Absent,
    /// Another attempt would end in the same way.
    Lasting(String),
    Passing(String),
}

/// The path in the cache of a file of the model `name`, if that has it. If the hub cannot be reached, a cached file serves.
pub(super) fn download(name: &str, revision: Option<&str>, file: &str) -> Result<Option<PathBuf>> {
    let request = Request { name, revision, file };
    // The caller may be inside a runtime of its own, in which no other can block.
    let outcome = thread::scope(|scope| scope.spawn(|| request.complete()).join());
    match outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        Ok(path) => Ok(Some(path)),
        Err(Failure::Absent) => Ok(None),
        Err(Failure::Lasting(cause) | Failure::Passing(cause)) => {
            Err(Error::new(ErrorKind::Io, "", format!("{file} cannot be downloaded: {cause}")))
        }
    }
}

struct Request<'a> {
    name: &'a str,
    revision: Option<&'a str>,
    file: &'a str,
}

impl Request<'_> {
    fn complete(&self) -> Result<PathBuf, Failure> {
        let is_on = |value: String| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase());
        if env::var("HF_HUB_OFFLINE").is_ok_and(is_on) {
            // The cache does not always know that a file is absent. A model that is there at all has its `config.json`.
            return self.attempt(true).map_err(|_| match self.file {
                "config.json" => Failure::Lasting("it is not in the cache, and HF_HUB_OFFLINE is set".into()),
                _ => Failure::Absent,
            });
        }
        let mut outcome = self.attempt(false);
        for retry in 0..ATTEMPTS - 1 {
            let Err(Failure::Passing(_)) = outcome else { return outcome };
            if let cached @ (Ok(_) | Err(Failure::Absent)) = self.attempt(true) {
                return cached;
            }
            thread::sleep(FIRST_PAUSE * (1 << retry));
            outcome = self.attempt(false);
        }
        outcome
    }

    fn attempt(&self, only_cached: bool) -> Result<PathBuf, Failure> {
        let lasting = |error: &dyn std::error::Error| Failure::Lasting(error.to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|e| lasting(&e))?;
        let client = HFClient::builder().retry_max_attempts(0).build().map_err(|error| lasting(&error))?;
        let (owner, name) = split_id(self.name);
        let repository = client.model(owner, name);
        let watcher = Arc::new(Watcher::new(self.file));
        let transfer = repository
            .download_file()
            .filename(self.file)
            .maybe_revision(self.revision)
            .local_files_only(only_cached)
            .progress(Progress::from(Arc::clone(&watcher)))
            .send();
        let path = runtime.block_on(watcher.unless_stalled(transfer))?.map_err(classified)?;

        let announced = watcher.bar.length().unwrap_or(0);
        let size = fs::metadata(&path).map_err(|error| lasting(&error))?.len();
        if announced > 0 && size != announced {
            // The path is a link to the file.
            for wrong in fs::canonicalize(&path).into_iter().chain([path]) {
                _ = fs::remove_file(wrong);
            }
            return Err(Failure::Passing(format!("the server sent {size} bytes in place of {announced}")));
        }
        Ok(path)
    }
}

fn classified(error: HFError) -> Failure {
    match error {
        HFError::EntryNotFound { .. } => Failure::Absent,
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } | HFError::RepoNotFound { .. } => Failure::Lasting(
            format!("the model does not exist, or is private or gated and needs a token in HF_TOKEN ({error})"),
        ),
        HFError::RevisionNotFound { .. } | HFError::Io(_) => Failure::Lasting(error.to_string()),
        _ => Failure::Passing(error.to_string()),
    }
}

/// Shows the progress of a transfer on a terminal, and notices when there is none.
struct Watcher {
    bar: ProgressBar,
    events: AtomicU64,
}

impl Watcher {
    fn new(file: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {bytes}/{total_bytes}, {eta} left");
        let style = style.expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::no_length().with_style(style).with_prefix(file.to_owned());
        Self { bar: bar.with_finish(ProgressFinish::AndClear), events: AtomicU64::new(0) }
    }

    async fn unless_stalled<T>(&self, transfer: impl Future<Output = T>) -> Result<T, Failure> {
        let seconds = env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|text| text.parse().ok()).unwrap_or(PATIENCE);
        let mut transfer = pin!(transfer);
        loop {
            let before = (self.events.load(Relaxed), self.bar.position());
            match tokio::time::timeout(Duration::from_secs(seconds), &mut transfer).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) if before != (self.events.load(Relaxed), self.bar.position()) => {}
                Err(_) => return Err(Failure::Passing(format!("nothing has arrived for {seconds} seconds"))),
            }
        }
    }
}

impl ProgressHandler for Watcher {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.events.fetch_add(1, Relaxed);
                self.bar.set_length(*total_bytes);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                self.bar.set_position(files[0].bytes_completed);
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                self.bar.set_position(*bytes_completed);
            }
            _ => {}
        }
    }
}
