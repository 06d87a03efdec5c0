//! The `unskew` command: the only part of unskew that prints or exits.

mod args;
mod compare;
mod demo;
mod explain;
mod failure;
mod print;
mod process;
mod profile;
mod progress;
mod query;
mod report_file;
mod run;

use clap::Parser;

use crate::args::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let command = Cli::parse().command;
    process::run_to_exit(command.threads(), async move || match command {
        Command::Demo(args) => demo::demo(args).await,
        Command::Profile(args) => profile::profile(args).await,
        Command::Explain(args) => explain::explain(*args).await,
        Command::Run(args) => run::run(*args).await,
    })
}
