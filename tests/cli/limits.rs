//! Every row of `docs/limits.md`, in a process with little memory and time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use mobigrad::Runtime;
use mobigrad::kernels::{Convolution, MaxPool, Padding};
use mobigrad::model::{Architecture, Description, export_onnx};
use mobigrad::ndarray::{Array4, arr0};

use crate::workspace::{MODEL, Workspace};

const CAPS: &str = "ulimit -v 1000000 -t 20";

#[test]
fn input_past_each_limit_is_refused_at_once() {
    if std::env::var_os("IS_CAPPED").is_none() {
        let name = "limits::input_past_each_limit_is_refused_at_once";
        let mut capped = Command::new("bash");
        capped.args(["-c", &format!("{CAPS} && exec \"$0\" --exact {name}")]);
        // Each thread has its own stack and arena, so the address space would follow the cores.
        capped.env("IS_CAPPED", "1").env("RAYON_NUM_THREADS", "1").env("NO_PROXY", "127.0.0.1");
        let output = capped.arg(std::env::current_exe().unwrap()).output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
        return assert!(stdout.contains("1 passed"), "{}: {stdout}{stderr}", output.status);
    }
    let workspace = Workspace::stored();
    let table =
        include_str!("../../docs/limits.md").lines().skip_while(|line| !line.starts_with('|'));
    let table = table.take_while(|line| line.starts_with('|'));
    let rows: Vec<_> = table.skip(2).map(|row| row.split('|').nth(1).unwrap().trim()).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let (message, words) = exceed(row, &workspace);
        assert!(message.contains(words), "{row}: {message:?} lacks {words:?}");
    }
    // Within the limit, a header that promises 1.6 GB is not believed either.
    assert!(train_on_idx(&workspace, [8, 14_000, 14_000]).contains("cut short"));
}

/// The message for input past the limit of `row`, and what that must say.
fn exceed(row: &str, workspace: &Workspace) -> (String, &'static str) {
    let fail = |arguments: &str| workspace.fail(arguments);
    let misuse = |arguments: &str| workspace.run(arguments, 2).concat();
    // A file with a hole, which takes no room on the disk.
    let hollow = |start: &[u8], len: u64| {
        let mut file = File::create(workspace.path("large")).unwrap();
        file.write_all(start).and_then(|()| file.set_len(len)).unwrap();
    };
    let train_model = |from: &str, to: &str| {
        fs::write(workspace.path("large.toml"), MODEL.replacen(from, to, 1)).unwrap();
        fail("train --data photos --out new --model large.toml")
    };
    let (pixel, one) = (Array4::<f32>::ones([1; 4]), arr0(1f32));
    let convolve = |convolution: Convolution| {
        convolution.forward(pixel.view(), pixel.view(), None).unwrap_err().to_string()
    };
    match row {
        "Pixels in an image" => {
            let gif = [&b"GIF89a"[..], &[16_001u16.to_le_bytes(); 2].concat(), &[0; 3]];
            hollow(&[&gif.concat()[..], b",\0\0\0\0\x01\0\x01\0\x80\0\0\0\0\0\0\x02"].concat(), 99);
            (fail("predict saved.safetensors large"), "256 megapixels")
        }
        "An image file" => {
            hollow(b"\xff\xd8\xff", (2 << 30) + 1);
            (fail("predict saved.safetensors large"), "2 GiB")
        }
        "A CSV file" => {
            hollow(b"path,label\n", (1 << 30) + 1);
            (fail("train --data large"), "at most 1073741824 bytes")
        }
        "Items in an idx file" => (train_on_idx(workspace, [10_000_001, 1, 1]), "10000000 items"),
        "An idx file, unpacked" => (train_on_idx(workspace, [2049, 1024, 1024]), "2 GiB"),
        // It has no length to go by, and no end.
        "A model file" => (fail("train --data photos --model /dev/zero"), "at most 1048576 bytes"),
        "Blocks in a model file" => (train_model("16 }", "16, repeat = 4097 }"), "to 4096"),
        "`channels`" => (train_model("channels = 8", "channels = 65537"), "to 65536"),
        "`classes`" => (train_model("classes = 3", "classes = 1000001"), "to 1000000"),
        "`kernel`" => (train_model("stride = 2", "kernel = 33"), "to 31"),
        "`stride`" => (train_model("stride = 2", "stride = 17"), "to 16"),
        "`expand`" => (train_model("\"separable\"", "\"fused\", expand = 65"), "at most 64"),
        "The width multiplier" => (fail("train --data photos --width 16.1"), "at most 16"),
        "A side of a model's input" => (fail("train --data photos --size 16385x1"), "to 16384"),
        "Parameters of a model file" => {
            (train_model("16 }", "65536, repeat = 4096 }"), "limit is 1000000000")
        }
        "The header of a safetensors file" => {
            hollow(&100_000_001u64.to_le_bytes(), 200_000_000);
            (fail("predict large photos"), "at most 100000000 bytes")
        }
        "A download from the hub" => (download(workspace, (4 << 30) + 1), "4 GiB"),
        "An exported file" => {
            let architecture = Architecture::open("mobilenetv2_100").unwrap().with_classes(420_000);
            let description = Description::new(&architecture, vec![String::new(); 420_000]);
            let path = workspace.path("large.onnx");
            let result = export_onnx(&architecture.build().unwrap(), &description, path);
            (result.unwrap_err().to_string(), "2 GiB")
        }
        "A training batch" => {
            (fail("train --data photos --out new --size 16000 --width 4"), "MB of memory")
        }
        "`--batch` of `cost`, `profile` and `bench step`" => {
            (misuse("cost --model mobilenet_mini --batch 1000001"), "1000000")
        }
        "Values in a batch of `cost`" => (
            fail("cost --model mobilenet_mini --size 16384 --batch 4097 --gflops 1 --gbps 1"),
            "2^40",
        ),
        "A batch of `profile`" => {
            (fail("profile --model mobilenet_mini --size 4096 --batch 4096"), "MB of memory")
        }
        "`--gflops`, `--gbps`" => {
            (fail("cost --model mobilenet_mini --gflops 2e12 --gbps 1"), "1e12")
        }
        "`--threads`" => (misuse("train --threads 1025"), "1024"),
        "An op's window, stride or dilation" => {
            (convolve(Convolution::dense().dilation(32_768)), "to 32767")
        }
        "An op's padding" => {
            (convolve(Convolution::dense().padding(Padding::Explicit([32_768; 4]))), "most 32767")
        }
        "Elements in a tensor" => {
            let result = Runtime::shapes_only().infer().placeholder(&[(1 << 44) + 1]);
            (result.err().unwrap().to_string(), "elements")
        }
        "Elements in one image, for a 64-bit argmax" => {
            let result =
                MaxPool::new(1024).forward(one.broadcast([1, 1 << 16, 1 << 16, 1]).unwrap());
            (result.unwrap_err().to_string(), "elements")
        }
        _ => panic!("no case tries the limit on {row:?}"),
    }
}

/// The message for idx files that give `shape`, and hold a label for each image and no pixels.
fn train_on_idx(workspace: &Workspace, [count, rows, columns]: [u32; 3]) -> String {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let labels = [words(&[0x801, count]), vec![0; count as usize]].concat();
    fs::create_dir_all(workspace.path("idx")).unwrap();
    fs::write(workspace.path("idx/train-images-idx3-ubyte"), words(&[0x803, count, rows, columns]))
        .and_then(|()| fs::write(workspace.path("idx/train-labels-idx1-ubyte"), labels))
        .unwrap();
    workspace.fail("train --data idx")
}

/// The message for a stand-in for the hub that announces `len` bytes.
fn download(workspace: &Workspace, len: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let headers =
                format!("X-Repo-Commit: c0\r\nContent-Length: {len}\r\nConnection: close");
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n").unwrap();
        }
    });
    let mut command = workspace.command("predict timm/efficientnet_b0.ra_in1k photos");
    let output = command.env("HF_ENDPOINT", endpoint).env("HF_HUB_OFFLINE", "0").output().unwrap();
    String::from_utf8(output.stderr).unwrap()
}
