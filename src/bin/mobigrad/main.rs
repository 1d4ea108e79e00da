//! The command line. Each subcommand only turns its arguments into library calls.

mod bench;
mod completions;
mod cost;
mod eval;
mod export;
mod models;
mod options;
mod predict;
mod process;
mod profile;
mod report;
mod train;

use std::process::ExitCode;

use clap::Parser;
use mobigrad::Error;
use options::warn;

/// The exit code of a run that a signal stopped, as shells have it for Ctrl-C.
const INTERRUPTED: u8 = 130;

const EXAMPLES: &str = "\
Examples:
  mobigrad train --data photos/ --model mobilenetv2_100 --pretrained --out run/
  mobigrad eval run/model.safetensors --data more-photos/
  mobigrad predict run/model.safetensors new.jpg a-folder/
  mobigrad export run/model.safetensors --tflite model.tflite --int8 --data photos/";

/// Trains MobileNet-class networks on an ordinary CPU.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
enum Command {
    Train(Box<train::Arguments>),
    Eval(eval::Arguments),
    Predict(predict::Arguments),
    Export(export::Arguments),
    Cost(cost::Arguments),
    Profile(profile::Arguments),
    Report(report::Arguments),
    Models(models::Arguments),
    Bench(bench::Arguments),
    Completions(completions::Arguments),
}

/// `clap` echoes a wrong argument as it is, and a shell's `*` can make one of any file's name.
fn parse() -> Command {
    Command::try_parse().unwrap_or_else(|error| {
        let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
        let spelt = arguments.map(|argument| match argument.contains(char::is_control) {
            true => argument.escape_debug().to_string(),
            false => argument,
        });
        Command::try_parse_from(spelt).err().unwrap_or(error).exit()
    })
}

/// `message`, with each of the library's settings as the flag that sets it.
fn with_flags(message: &str) -> String {
    const OWNERS: [&str; 6] = ["Existing", "Job", "Loading", "Settings", "Start", "TableLayout"];
    let mut text = message.to_owned();
    for path in message.split('`') {
        if let Some((_, name)) = path.split_once("::").filter(|(owner, _)| OWNERS.contains(owner)) {
            text = text.replace(
                &format!("`{path}`"),
                &format!("--{}", name.to_lowercase().replace('_', "-")),
            );
        }
    }
    text
}

fn main() -> ExitCode {
    process::spare_address_space();
    let result = match parse() {
        Command::Train(arguments) => arguments.run(),
        Command::Eval(arguments) => arguments.run(),
        Command::Predict(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::Cost(arguments) => arguments.run(),
        Command::Profile(arguments) => arguments.run(),
        Command::Report(arguments) => arguments.run(),
        Command::Models(arguments) => arguments.run(),
        Command::Bench(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Cancelled) => {
            warn("Stopped. The same command with --resume goes on from here.\n");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            warn(&format!("error: {}\n", with_flags(&error.to_string())));
            ExitCode::FAILURE
        }
    }
}
