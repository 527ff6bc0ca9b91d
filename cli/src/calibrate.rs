//! `amlink calibrate`.

use std::path::PathBuf;

use amlink_am::Transport;
use amlink_benches::{MODES, Spread};
use amlink_logp::{Machine, Parameters};
use amlink_offload::allowed_cores;
use amlink_profile::MAX_RANKS;

use crate::failure::{Result, check_writable, print, save};
use crate::runner::Runner;
use crate::settings::Flags;
use crate::table::Table;

/// The runs that one sample of each mode takes, at most.
const RUNS: usize = 26;

#[derive(clap::Args)]
pub struct Args {
    /// The machine file to write
    #[arg(long, value_name = "FILE.toml", default_value = "amlink-machine.toml")]
    out: PathBuf,
    /// Samples of each parameter
    #[arg(long, value_name = "R", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    #[command(flatten)]
    flags: Flags,
}

pub fn measure(runner: &Runner, transports: &[Transport], repeat: usize) -> Result<Machine> {
    let warning = runner.warn_if_busy();
    let bar = runner.bar(RUNS * repeat * transports.len());
    let crowd = Some(2 * allowed_cores().len())
        .filter(|&ranks| ranks <= MAX_RANKS && runner.launched_ranks().is_none());
    let machine = amlink_benches::calibrate(transports, repeat, crowd, |trial| {
        bar.set_message(format!(
            "calibrating: {}, {}, offload {}",
            trial.transport,
            trial.case.bench.name(),
            trial.offload
        ));
        runner.try_out(runner.fit(trial)?, None).inspect(|_| bar.inc(1))
    });
    bar.finish_and_clear();
    if warning.is_none() {
        runner.warn_if_busy();
    }
    machine
}

pub fn main(args: Args) -> Result {
    let runner = Runner::new(args.flags)?;
    let transports = match runner.transport()? {
        Transport::Auto => vec![Transport::Shm, Transport::Tcp],
        one => vec![one],
    };
    runner.speaks().then(|| check_writable(&args.out)).transpose()?;
    let machine = measure(&runner, &transports, args.repeat.into())?;
    if !runner.speaks() {
        return Ok(());
    }
    save(&args.out, &machine.to_toml())?;
    let columns: Vec<_> =
        transports.iter().flat_map(|&transport| MODES.map(|mode| (transport, mode))).collect();
    let mut table = Table::new(
        ["ns".into()]
            .into_iter()
            .chain(columns.iter().map(|(transport, mode)| format!("{transport} {mode}"))),
    );
    let values = columns
        .iter()
        .map(|&(transport, mode)| Ok(machine.parameters(transport, mode)?.values()))
        .collect::<Result<Vec<_>>>()?;
    for (index, name) in Parameters::NAMES.iter().enumerate() {
        table.push(
            [name.to_string()].into_iter().chain(values.iter().map(|values| Spread::digits(values[index]))),
        );
    }
    print(format_args!("{table}\nMedians of {}. {} has their spread too.", args.repeat, args.out.display()))
}
