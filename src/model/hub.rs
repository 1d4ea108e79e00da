//! Weights from the Hugging Face hub, in the cache that its Python client keeps too.

use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, invalid};

const FILE: &str = "model.safetensors";

/// The path of the `model.safetensors` of the hub model called `name`, such as
/// `timm/mobilenetv2_100.ra_in1k`. It is fetched only if the cache lacks it.
///
/// It honours `HF_HUB_CACHE`, `HF_HOME`, `XDG_CACHE_HOME`, `HF_ENDPOINT` and `HF_HUB_OFFLINE`, and
/// trusts the system's certificates. Without the `hub` feature it only reads the cache.
pub fn download(name: &str) -> Result<PathBuf> {
    let parts = name.split_once('/').filter(|(owner, model)| is_word(owner) && is_word(model));
    let (owner, model) =
        parts.ok_or_else(|| invalid!("{name:?} is not a hub name, which is owner/model"))?;
    let cache = cache()?;
    let folder = cache.join(format!("models--{owner}--{model}"));
    let commit = std::fs::read_to_string(folder.join("refs/main"));
    if let Some(path) = commit.ok().map(|commit| snapshot(&folder, commit.trim()))
        && path.is_file()
    {
        return Ok(path);
    }
    let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_ascii_lowercase();
    ensure!(
        !["1", "true", "yes", "on"].iter().any(|yes| offline == *yes),
        "{name} is not in the cache at {}, and HF_HUB_OFFLINE is set",
        cache.display()
    );
    fetch(name, &folder)
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn cache() -> Result<PathBuf> {
    let under = |name, rest| variable(name).map(|folder| Path::new(&folder).join(rest));
    variable("HF_HUB_CACHE")
        .map(PathBuf::from)
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/hub")))
        .ok_or_else(|| invalid!("there is no home folder for the hub's cache: set HF_HOME"))
}

fn snapshot(folder: &Path, commit: &str) -> PathBuf {
    folder.join("snapshots").join(commit).join(FILE)
}

/// Whether `text` is safe as one part of a path or an address.
fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(not(feature = "hub"))]
fn fetch(name: &str, _folder: &Path) -> Result<PathBuf> {
    Err(invalid!("{name} is not in the cache, and mobigrad was built without its `hub` feature"))
}

#[cfg(feature = "hub")]
fn fetch(name: &str, folder: &Path) -> Result<PathBuf> {
    use crate::error::InFile;

    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url =
        format!("{}/{name}/resolve/main/{FILE}", endpoint.to_string_lossy().trim_end_matches('/'));
    let (commit, bytes) =
        request(&url).map_err(|cause| invalid!("could not download {name}: {cause}"))?;
    let (path, reference) = (snapshot(folder, &commit), folder.join("refs/main"));
    for (path, bytes) in [(&path, &bytes[..]), (&reference, commit.as_bytes())] {
        std::fs::create_dir_all(path.with_file_name("")).in_file(path)?;
        super::write_atomically(path, bytes)?;
    }
    Ok(path)
}

/// The commit that `url` stands for, and the whole safetensors file.
#[cfg(feature = "hub")]
fn request(url: &str) -> Result<(String, Vec<u8>), Box<dyn std::error::Error>> {
    use std::time::Duration;

    use ureq::tls::{RootCerts, TlsConfig};

    const MAX_BYTES: u64 = 4 << 30;
    let agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(3600)))
        .build()
        .new_agent();
    // The commit is in the hub's own answer, and not in that of the store that it redirects to.
    let answer = agent.head(url).config().max_redirects(0).build().call()?;
    let commit = answer.headers().get("x-repo-commit").and_then(|commit| commit.to_str().ok());
    let commit = commit.filter(|commit| is_word(commit)).ok_or("the server named no commit")?;
    let mut body = agent.get(url).call()?.into_body();
    if body.content_length() > Some(MAX_BYTES) {
        return Err("it is larger than 4 GiB, the limit for a download".into());
    }
    let bytes = body.with_config().limit(MAX_BYTES).read_to_vec()?;
    super::TensorReader::from_bytes(&bytes)?;
    Ok((commit.to_owned(), bytes))
}
