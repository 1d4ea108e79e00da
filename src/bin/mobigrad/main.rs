//! The command line. Each subcommand only turns its arguments into library calls.

mod bench;
mod models;

use std::process::ExitCode;

use clap::Parser;

/// Trains MobileNet-class networks on an ordinary CPU.
#[derive(Parser)]
#[command(version)]
enum Command {
    Models(models::Arguments),
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Models(arguments) => arguments.run(),
        Command::Bench(arguments) => arguments.run(),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
