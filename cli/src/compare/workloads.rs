//! The comparison of the built-in workloads.

use amlink_am::Offload;
use amlink_benches::{Case, MODES, Trial, Workload};

use super::Args;
use crate::csv;
use crate::failure::{Failure, Result, print};
use crate::report::Report;
use crate::runner::Runner;

const DEFAULT_RANKS: usize = 8;
const DEFAULT_REPEAT: u16 = 3;

pub fn compare(args: &Args, mut runner: Runner) -> Result {
    let most = args.ranks.last().copied().or(runner.launched_ranks()).unwrap_or(DEFAULT_RANKS);
    let sizes = match args.ranks.len() {
        0 | 1 => (1..).map(|power| 1 << power).take_while(|&ranks| ranks < most).chain([most]).collect(),
        _ => args.ranks.clone(),
    };
    if sizes[0] < 2 {
        return Err(Failure::usage("compare needs at least 2 ranks"));
    }
    runner.applications_use_handlers = true;
    let (transport, mut warning) = (runner.transport()?, runner.warn_if_busy());
    let mut sweeps = amlink_benches::sweeps(runner.launched_ranks().unwrap_or(2), &sizes, transport);
    let mut floor = Case::new(Workload::Floor).lasting(60, transport);
    for case in
        sweeps.iter_mut().flat_map(|sweep| &mut sweep.points).map(|point| &mut point.1).chain([&mut floor])
    {
        // All modes get one count, and this one suffers most from busy cores.
        *case = runner
            .fit(Trial { case: *case, offload: Offload::On, transport, rules: amlink_am::Rules::Default })?
            .case;
    }
    let cases: Vec<Case> =
        sweeps.iter().flat_map(|sweep| &sweep.points).map(|point| point.1).chain([floor]).collect();
    let repeat = args.repeat.unwrap_or(DEFAULT_REPEAT).into();
    let summary = runner.sweep(&cases, &MODES, repeat, args.json)?;
    if !runner.speaks() {
        return Ok(());
    }
    warning = warning.or_else(|| runner.warn_if_busy());
    let report =
        Report { sweeps: &sweeps, modes: &MODES, floor: Some(floor), summary: &summary, repeat, warning };
    let page = report.page("With and without offload");
    args.deliver(page, || csv::of_runs(&summary), || if args.json { Ok(()) } else { print(&report) })
}
