use comfy_table::{CellAlignment, Table, presets};
use mobigrad::model::Architecture;
use mobigrad::nn::Module;

/// Lists the built-in models.
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each model.
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> mobigrad::Result<()> {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING);
        table.set_header(["model", "input", "parameters", "multiply-adds", "pretrained weights"]);
        let mut lines = Vec::new();
        for architecture in Architecture::built_in() {
            let network = architecture.build()?;
            let (parameters, macs) = (network.parameter_count(), network.macs_per_image()?);
            let [_, rows, columns, channels] = architecture.preprocessing().batch_shape(1);
            let line = serde_json::json!({
                "name": architecture.name(),
                "input": [rows, columns, channels],
                "parameters": parameters,
                "macs_per_image": macs,
                "pretrained": architecture.pretrained(),
            });
            lines.push(line.to_string());
            table.add_row([
                architecture.name(),
                &format!("{rows}x{columns}x{channels}"),
                &format!("{:.2} M", parameters as f64 / 1e6),
                &format!("{:.1} M", macs as f64 / 1e6),
                architecture.pretrained().unwrap_or("none"),
            ]);
        }
        for column in table.column_iter_mut().skip(1).take(3) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        crate::options::print(&(if self.json { lines.join("\n") } else { table.trim_fmt() } + "\n"))
    }
}
