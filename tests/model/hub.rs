//! Downloads, from a stand-in for the hub on a local port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use mobigrad::Result;
use mobigrad::model::{download, save_weights};

use crate::{assert_fails, small};

/// Answers as the hub does: with the commit, and a redirect to the file.
fn serve(listener: TcpListener, weights: Vec<u8>) {
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let path = request[0].split(' ').nth(1).unwrap();
        let model = path.strip_suffix("/resolve/main/model.safetensors");
        let (status, body): (_, &[u8]) = match (model, path) {
            (Some("/us/whole"), _) => {
                ("302 Found\r\nX-Repo-Commit: c0ffee\r\nLocation: /file", b"")
            }
            (Some("/us/cut"), _) => {
                ("200 OK\r\nX-Repo-Commit: c0ffee", &weights[..weights.len() - 1])
            }
            (Some("/us/astray"), _) => ("200 OK\r\nX-Repo-Commit: ../..", &weights),
            (_, "/file") => ("200 OK", &weights),
            _ => ("404 Not Found", b""),
        };
        let len = body.len();
        let head =
            format!("HTTP/1.1 {status}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n");
        let body = if request[0].starts_with("HEAD") { b"" } else { body };
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    }
}

fn set(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: the test has its process to itself, and the server's thread reads no variable.
    unsafe { std::env::set_var(name, value) };
}

#[test]
fn downloads_follow_the_hubs_variables() -> Result<()> {
    if std::env::var_os("IS_ALONE").is_none() {
        let mut child = assert_cmd::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "hub::downloads_follow_the_hubs_variables"]);
        let output = child.env_clear().env("IS_ALONE", "1").unwrap().stdout;
        assert!(String::from_utf8_lossy(&output).contains("1 passed"));
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let (home, source) = (folder.path().join("home"), folder.path().join("source"));
    save_weights(&small(3, 0)?.0, &source)?;
    let (listener, weights) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read(source).unwrap());
    set("HF_ENDPOINT", format!("http://{}/", listener.local_addr().unwrap()));
    set("HF_HOME", &home);
    let served = weights.clone();
    std::thread::spawn(|| serve(listener, served));

    assert_fails(download("us/absent"), &["us/absent", "404"]);
    assert_fails(download("us/cut"), &["us/cut", "not a whole safetensors file"]);
    assert_fails(download("us/astray"), &["no commit"]);
    assert_fails(download("../whole"), &["not a hub name"]);
    assert!(!home.exists());

    let (path, model) = (download("us/whole")?, home.join("hub/models--us--whole"));
    assert_eq!(path, model.join("snapshots/c0ffee/model.safetensors"));
    assert_eq!(std::fs::read(&path).unwrap(), weights);
    assert_eq!(std::fs::read(model.join("refs/main")).unwrap(), b"c0ffee");

    set("HF_HUB_OFFLINE", "True");
    assert_eq!(download("us/whole")?, path);
    set("HF_HUB_CACHE", folder.path().join("other"));
    assert_fails(download("us/whole"), &["other", "HF_HUB_OFFLINE"]);
    set("HF_HUB_OFFLINE", "0");
    assert!(download("us/whole")?.starts_with(folder.path().join("other/models--us--whole")));
    Ok(())
}
