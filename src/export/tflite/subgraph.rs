//! The tensors and ops of a TFLite file, and their flatbuffer.

use std::collections::{BTreeMap, HashMap};

use super::schema::{Code, Options, Type};
use super::table::Field::{self, Byte, Int, Unset};
use super::table::Tables;
use crate::export::Coding;

const SCHEMA_VERSION: i32 = 3;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub shape: Vec<usize>,
    pub kind: Type,
    pub coding: Option<Coding>,
    /// The axis of the coding's scales.
    pub scaled_axis: usize,
    /// The bytes of a constant.
    pub data: Option<Vec<u8>>,
}

impl Value {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * if self.kind == Type::Int8 { 1 } else { 4 }
    }
}

pub struct Operator {
    pub code: Code,
    pub version: i32,
    pub inputs: Vec<usize>,
    pub output: usize,
    pub options: Options,
}

/// The first value is the input.
#[derive(Default)]
pub struct Subgraph {
    pub values: Vec<Value>,
    pub operators: Vec<Operator>,
    pub outputs: Vec<usize>,
}

impl Subgraph {
    /// Each op that it uses, with the newest version that it needs.
    pub fn codes(&self) -> BTreeMap<Code, i32> {
        let mut codes = BTreeMap::new();
        for Operator { code, version, .. } in &self.operators {
            let newest = codes.entry(*code).or_insert(*version);
            *newest = *version.max(newest);
        }
        codes
    }

    /// A file with this subgraph alone, and these entries of metadata.
    pub fn encode(&self, name: &str, metadata: &[(&str, Vec<u8>)]) -> Vec<u8> {
        let constants = self.values.iter().filter_map(|value| value.data.as_ref());
        let contents: Vec<_> = metadata.iter().map(|(_, bytes)| bytes).chain(constants).collect();
        let weight: usize = contents.iter().map(|bytes| bytes.len()).sum();
        let file = &mut Tables::with_capacity(weight + weight / 8 + (1 << 16));
        // Buffer 0 is the empty one, which activations name.
        let mut buffers = vec![file.table(&[])];
        for bytes in contents {
            let data = file.aligned(bytes);
            buffers.push(file.table(&[data]));
        }
        let entry = |((key, _), buffer): (&(&str, _), usize)| {
            let key = file.text(key);
            file.table(&[key, buffer.into()])
        };
        let entries: Vec<_> = metadata.iter().zip(1..).map(entry).collect();

        let (tensors, (codes, operators)) =
            (self.tensors(file, 1 + metadata.len()), self.operators(file));
        let (inputs, outputs, name) = (file.ints(&[0]), file.ints(&self.outputs), file.text(name));
        let (subgraph, signature) =
            (file.table(&[tensors, inputs, outputs, operators, name]), self.signature(file));
        let [subgraphs, signatures, buffers, entries] =
            [&[subgraph][..], &[signature], &buffers, &entries].map(|tables| file.list(tables));
        let producer = file.text(concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")));
        let model =
            [Int(SCHEMA_VERSION), codes, subgraphs, producer, buffers, Unset, entries, signatures];
        std::mem::take(file).finish(&model, "TFL3")
    }

    fn tensors(&self, file: &mut Tables, first_buffer: usize) -> Field {
        // A zero point takes 8 bytes, so tensors share their lists, and their shapes too.
        let (mut zero_points, mut shapes, mut buffers) =
            (HashMap::new(), HashMap::new(), first_buffer..);
        let tensor = |value: &Value| {
            let quantization = value.coding.as_ref().map_or(Unset, |coding| {
                let key @ (zero_point, count) = (coding.zero_point(), coding.scales().len());
                let zeros = *zero_points
                    .entry(key)
                    .or_insert_with(|| file.numbers(&vec![i64::from(zero_point); count]));
                let axis = if value.scaled_axis > 0 && count > 1 {
                    value.scaled_axis.into()
                } else {
                    Unset
                };
                let scales = file.numbers(coding.scales());
                file.table(&[Unset, Unset, scales, zeros, Unset, Unset, axis])
            });
            let (buffer, name) = match value.data {
                Some(_) => (buffers.next().map_or(Unset, Field::from), Unset),
                None => (Unset, file.text(&value.name)),
            };
            let shape =
                *shapes.entry(value.shape.clone()).or_insert_with(|| file.ints(&value.shape));
            file.table(&[shape, Byte(value.kind as u8), buffer, name, quantization])
        };
        let tensors: Vec<_> = self.values.iter().map(tensor).collect();
        file.list(&tensors)
    }

    /// The lists of the codes, and of the ops.
    fn operators(&self, file: &mut Tables) -> (Field, Field) {
        let used = self.codes();
        // The first field is the one that old runtimes read, which ends at 127.
        let code = |(&code, &version): (&Code, _)| {
            file.table(&[Byte(code.number.min(127)), Unset, Int(version), Int(code.number.into())])
        };
        let codes: Vec<_> = used.iter().map(code).collect();
        let operator = |Operator { code, inputs, output, options, .. }: &Operator| {
            let (inputs, outputs, kind) =
                (file.ints(inputs), file.ints(&[*output]), code.options_type);
            let options = if kind == 0 { Unset } else { file.table(options) };
            file.table(&[used.range(..code).count().into(), inputs, outputs, Byte(kind), options])
        };
        let operators: Vec<_> = self.operators.iter().map(operator).collect();
        (file.list(&codes), file.list(&operators))
    }

    /// It lets a program give and take tensors by their names.
    fn signature(&self, file: &mut Tables) -> Field {
        let [inputs, outputs] = [&[0][..], &self.outputs].map(|values| {
            let named = |&value: &usize| {
                let name = file.text(&self.values[value].name);
                file.table(&[name, value.into()])
            };
            let tables: Vec<_> = values.iter().map(named).collect();
            file.list(&tables)
        });
        let key = file.text("serving_default");
        file.table(&[inputs, outputs, key])
    }
}
