//! The files of pretrained models.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::de::DeserializeOwned;
use tapegrad::{Error, ErrorKind, Result};

/// The path of one file of `model`, which is a folder or a name on Hugging Face such as `timm/resnet18.a1_in1k`.
///
/// A download needs the feature `pretrained`, and is kept in `$TAPEGRAD_CACHE` or else `~/.cache/tapegrad`.
pub fn model_file(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(file));
    }
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if !model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
        return Err(Error::new(ErrorKind::Argument, "", format!("{model:?} is neither a folder nor OWNER/NAME")));
    }
    let default = || env::home_dir().unwrap_or_default().join(".cache/tapegrad");
    let path = env::var_os("TAPEGRAD_CACHE").map_or_else(default, PathBuf::from).join("models").join(model).join(file);
    if !path.exists() {
        let url = format!("https://huggingface.co/{model}/resolve/main/{file}");
        download(&url, &path).map_err(|error| error.within(format_args!("the download of {url}")))?;
    }
    Ok(path)
}

/// Reads the `config.json` of `model`.
pub fn model_config<T: DeserializeOwned>(model: &str) -> Result<T> {
    let path = model_file(model, "config.json")?;
    let read = || serde_json::from_slice(&fs::read(&path)?).map_err(|error| Error::new(ErrorKind::Format, "", error));
    read().map_err(|error| error.within(path.display()))
}

#[cfg(feature = "pretrained")]
fn download(url: &str, path: &Path) -> Result<()> {
    use ureq::tls::{RootCerts, TlsConfig};

    // This fails only if an earlier download has done it.
    #[allow(deprecated, reason = "public files need no post-quantum key exchange, which is all that `ring` lacks")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let response = ureq::get(url).config().tls_config(tls).build().call();
    let body = response.map_err(|error| Error::new(ErrorKind::Io, "", error))?.into_body();
    let bar = crate::progress(url, body.content_length().unwrap_or(0) as usize);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    tapegrad::io::write_atomically(path, |file| {
        std::io::copy(&mut bar.wrap_read(body.into_reader()), file)?;
        Ok(())
    })
}

#[cfg(not(feature = "pretrained"))]
fn download(_: &str, _: &Path) -> Result<()> {
    Err(Error::new(ErrorKind::Io, "", "this program was built without `--features pretrained`"))
}
