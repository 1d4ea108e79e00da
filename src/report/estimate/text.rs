use std::fmt;

use super::{Estimate, LayerCost, Saving};
use crate::report::profile::ratio;
use crate::report::text::{
    amount, figures, scaled, short_duration, table, whole_percent, write_paragraphs,
};
use crate::text::input_size;

type Column = (&'static str, fn(&LayerCost) -> u64);

const FIGURES: [Column; 7] = [
    ("params", |layer| layer.parameters),
    ("MACs", |layer| layer.macs_per_image),
    ("forward", |layer| layer.forward_flops),
    ("input", |layer| layer.backprop_input_flops),
    ("filter", |layer| layer.backprop_filter_flops),
    ("other", |layer| layer.other_flops),
    ("bytes", |layer| layer.bytes),
];

fn count(value: u64) -> String {
    if value == 0 { "-".to_owned() } else { scaled(value as f64) }
}

impl Estimate {
    fn layer_table(&self) -> String {
        let row = |name: &str, shape: &[usize], counts: [u64; 7], flops_per_byte: f64| {
            let names = [name.to_owned(), input_size(shape.get(1..).unwrap_or_default())];
            names.into_iter().chain(counts.map(count)).chain([format!("{flops_per_byte:.1}")])
        };
        let rows = self.layers.iter().map(|layer| {
            let counts = FIGURES.map(|(_, figure)| figure(layer));
            // The row above already names the layer that an op follows.
            let name = &layer.name[layer.name.rfind(" > ").map_or(0, |at| at + 1)..];
            row(name, &layer.output_shape, counts, layer.flops_per_byte)
        });
        let totals = FIGURES.map(|(_, figure)| self.layers.iter().map(figure).sum());
        let intensity = ratio(self.flops_per_step as f64, self.bytes_per_step as f64);
        let heading = ["layer", "output"].into_iter().chain(FIGURES.map(|(name, _)| name));
        let table =
            table(heading.chain(["F/B"]), 1, rows.chain([row("all", &[], totals, intensity)]));
        format!(
            "{table}\n\n\
             MACs are multiply-adds for one image, forward. The next four are FLOPs for the batch \
             of {},\nby pass: forward, backprop-input, backprop-filter and other gradients. A \
             multiply-add is 2 FLOPs.\nF/B is FLOPs a byte. \">\" marks an op that follows the layer above.",
            self.input[0]
        )
    }

    fn savings_table(&self) -> String {
        let figures = |block: &Saving| {
            [
                block.macs_per_image,
                block.dense_macs_per_image,
                block.parameters,
                block.dense_parameters,
            ]
        };
        let row = |name: String, [macs, dense_macs, parameters, dense_parameters]: [u64; 4]| {
            let pair = |own: u64, dense: u64| {
                [count(own), count(dense), whole_percent(1.0 - own as f64 / dense as f64)]
            };
            [vec![name], pair(macs, dense_macs).into(), pair(parameters, dense_parameters).into()]
                .concat()
        };
        let rows = self.separable_blocks.iter().map(|block| {
            let parent = block.depthwise.rfind('.').map_or("", |dot| &block.depthwise[..=dot]);
            let second = block.pointwise.strip_prefix(parent).unwrap_or(&block.pointwise);
            row(format!("{} + {second}", block.depthwise), figures(block))
        });
        let totals = std::array::from_fn(|column| {
            self.separable_blocks.iter().map(|block| figures(block)[column]).sum()
        });
        let heading =
            ["separable block", "MACs", "if dense", "saves", "params", "if dense", "saves"];
        table(heading, 1, rows.chain([row("all".to_owned(), totals)]))
    }

    fn device_table(&self) -> Option<String> {
        let rows = [("float", self.float?), ("int8", self.int8?)].map(|(name, it)| {
            let sizes = [it.file_bytes, it.peak_activation_bytes, it.arena_bytes];
            [name.to_owned()].into_iter().chain(sizes.map(|bytes| amount(bytes as f64, "B")))
        });
        Some(table(["as TFLite, for one image", "file", "peak activations", "arena"], 1, rows))
    }

    fn summary(&self) -> String {
        let [batch, image @ ..] = self.input;
        format!(
            "A training step on {batch} images of {}\n\
             parameters        {}\n\
             multiply-adds     {} for one image, forward\n\
             FLOPs             {} for the step, which moves {}\n\
             device            {} GFLOP/s and {} GB/s\n\
             at the roofline   {}\n\
             predicted time    {}, or {} images/s\n\
             predicted memory  {:.0} MB at the peak, with SGD",
            input_size(&image),
            amount(self.parameters as f64, "").trim_end(),
            amount(self.macs_per_image as f64, "").trim_end(),
            amount(self.flops_per_step as f64, "").trim_end(),
            amount(self.bytes_per_step as f64, "B"),
            figures(self.device.gflops_per_s),
            figures(self.device.gb_per_s),
            short_duration(self.roofline_step_seconds),
            short_duration(self.predicted_step_seconds),
            figures(batch as f64 / self.predicted_step_seconds),
            self.predicted_peak_mb,
        )
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let savings = (!self.separable_blocks.is_empty()).then(|| self.savings_table());
        let paragraphs =
            [Some(self.layer_table()), savings, self.device_table(), Some(self.summary())];
        write_paragraphs(to, &Vec::from_iter(paragraphs.into_iter().flatten()))
    }
}
