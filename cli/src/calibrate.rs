//! `amlink calibrate`.

use std::path::PathBuf;

use amlink_am::{Offload, Rules, Transport};
use amlink_benches::{Calibration, Case, MODES, Spread, Trial, Workload};
use amlink_logp::{Machine, Parameters};

use crate::failure::{Result, check_writable, print, save, warn};
use crate::runner::Runner;
use crate::settings::Flags;
use crate::table::Table;

const RUN_MS: u64 = 30;
/// No machine does these in no time, and their samples on a quiet one are within this factor of each other.
const ESSENTIAL: [&str; 4] = ["send", "occupancy", "latency", "byte_gap"];
const WIDEST_SPREAD: f64 = 10.0;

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

/// Takes samples on two cores of this host, or on a launcher's ranks.
pub struct Sampler<'r> {
    runner: &'r Runner,
    cores: Vec<usize>,
}

impl<'r> Sampler<'r> {
    /// The two cores are those that a job of two ranks gets.
    pub fn new(runner: &'r Runner) -> Result<Self> {
        let case = Case { count: 1, ..Case::new(Workload::Barrier) };
        let trial = Trial { case, offload: Offload::Off, transport: Transport::Shm, rules: Rules::Default };
        let record =
            runner.launched_ranks().is_none().then(|| runner.try_out(trial, None)).transpose()?.flatten();
        let pinned = record.iter().flat_map(|record| &record.threads).filter(|threads| threads.pinned);
        Ok(Self { runner, cores: pinned.filter_map(|threads| threads.cores.first().copied()).collect() })
    }

    /// `before` is told of each run.
    pub fn sample(
        &self,
        (transport, offload): (Transport, Offload),
        run_ms: u64,
        latency: Option<f64>,
        mut before: impl FnMut(&Trial),
    ) -> Result<Parameters> {
        let _confined = (!self.cores.is_empty()).then(|| amlink_offload::pin(&self.cores));
        let may_crowd = self.runner.launched_ranks().is_none();
        Calibration { offload, transport, run_ms, latency, may_crowd }.sample(|trial| {
            before(&trial);
            self.runner.try_out(self.runner.fit(trial)?, None)
        })
    }
}

/// What is not to be trusted in a machine's parameters for one transport.
fn doubts(machine: &Machine, transport: Transport) -> Vec<String> {
    let Ok(mut parameters) = machine.parameters(transport, Offload::Off) else { return Vec::new() };
    let doubt = |name: &str| match machine.spread(transport, Offload::Off, name)? {
        _ if parameters.named(name).is_some_and(|value| *value == 0.0) => {
            Some(format!("{name} came out as 0"))
        }
        [least, most] if most > WIDEST_SPREAD * least => {
            Some(format!("{name} ranged from {} to {}", Spread::digits(least), Spread::digits(most)))
        }
        _ => None,
    };
    ESSENTIAL.into_iter().filter_map(doubt).collect()
}

pub fn measure(runner: &Runner, transports: &[Transport], repeat: usize) -> Result<Machine> {
    let (warning, sampler, mut machine) = (runner.warn_if_busy(), Sampler::new(runner)?, Machine::default());
    let bar = runner.bar(Calibration::RUNS * MODES.len() * repeat * transports.len());
    let show = |Trial { case, offload, transport, .. }: &Trial| {
        bar.set_message(format!("calibrating: {transport}, {}, offload {offload}", case.bench.name()));
        bar.inc(1);
    };
    for &transport in transports {
        let mut samples = MODES.map(|offload| (offload, Vec::new()));
        for _ in 0..repeat {
            let mut latency = None;
            for (offload, samples) in &mut samples {
                samples.push(sampler.sample((transport, *offload), RUN_MS, latency, show)?);
                latency = latency.or(samples.last().map(|off| off.latency));
            }
        }
        samples.iter().for_each(|(offload, samples)| machine.set(transport, *offload, samples));
    }
    bar.finish_and_clear();
    if warning.is_none() {
        runner.warn_if_busy();
    }
    for &transport in transports.iter().filter(|_| runner.speaks()) {
        if let doubts @ [_, ..] = &doubts(&machine, transport)[..] {
            warn(format_args!(
                "On {transport}, {}. The runs disturbed each other or were disturbed, so calibrate again on a quiet machine.",
                doubts.join(", and ")
            ));
        }
    }
    Ok(machine)
}

pub fn main(args: Args) -> Result {
    let (network, runner) = (args.flags.resolve()?.network, Runner::new(args.flags)?);
    let transports = match runner.transport()? {
        Transport::Auto => vec![Transport::Shm, network],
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_of_zero_and_a_wide_spread_are_both_doubted() {
        let sample = |send, latency| {
            let mut sample = Parameters::default();
            (sample.send, sample.occupancy, sample.latency, sample.byte_gap) = (send, 2.0, latency, 0.1);
            sample
        };
        let mut machine = Machine::default();
        machine.set(Transport::Shm, Offload::Off, &[sample(2.0, 60.0), sample(3.0, 250.0)]);
        assert_eq!(doubts(&machine, Transport::Shm), [""; 0]);
        machine.set(Transport::Shm, Offload::Off, &[sample(2.0, 0.0), sample(3.0, 0.0), sample(900.0, 70.0)]);
        let found = doubts(&machine, Transport::Shm);
        assert!(
            found[0].starts_with("send ranged from 2") && found[1] == "latency came out as 0",
            "{found:?}"
        );
    }
}
