//! Files from the Hugging Face hub, in the cache that its Python client keeps too.

#[cfg(feature = "hub")]
mod client;

use std::path::{Path, PathBuf};

#[cfg(feature = "hub")]
use client::fetch;

use crate::error::{Result, ensure, invalid};

const WEIGHTS: &str = "model.safetensors";
pub(super) const CONFIG: &str = "config.json";

/// The path of the `model.safetensors` of the hub model called `name`, such as
/// `timm/mobilenetv2_100.ra_in1k`. It is fetched only if the cache lacks it.
///
/// It honours the hub's variables, which `docs/pretrained.md` lists, and trusts the system's
/// certificates. Without the `hub` feature it only reads the cache.
pub fn download(name: &str) -> Result<PathBuf> {
    download_file(name, WEIGHTS)
}

/// `path` as a hub name, unless it exists or looks like a mistyped file.
pub(super) fn name_in(path: &Path) -> Option<&str> {
    const FILES: [&str; 8] = ["safetensors", "toml", "json", "onnx", "tflite", "pt", "pth", "bin"];
    let name = path.to_str()?;
    let (owner, _) = parts_of(name)?;
    let is_file = path.exists()
        || path.extension().is_some_and(|end| FILES.iter().any(|of| end.eq_ignore_ascii_case(of)))
        || (owner != "timm" && Path::new(owner).is_dir());
    (!is_file).then_some(name)
}

pub(super) fn download_file(name: &str, file: &str) -> Result<PathBuf> {
    let (owner, model) = parts_of(name)
        .ok_or_else(|| invalid!("{name:?} is not a hub name, which is owner/model"))?;
    let cache = path_in("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")));
    let cache = cache
        .ok_or_else(|| invalid!("there is no home folder for the hub's cache: set HF_HOME"))?;
    let folder = cache.join(format!("models--{owner}--{model}"));
    let commit = std::fs::read_to_string(folder.join("refs/main"));
    if let Some(path) = commit.ok().map(|commit| snapshot(&folder, commit.trim()).join(file))
        && path.is_file()
    {
        return Ok(path);
    }
    let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_ascii_lowercase();
    ensure!(
        !["1", "true", "yes", "on"].iter().any(|yes| offline == *yes),
        "the {file} of {name} is not in the cache at {}, and HF_HUB_OFFLINE is set",
        cache.display()
    );
    fetch(name, file, &folder)
}

fn parts_of(name: &str) -> Option<(&str, &str)> {
    name.split_once('/').filter(|(owner, model)| is_word(owner) && is_word(model))
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// A variable that is set in a container's or a service's file has had no shell to expand its `~`.
fn path_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn home() -> Option<PathBuf> {
    let caches =
        || path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn snapshot(folder: &Path, commit: &str) -> PathBuf {
    folder.join("snapshots").join(commit)
}

/// Whether `text` is safe as one part of a path or an address.
fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(not(feature = "hub"))]
fn fetch(name: &str, _file: &str, _folder: &Path) -> Result<PathBuf> {
    Err(crate::Error::download(
        name,
        "it is not in the cache, and mobigrad was built without its `hub` feature",
    ))
}
