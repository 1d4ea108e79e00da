//! Each format that we read, mutated and then used as the command line would use it.

use std::fs;
use std::io::{Cursor, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use image::ImageFormat;
use mobigrad::cost::Device;
use mobigrad::data::{Dataset, Loading, Picture, Source};
use mobigrad::model::{Architecture, Classifier, Preprocessing, export_onnx};
use mobigrad::nn::Layer;
use mobigrad::report::{Estimate, write_page};
use mobigrad::train::{Event, Existing, Job, Record, Settings, Start};
use mobigrad::{Error, Result, Runtime, Tensor};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::heap::Heap;
use crate::mutation::{self, Rng};

const MOST_AT_ONCE: usize = 64 << 20;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version1").join(name)
}

/// Runs `case` at least `count` times. It writes its input to the folder that it is given, where
/// that outlives a failure, and must not panic or ask for more than `most_at_once` bytes.
fn fuzz(
    format: &str,
    count: u64,
    most_at_once: usize,
    case: impl Fn(&mut Rng, &Path) -> Result<()>,
) {
    let variable = |name| std::env::var(name).map_or(0, |value| value.parse().expect(name));
    let (seconds, seed) = (variable("MOBIGRAD_FUZZ_SECONDS"), variable("MOBIGRAD_FUZZ_SEED"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz").join(format);
    fs::create_dir_all(&folder).unwrap();
    let (heap, start, mut rng) = (Heap::take_turn(), Instant::now(), Rng::seed_from_u64(seed));
    let (mut accepted, mut refused) = (0, 0);
    while accepted + refused < count || start.elapsed() < Duration::from_secs(seconds) {
        heap.take_largest();
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut rng, &folder)));
        let (largest, input) = (heap.take_largest(), folder.display());
        assert!(largest <= most_at_once, "the input in {input} asked for {largest} bytes");
        match outcome {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(_)) => refused += 1,
            Err(_) => panic!("the input in {input} caused the panic above"),
        }
    }
    println!("{format}: {accepted} accepted, {refused} refused");
    assert!(accepted > 0 && refused > 0, "the changes are too wild or too tame");
}

fn write(path: PathBuf, bytes: impl AsRef<[u8]>) -> PathBuf {
    // Some file systems flush a file that is written over, which is slower than any case.
    let _ = fs::remove_file(&path);
    fs::write(&path, bytes).unwrap();
    path
}

/// Whether running a model on a few images is quick. One that is not has only been traced.
fn is_small(model: &dyn Layer, preprocessing: &Preprocessing) -> Result<bool> {
    let runtime = Runtime::shapes_only();
    model
        .forward(runtime.train().placeholder(&preprocessing.batch_shape(2))?)?
        .sum()?
        .backward()?;
    let values = preprocessing.batch_shape(2).iter().product::<usize>() + model.parameter_count();
    Ok(values < 1 << 18 && runtime.take_ledger().flops() < 1 << 27)
}

#[test]
fn model_files() {
    let original = fs::read_to_string(stored("network.toml")).unwrap();
    fuzz("model-file", 1000, MOST_AT_ONCE, |rng, folder| {
        let path = write(folder.join("network.toml"), mutation::text(rng, &original));
        let architecture = Architecture::open(path)?;
        let (network, runtime) = (architecture.build()?, Runtime::new(0));
        let shape = architecture.preprocessing().batch_shape(2);
        if rng.random_ratio(1, 8) {
            let device = Device { gflops_per_s: 50.0, gb_per_s: 8.0 };
            assert!(!Estimate::new(&network, shape, device)?.to_string().is_empty());
        }
        if is_small(&network, architecture.preprocessing())? {
            let images = (0..shape.iter().product()).map(|_: usize| rng.random()).collect();
            let images = runtime.train().input(Tensor::new(&shape, images)?);
            // What can be traced can be trained.
            runtime.initialize(&network).unwrap();
            let loss = network.forward(images).unwrap().cross_entropy(&[0, 0]).unwrap();
            assert!(loss.item().unwrap().is_finite());
            loss.backward().unwrap();
        }
        Ok(())
    });
}

#[test]
fn saved_models() {
    let original = fs::read(stored("saved.safetensors")).unwrap();
    fuzz("saved-model", 400, MOST_AT_ONCE, |rng, folder| {
        let path = write(folder.join("model.safetensors"), mutation::safetensors(rng, &original));
        let classifier = Classifier::open(path)?;
        let (model, description) = (classifier.model(), classifier.description());
        if rng.random_ratio(1, 4) {
            export_onnx(model, description, folder.join("model.onnx"))?;
        }
        if is_small(model, &description.preprocessing)? {
            classifier.predict_files(&[stored("photos/red/0.png")], 5).next().unwrap()?;
        }
        Ok(())
    });
}

/// Trains in `folder` as the stored run did, and stops at the first event that `stops`.
fn train(folder: &Path, stops: fn(&Event) -> bool) -> Result<()> {
    let job = Job {
        data: Some(stored("photos")),
        start: Start::Weights(stored("saved.safetensors")),
        out: folder.to_owned(),
        existing: Existing::Resume,
        ..Job::default()
    };
    let recipe = |settings| Settings {
        epochs: 8,
        batch: 4,
        learning_rate: 0.01,
        average: Some(0.999),
        ..settings
    };
    let cancel = AtomicBool::new(false);
    job.run(recipe, &cancel, |event| _ = cancel.fetch_or(stops(&event), Relaxed)).map(drop)
}

/// The folder of a run that was stopped.
fn stopped_run(stops: fn(&Event) -> bool) -> tempfile::TempDir {
    let (_turn, folder) = (Heap::take_turn(), tempfile::tempdir().unwrap());
    assert!(matches!(train(folder.path(), stops), Err(Error::Cancelled)));
    folder
}

#[test]
fn checkpoints() {
    let in_first_stage = stopped_run(|event| matches!(event, Event::Step { epoch: 1, .. }));
    let in_an_epoch = stopped_run(|event| matches!(event, Event::Step { epoch: 7, .. }));
    let originals = [in_first_stage.path(), in_an_epoch.path(), &stored("run")]
        .map(|folder| fs::read(folder.join("checkpoint.safetensors")).unwrap());
    fuzz("checkpoint", 40, MOST_AT_ONCE, |rng, folder| {
        let original = originals.choose(rng).unwrap();
        let input = write(folder.join("input.safetensors"), mutation::safetensors(rng, original));
        let run = tempfile::tempdir_in(folder).unwrap();
        fs::copy(input, run.path().join("checkpoint.safetensors")).unwrap();
        train(run.path(), |_| false)
    });
}

#[test]
fn records_and_metrics() {
    let run = stopped_run(|event| matches!(event, Event::Step { epoch: 4, .. }));
    let files = ["record.json", "metrics.jsonl"]
        .map(|name| (name, fs::read_to_string(run.path().join(name)).unwrap()));
    fuzz("record", 300, MOST_AT_ONCE, |rng, folder| {
        let changed = rng.random_range(0..files.len());
        for (at, (name, text)) in files.iter().enumerate() {
            let text = if at == changed { &mutation::json_lines(rng, text) } else { text };
            write(folder.join(name), text);
        }
        let _ = fs::remove_file(folder.join("report.html"));
        write_page(&Record::read(folder)?, folder.join("report.html"))
    });
}

fn load(path: &Path) -> Result<()> {
    let source = Source::open(path)?;
    let preprocessing = source.preprocessing().unwrap_or(Preprocessing::plain([4, 4], 3));
    let data = source.load(&preprocessing, &Loading::default(), |_, _| Ok(()))?;
    // What has been loaded can be batched.
    for split in [&data.train, &data.validation] {
        split.batches(4).iter().try_for_each(|batch| batch.map(drop)).unwrap();
    }
    Ok(())
}

#[test]
fn idx_files() {
    let images =
        [0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 3].into_iter().chain(0..24).collect();
    let labels = vec![0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 0, 1];
    let files = [("images-idx3", images), ("labels-idx1", labels)];
    fuzz("idx", 1000, MOST_AT_ONCE, |rng, folder| {
        let mut sometimes = |bytes: &[u8], one_in| {
            if rng.random_ratio(1, one_in) { mutation::bytes(rng, bytes) } else { bytes.to_vec() }
        };
        for (kind, bytes) in &files {
            write(folder.join(format!("train-{kind}-ubyte")), sometimes(bytes, 3));
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packed.write_all(&sometimes(bytes, 5)).unwrap();
            write(
                folder.join(format!("t10k-{kind}-ubyte.gz")),
                sometimes(&packed.finish().unwrap(), 8),
            );
        }
        load(folder)
    });
}

#[test]
fn csv_files() {
    let originals = [
        "path,label,split\na.png,red,train\n\"b.png\",red,val\nc.png,blue,train\nd.png,blue,test\n",
        "\u{feff}a.png;red\r\nb.png;red\r\n\r\nc.png;blue\r\nd.png;blue",
        "A title\nid\tclass\tfile\n1\t0\ta.png\n2\t0\t.\\b.png\n3\t1\tc.png\n",
    ];
    fuzz("csv", 1000, MOST_AT_ONCE, |rng, folder| {
        for (index, name) in ["a.png", "b.png", "c.png", "d.png"].into_iter().enumerate() {
            if !folder.join(name).exists() {
                fs::copy(stored(&format!("photos/red/{index}.png")), folder.join(name)).unwrap();
            }
        }
        let original = originals.choose(rng).unwrap();
        let text = if rng.random() {
            mutation::text(rng, original).into_bytes()
        } else {
            mutation::bytes(rng, original.as_bytes())
        };
        load(&write(folder.join("list.csv"), text))
    });
}

#[test]
fn images() {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, Tiff, WebP};

    let photo = image::open(stored("photos/red/0.png")).unwrap();
    let mut originals = vec![include_bytes!("../fixtures/images/cmyk.jpg").to_vec()];
    for format in [Jpeg, Png, WebP, Bmp, Gif, Tiff] {
        let mut file = Cursor::new(Vec::new());
        photo.write_to(&mut file, format).unwrap();
        originals.push(file.into_inner());
    }
    // The largest image, with four channels of 16 bits.
    fuzz("image", 1000, 8 * 256_000_000, |rng, folder| {
        let original = originals.choose(rng).unwrap();
        let picture = Picture::open(write(folder.join("image"), mutation::bytes(rng, original)))?;
        // What has been decoded can be fitted.
        picture.fitted(&Preprocessing::plain([5, 7], *[1, 3].choose(rng).unwrap())).unwrap();
        Ok(())
    });
}
