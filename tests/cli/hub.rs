//! The hub's client, against stand-ins on loopback that misbehave as servers do.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;
use std::sync::{Arc, Mutex};

use crate::workspace::Workspace;

const CONFIG: &str = r#"{"architecture": "mobilenet_mini", "num_classes": 2,
    "pretrained_cfg": {"input_size": [1, 8, 8], "mean": [0.5], "std": [0.5]}}"#;
const FOUND: &str = "200 OK\r\nX-Repo-Commit: c0ffee";

/// A server's address, and the requests that it has had, in lower case.
type Server = (String, Arc<Mutex<Vec<String>>>);

/// `answer` gets each request, and the number of those before it.
fn serve(answer: impl Fn(&str, usize, &mut TcpStream) + Send + 'static) -> Server {
    let (listener, log) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let server = (format!("http://{}", listener.local_addr().unwrap()), log.clone());
    std::thread::spawn(move || {
        // They stay open, so that an answer which is not finished is a stall.
        let mut streams = Vec::new();
        for mut stream in listener.incoming().flatten().take(50) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines
                .take_while(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n")
                .to_lowercase();
            log.lock().unwrap().push(request.clone());
            answer(&request, streams.len(), &mut stream);
            streams.push(stream);
        }
    });
    server
}

/// Answers with `status` and the first `sent` bytes of the config.
fn reply(stream: &mut TcpStream, request: &str, status: &str, sent: usize) {
    let body = if request.starts_with("head") { "" } else { &CONFIG[..sent.min(CONFIG.len())] };
    let len = CONFIG.len();
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n{body}"
    );
}

/// Runs a command that needs only the config of `us/model`.
fn fetch(workspace: &Workspace, (endpoint, _): &Server, variables: &[(&str, &str)]) -> Output {
    let mut command = workspace.command("cost --model us/model --gflops 1 --gbps 1");
    command.env("HF_ENDPOINT", endpoint).env("HF_HUB_OFFLINE", "0").env("NO_PROXY", "127.0.0.1");
    command
        .env("HOME", workspace.path("home"))
        .env("HF_HOME", "~/hf")
        .env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
    command.env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN").env_remove("HF_TOKEN_PATH");
    command.envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn one_refusal_cut_or_stall_is_tried_again() {
    let faults: [fn(&str, &mut TcpStream); 5] = [
        |request, stream| reply(stream, request, "429 Too Many Requests\r\nRetry-After: 1", 999),
        |request, stream| reply(stream, request, "503 Service Unavailable", 999),
        |request, stream| {
            reply(stream, request, FOUND, 9);
            stream.shutdown(std::net::Shutdown::Both).unwrap();
        },
        |request, stream| reply(stream, request, FOUND, 9),
        |_, _| {},
    ];
    std::thread::scope(|scope| {
        for fault in faults {
            scope.spawn(move || {
                let server = serve(move |request, earlier, stream| match earlier {
                    1 => fault(request, stream),
                    _ => reply(stream, request, FOUND, 999),
                });
                let workspace = Workspace::stored();
                let output = fetch(&workspace, &server, &[]);
                assert!(output.status.success(), "{output:?}");
                let cached =
                    workspace.read("home/hf/hub/models--us--model/snapshots/c0ffee/config.json");
                assert!(cached == CONFIG.as_bytes() && !workspace.path("~").exists());
            });
        }
    });
}

#[test]
fn a_token_goes_only_to_a_hub_that_asks_for_it() {
    let store = serve(|request, _, stream| reply(stream, request, "200 OK", 999));
    let hub = |is_private: bool| {
        let elsewhere = format!("302 Found\r\nX-Repo-Commit: c0ffee\r\nLocation: {}/file", store.0);
        serve(move |request, _, stream| {
            let status = match request.contains("/us/renamed/") {
                _ if is_private && !request.contains("bearer hf_secret") => "401 Unauthorized",
                true => &elsewhere,
                false => "307 Temporary Redirect\r\nLocation: /us/renamed/resolve/main/config.json",
            };
            reply(stream, request, status, 999);
        })
    };
    let has_token =
        |(_, log): &Server| log.lock().unwrap().iter().any(|it| it.contains("hf_secret"));
    let (public, private) = (hub(false), hub(true));
    for server in [&public, &private] {
        let output = fetch(&Workspace::stored(), server, &[("HF_TOKEN", "hf_secret")]);
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!([&public, &private, &store].map(has_token), [false, true, false]);

    let workspace = Workspace::stored();
    assert!(
        String::from_utf8_lossy(&fetch(&workspace, &private, &[]).stderr).contains("set HF_TOKEN")
    );
    workspace.write("home/hf/token", "hf_secret\n");
    assert!(fetch(&workspace, &private, &[]).status.success());
}

#[test]
fn a_mistyped_file_is_not_sent_to_the_hub() {
    let (workspace, server) = (
        Workspace::stored(),
        serve(|request, _, stream| reply(stream, request, "404 Not Found", 999)),
    );
    for path in ["rnu/model.safetensors", "run/model"] {
        let mut command = workspace.command(&format!("predict {path} photos"));
        let output =
            command.env("HF_ENDPOINT", &server.0).env("HF_HUB_OFFLINE", "0").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("No such file"), "{output:?}");
    }
    assert!(server.1.lock().unwrap().is_empty());
}
