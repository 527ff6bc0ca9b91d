//! `amlink compare`, on the user's program or on the built-in workloads.

mod explanation;
mod findings;
mod program;
mod study;
mod workloads;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::failure::{Result, check_writable, save};
use crate::runner::Runner;
use crate::settings;
use crate::settings::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// Numbers of ranks to run the program on [default: AMLINK_RANKS, or 4]. With no program, the most ranks in the
    /// many-to-one sweep [default: 8, or all that a launcher started]
    #[arg(short = 'n', long, value_name = "N", value_delimiter = ',', value_parser = settings::ranks)]
    ranks: Vec<usize>,
    /// Runs in each mode after the warm-up [default: until the answer is clear, from 6 to 30; with no program, 3]
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u16).range(1..))]
    repeat: Option<u16>,
    /// Stop repeating the program after this long, for each number of ranks, once it has run 3 times in each mode
    #[arg(long, value_name = "S", default_value_t = 300, conflicts_with = "repeat", requires = "program")]
    max_seconds: u64,
    /// Start the program with this command, such as "srun -n 64". An n in braces stands for each value of -n
    #[arg(long, value_name = "COMMAND", requires = "program")]
    launcher: Option<String>,
    /// Add the model's prediction, for shared cores and for spare ones, by a file of `amlink calibrate`
    #[arg(long, value_name = "FILE.toml", requires = "program")]
    machine: Option<PathBuf>,
    /// Where to write the page. The program's output goes to the same name with .log added
    #[arg(long, value_name = "FILE.html", default_value = "amlink-report.html")]
    out: PathBuf,
    /// Write the results for a spreadsheet too
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Print lines of JSON and no table: one for each number of ranks and region, or with no program for each run
    #[arg(long)]
    json: bool,
    /// A Rust or C program on amlink, and its arguments
    #[arg(trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    /// Writes the page and the spreadsheet, and prints. Each form of the results is worth having if another fails.
    fn deliver(
        &self,
        page: Result<String>,
        csv: impl Fn() -> Result<String>,
        print: impl FnOnce() -> Result,
    ) -> Result {
        let page = page.and_then(|page| save(&self.out, &page));
        let csv = self.csv.iter().try_for_each(|path| save(path, &csv()?));
        print().and(page).and(csv)?;
        let paths: Vec<_> =
            [&self.out].into_iter().chain(&self.csv).map(|path| path.display().to_string()).collect();
        eprintln!("Wrote {}", paths.join(" and "));
        Ok(())
    }
}

pub fn main(mut args: Args) -> Result {
    args.ranks.sort_unstable();
    args.ranks.dedup();
    let runner = Runner::new(args.flags.clone())?;
    if runner.speaks() {
        [&args.out].into_iter().chain(&args.csv).try_for_each(|path| check_writable(path))?;
    }
    if args.program.is_empty() { workloads::compare(&args, runner) } else { study::compare(&args, &runner) }
}
