//! The `hostler` command.
#![forbid(unsafe_code)]

mod cli;

use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Err(error) = hostler::act_as_compiler() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    let command = cli::Command::parse();
    // A reader of stderr that falls behind loses lines, and never stalls a worker.
    let (writer, flush) = tracing_appender::non_blocking::NonBlockingBuilder::default()
        .buffered_lines_limit(8192)
        .finish(std::io::stderr());
    let filter = Targets::new().with_default(LevelFilter::ERROR).with_target("hostler", LevelFilter::INFO);
    let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let format = if command.logs_json() { format.json().flatten_event(true).boxed() } else { format.boxed() };
    tracing_subscriber::registry().with(format).with(filter).init();

    let outcome = command.run();
    drop(flush);
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}", cli::report(&error));
            ExitCode::FAILURE
        }
    }
}
