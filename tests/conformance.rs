//! Runs stored kernel cases on every vector path. `MOBIGRAD_CASES=DIR` picks another folder of them.
//! `tests/fixtures/make_cases.py` writes cases and describes their format.

use std::path::{Path, PathBuf};

use mobigrad::kernels::{Convolution, Element, Layout, MaxPool, Padding, Simd};
use mobigrad::ndarray::Array4;
use safetensors::SafeTensors;
use serde::Deserialize;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Attributes {
    window: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    padding: StoredPadding,
    data_format: String,
    #[serde(default)]
    include_batch_in_index: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredPadding {
    Named(String),
    Explicit([usize; 4]),
}

struct Case<'a> {
    tensors: SafeTensors<'a>,
    attributes: Attributes,
}

impl Case<'_> {
    fn array<T: Element>(&self, name: &str) -> Outcome<Array4<T>> {
        let tensor = self.tensors.tensor(name)?;
        let shape: [usize; 4] = tensor.shape().try_into()?;
        Ok(Array4::from_shape_vec(shape, bytemuck::pod_collect_to_vec(tensor.data()))?)
    }

    fn padding(&self) -> Outcome<Padding> {
        match &self.attributes.padding {
            StoredPadding::Explicit(sides) => Ok(Padding::Explicit(*sides)),
            StoredPadding::Named(name) if name == "SAME" => Ok(Padding::Same),
            StoredPadding::Named(name) if name == "VALID" => Ok(Padding::Valid),
            StoredPadding::Named(name) => Err(format!("unknown padding {name}").into()),
        }
    }

    fn expect(&self, name: &str, got: Array4<f32>) -> Outcome {
        let expected = self.array::<f32>(name)?;
        if got.shape() != expected.shape() {
            return Err(
                format!("{name} has shape {:?}, not {:?}", got.shape(), expected.shape()).into()
            );
        }
        let tolerance = 1e-4 * expected.fold(0f32, |largest, value| largest.max(value.abs()));
        let is_close =
            |got: f32, expected: f32| got == expected || (got - expected).abs() <= tolerance;
        match expected.indexed_iter().find(|&(at, &expected)| !is_close(got[at], expected)) {
            Some((at, expected)) => {
                Err(format!("{name} at {at:?} is {}, not {expected}", got[at]).into())
            }
            None => Ok(()),
        }
    }

    fn convolution(&self, convolution: Convolution) -> Outcome {
        let Attributes { strides, dilations, data_format, .. } = &self.attributes;
        let layout = if data_format == "NCHW" { Layout::Nchw } else { Layout::Nhwc };
        let op = convolution
            .stride(*strides)
            .dilation(*dilations)
            .padding(self.padding()?)
            .layout(layout);
        let (x, w, dy) = (self.array("input")?, self.array("filter")?, self.array("output_grad")?);
        self.expect("output", op.forward(x.view(), w.view(), None)?)?;
        self.expect("input_grad", op.backprop_input(x.dim().into(), w.view(), dy.view())?)?;
        self.expect("filter_grad", op.backprop_filter(x.view(), w.dim().into(), dy.view())?)
    }

    fn max_pool(&self, simd: Simd) -> Outcome {
        let Attributes { window, strides, include_batch_in_index, .. } = self.attributes;
        let op = MaxPool::new(window).stride(strides).padding(self.padding()?).simd(simd);
        let op = op.include_batch_in_index(include_batch_in_index);
        let (x, dy, ddx) =
            (self.array("input")?, self.array("output_grad")?, self.array("grad_grad_input")?);
        let (output, argmax) = op.forward(x.view())?;
        if argmax != self.array::<i64>("argmax")? {
            return Err("the argmax differs".into());
        }
        self.expect("output", output)?;
        self.expect("input_grad", op.argmax_grad(x.dim().into(), dy.view(), argmax.view())?)?;
        self.expect("grad_grad_output", op.argmax_grad_grad(ddx.view(), argmax.view())?)
    }
}

fn run_case(path: &Path, simd: Simd) -> Outcome {
    let bytes = std::fs::read(path)?;
    let metadata = SafeTensors::read_metadata(&bytes)?.1.metadata().clone().unwrap_or_default();
    let entry = |key: &str| metadata.get(key).ok_or(format!("the metadata lacks {key}"));
    let attributes = serde_json::from_str(entry("attributes")?)?;
    let case = Case { tensors: SafeTensors::deserialize(&bytes)?, attributes };
    match entry("op")?.as_str() {
        "conv2d" => case.convolution(Convolution::dense().simd(simd)),
        "depthwise_conv2d" => case.convolution(Convolution::depthwise().simd(simd)),
        "max_pool_with_argmax" => case.max_pool(simd),
        op => Err(format!("unknown op {op}").into()),
    }
}

#[test]
fn every_case_passes_on_every_path() {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/kernels");
    let folder = std::env::var_os("MOBIGRAD_CASES").map_or(own, PathBuf::from);
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    paths.sort();
    assert!(!paths.is_empty(), "{} holds no cases", folder.display());
    let mut failures = Vec::new();
    for path in &paths {
        for simd in Simd::available() {
            if let Err(error) = run_case(path, simd) {
                failures.push(format!("{} on {simd:?}: {error}", path.display()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
