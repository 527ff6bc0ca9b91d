//! Writing schedules in GOAL, the language of LogGOPSim (Hoefler, Siebert and Lumsdaine, 2009).

use crate::{Algorithm, Call, Schedule, Step};
use std::io::{Result, Write};

/// Writes every rank's messages. Each requires all those before the last wait. Local steps take no time, and an empty
/// message is written as one byte, because the model charges for the bytes after the first.
pub fn write_goal(out: &mut impl Write, call: &Call<'_>, algorithm: Algorithm) -> Result<()> {
    writeln!(out, "num_ranks {}", call.ranks)?;
    let mut schedule = Schedule::default();
    for rank in 0..call.ranks {
        schedule.build(call, algorithm, rank);
        writeln!(out, "\nrank {rank} {{")?;
        let (mut required, mut started) = (1..1, 1..1);
        for step in &schedule.steps {
            let (verb, place, towards, peer) = match *step {
                Step::Send { peer, from } => ("send", from, "to", peer),
                Step::Receive { peer, into, .. } => ("recv", into, "from", peer),
                Step::Local { .. } => continue,
                Step::Wait => {
                    (required, started) = (started.clone(), started.end..started.end);
                    continue;
                }
            };
            let (label, bytes) = (started.end, (place.len * call.element_bytes).max(1));
            writeln!(out, "l{label}: {verb} {bytes}b {towards} {peer} tag 0")?;
            required.clone().try_for_each(|earlier| writeln!(out, "l{label} requires l{earlier}"))?;
            started.end += 1;
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}
