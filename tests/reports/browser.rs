//! The page in headless Chromium. `CHROMIUM` names the program if it is not `chromium` on the path.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, mpsc};

use mobigrad::train::Existing;
use serde_json::{Value, json};

use crate::setup::{HOSTILE, page_in, run_in, stripes};

/// Loads the page in a frame as narrow as a phone, and replaces itself with what it finds there.
const INSPECTOR: &str = r#"<!doctype html><link rel="icon" href="data:,">
<iframe src="/page" width="360" height="800"></iframe>
<script>onload = () => {
  const view = frames[0], page = view.document, all = (query) => [...page.querySelectorAll(query)];
  const drawn = (query) => all(query).filter((it) => it.getBoundingClientRect().width > 2).length;
  const found = {
    charts: all(".chart").map((it) => [it.id, drawn(`#${it.id} polyline`), drawn(`#${it.id} circle`)]),
    layer_bars: drawn('#layers .bar'),
    matrix: drawn(".confusion td, .confusion path"),
    images: all("img").map((image) => image.naturalWidth),
    handlers: all("script, [onerror]").length,
    fetched: view.performance.getEntriesByType("resource").map((entry) => entry.name),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
  };
  const escape = (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");
  document.body.textContent = JSON.stringify(found).replace(/[<>&\u00a0]/g, escape);
}</script>"#;

/// What the inspector finds, and the other paths that the browser asked our server for.
fn open(page: String) -> (Value, Vec<String>) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, page) = (server.local_addr().unwrap(), Arc::new(page));
    let (strays, stray_paths) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let (page, strays) = (page.clone(), strays.clone());
            // The browser opens connections that it may never use.
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = match request.first()?.split(' ').nth(1)? {
                    "/" => INSPECTOR,
                    "/page" => &page,
                    other => strays.send(other.to_owned()).map(|()| "").ok()?,
                };
                write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{body}").ok()
            });
        }
    });

    let profile = tempfile::tempdir().unwrap();
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let output = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()))
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--dump-dom", &format!("http://{address}/")])
        .output()
        .expect("Chromium is installed");
    let dom = String::from_utf8_lossy(&output.stdout);
    let body = dom.split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    let found = body.and_then(|(body, _)| serde_json::from_str(body).ok());
    (found.unwrap_or_else(|| panic!("{output:?}")), stray_paths.try_iter().collect())
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_the_charts_are_drawn_nothing_is_fetched_and_names_stay_text() {
    for classes in [3, 1000] {
        let mut names: Vec<_> = (0..classes).map(|class| format!("{class:0>60}")).collect();
        names[1] = HOSTILE.to_owned();
        let folder = tempfile::tempdir().unwrap();
        run_in(folder.path(), &stripes(1000, &names), Existing::Refuse).unwrap();
        // The page must fetch nothing even without the policy that forbids it.
        let page = page_in(folder.path());
        assert!(page.contains("default-src 'none'"));
        let page = if classes == 3 { page } else { page.replace("Content-Security-Policy", "") };

        let (found, strays) = open(page);
        let charts = found["charts"].as_array().unwrap();
        assert!(charts.iter().map(|it| &it[0]).eq(["loss", "accuracy", "throughput", "roofline"]));
        assert!(charts.iter().all(|it| it[1] != 0 && it[2].as_u64() >= Some(2)), "{charts:?}");
        assert!(found["layer_bars"].as_u64() >= Some(2 * 5) && found["matrix"] != 0);
        assert_eq!(found["images"], json!(vec![8; 24]));
        assert!(found["text"].as_str().unwrap().contains(HOSTILE));
        assert_eq!((&found["fetched"], &strays), (&json!([]), &Vec::new()));
        assert_eq!([&found["handlers"], &found["overflow"]], [0, 0]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_the_inspector_notices_a_name_that_is_not_escaped() {
    let (found, strays) = open(HOSTILE.replace("alert(1)", "0"));
    assert_eq!((strays, &found["handlers"]), (vec!["/x".to_owned()], &json!(1)));
    assert!(found["fetched"][0].as_str().unwrap().ends_with("/x"));
}
