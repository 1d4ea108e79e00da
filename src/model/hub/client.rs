//! Fetching one file over HTTP.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use ureq::Body;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::{CONFIG, home, is_word, path_in, snapshot, variable};
use crate::error::{InFile, Result};
use crate::model::{Replacement, TensorReader, write_atomically};

const MAX_BYTES: u64 = 4 << 30;
const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const STALL_SECONDS: f64 = 10.0;

struct Failure {
    cause: Box<dyn std::error::Error + Send + Sync>,
    /// The least pause before trying again, if that may help.
    retry_after: Option<Duration>,
}

fn passing(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    Failure { cause: cause.into(), retry_after: Some(Duration::ZERO) }
}

fn lasting(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    Failure { cause: cause.into(), retry_after: None }
}

/// Puts `file` of the model called `name` in that model's `folder` of the cache.
pub fn fetch(name: &str, file: &str, folder: &Path) -> Result<PathBuf> {
    let failed =
        |Failure { cause, .. }| crate::Error::download(format_args!("{file} of {name}"), cause);
    let (mut client, mut retries) = (Client::new(name, file).map_err(failed)?, 0);
    let (commit, mut contents) = loop {
        match client.download(file) {
            Ok(whole) => break whole,
            Err(Failure { retry_after: Some(pause), .. }) if retries < RETRIES => {
                std::thread::sleep(pause.clamp(FIRST_PAUSE * (1 << retries), LONGEST_PAUSE));
                retries += 1;
            }
            Err(failure) => return Err(failed(failure)),
        }
    };
    let (path, reference) = (snapshot(folder, &commit).join(file), folder.join("refs/main"));
    for path in [&path, &reference] {
        std::fs::create_dir_all(path.with_file_name("")).in_file(path)?;
    }
    contents.rewind().in_file(&path)?;
    Replacement::SYNCED
        .fill(&path, |to| std::io::copy(&mut contents, to).map(drop))
        .in_file(&path)?;
    write_atomically(&reference, commit.as_bytes()).map(|()| path)
}

struct Client {
    agent: ureq::Agent,
    address: Uri,
    /// How long the server may stay silent.
    stall: Duration,
    /// The user's, once the hub has asked for one.
    token: Option<String>,
}

impl Client {
    fn new(name: &str, file: &str) -> Result<Self, Failure> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let endpoint = endpoint.to_string_lossy();
        let address = format!("{}/{name}/resolve/main/{file}", endpoint.trim_end_matches('/'));
        let address = address.parse().map_err(|cause| lasting(format!("HF_ENDPOINT: {cause}")))?;
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|x| x.to_str()?.parse().ok());
        let seconds = seconds.filter(|seconds| (0.001..1e6).contains(seconds));
        let stall = Duration::from_secs_f64(seconds.unwrap_or(STALL_SECONDS));
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_resolve(Some(stall))
            .timeout_connect(Some(stall))
            // `ureq` would keep a token for another port, and hide the answer that names the commit.
            .max_redirects(0)
            .http_status_as_error(false)
            .build();
        Ok(Self { agent: agent.new_agent(), address, stall, token: None })
    }

    /// The commit that the address stands for, and the whole file.
    fn download(&mut self, name: &str) -> Result<(String, tempfile::NamedTempFile), Failure> {
        // The commit is in the hub's own answer, and not in that of the store that it redirects to.
        let commit_in = |answer: &Response<Body>| {
            Some(header(answer, "x-repo-commit")?.to_owned()).filter(|commit| is_word(commit))
        };
        let answer = self.request(Method::HEAD, |answer| commit_in(answer).is_some())?;
        let commit = commit_in(&answer).ok_or_else(|| lasting("the server named no commit"))?;
        let body = self.request(Method::GET, |_| false)?.into_body();
        if body.content_length() > Some(MAX_BYTES) {
            return Err(lasting("it is larger than 4 GiB, the limit for a download"));
        }
        let mut file = tempfile::NamedTempFile::new().map_err(lasting)?;
        let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
        let (sender, parts) = sync_channel(4);
        // `ureq` can limit the time of a whole body, and not that of a silence within one.
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while sender.send(reader.read(&mut buffer).map(|len| buffer[..len].to_vec())).is_ok() {}
        });
        loop {
            match parts.recv_timeout(self.stall).map_err(|_| self.stalled())?.map_err(passing)? {
                part if part.is_empty() => break,
                part => file.write_all(&part).map_err(lasting)?,
            }
        }
        // A body with no stated length can end early without an error.
        if name == CONFIG {
            let text = std::io::BufReader::new(file.reopen().map_err(lasting)?);
            serde_json::from_reader::<_, serde::de::IgnoredAny>(text).map_err(passing)?;
        } else if let Err(crate::Error::File { cause, .. }) = TensorReader::open(file.path()) {
            return Err(passing(cause.to_string()));
        }
        Ok((commit, file))
    }

    /// Follows redirects up to a success, or to a redirect that `suffices`.
    fn request(
        &mut self,
        method: Method,
        suffices: impl Fn(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, Failure> {
        let mut address = self.address.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_hub = (address.scheme(), address.authority())
                == (self.address.scheme(), self.address.authority());
            let mut request = Request::builder().method(&method).uri(&address);
            if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let answer = self.send(request.body(()).map_err(lasting)?)?;
            let status = answer.status();
            let said = format!("the server answered {status}");
            match status.as_u16() {
                200..=299 => return Ok(answer),
                300..=399 if suffices(&answer) => return Ok(answer),
                300..=399 => address = redirected(&address, header(&answer, "location"))?,
                401 | 403 if is_hub && self.token.is_none() => {
                    let advice = "if the name is right and the model is private, set HF_TOKEN";
                    self.token = Some(token().ok_or(lasting(format!("{said}: {advice}")))?);
                }
                408 | 429 | 500..=599 => {
                    let seconds = header(&answer, "retry-after").and_then(|text| text.parse().ok());
                    let retry_after = Some(Duration::from_secs(seconds.unwrap_or(0)));
                    return Err(Failure { cause: said.into(), retry_after });
                }
                _ => return Err(lasting(said)),
            }
        }
        Err(lasting("the server redirects without end"))
    }

    /// `ureq`'s own limit on the wait for an answer would go on to limit the body.
    fn send(&self, request: Request<()>) -> Result<Response<Body>, Failure> {
        let ((sender, answer), agent) = (sync_channel(1), self.agent.clone());
        std::thread::spawn(move || sender.send(agent.run(request)).is_ok());
        answer.recv_timeout(self.stall).map_err(|_| self.stalled())?.map_err(passing)
    }

    fn stalled(&self) -> Failure {
        passing(format!("the server was silent for {:?} (HF_HUB_DOWNLOAD_TIMEOUT)", self.stall))
    }
}

fn header<'a>(answer: &'a Response<Body>, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

fn redirected(from: &Uri, location: Option<&str>) -> Result<Uri, Failure> {
    let location = location.ok_or_else(|| lasting("the server redirects to nowhere"))?;
    let (scheme, folder) = (from.scheme_str().unwrap_or("https"), from.path().rsplit_once('/'));
    let origin = format!("{scheme}://{}", from.authority().map_or("", |host| host.as_str()));
    let start = match location.as_bytes() {
        [b'/', b'/', ..] => format!("{scheme}:"),
        [b'/', ..] => origin,
        _ if ["http://", "https://"].iter().any(|it| location.starts_with(it)) => String::new(),
        _ => format!("{origin}{}/", folder.unwrap_or_default().0),
    };
    (start + location).parse().map_err(|cause| lasting(format!("a redirect: {cause}")))
}

/// That of `HF_TOKEN`, or the one that `hf auth login` stored.
fn token() -> Option<String> {
    let file = || path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let given = variable("HF_TOKEN").and_then(|token| token.into_string().ok());
    let token = given.or_else(|| std::fs::read_to_string(file()?).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
