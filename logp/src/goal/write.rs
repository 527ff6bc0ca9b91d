//! Writing the replay of a profile in GOAL.

use std::fmt::{Result, Write};

use crate::schedule::{Kind, Operation, Schedule};

impl Schedule {
    /// GOAL has no handlers' time in a message, so that becomes a calc after the receive. It has no collective flags either, so
    /// a round of them becomes a dissemination barrier among the `members` of that round.
    pub(crate) fn write_goal<'m>(&self, members: impl Fn(u32) -> &'m [usize], text: &mut String) -> Result {
        let mut by_rank = Vec::from_iter(0..self.operations.len());
        by_rank.sort_by_key(|&index| self.operations[index].rank);
        writeln!(text, "num_ranks {}", self.ranks)?;
        for block in by_rank.chunk_by(|&a, &b| self.operations[a].rank == self.operations[b].rank) {
            writeln!(text, "\nrank {} {{", self.operations[block[0]].rank)?;
            for &index in block {
                let Operation { size, rank, peer, tag, kind, cpu, .. } = self.operations[index];
                let cpu = if cpu == 0 { "" } else { " cpu 1" };
                // Each operation starts with the label `l` and its number, and ends with the label that this gives.
                let end = match kind {
                    Kind::Calc => writeln!(text, "l{index}: calc {size}{cpu}").map(|()| 'l'),
                    Kind::Send => {
                        writeln!(text, "l{index}: send {size}b to {peer} tag {}{cpu}", tag + 1).map(|()| 'l')
                    }
                    Kind::Receive => {
                        let handlers_ns = self.details[index - 1].handlers_ns as u64;
                        writeln!(text, "l{index}: recv {size}b from {peer} tag {}{cpu}", tag + 1)?;
                        writeln!(text, "e{index}: calc {handlers_ns}{cpu}\ne{index} requires l{index}")
                            .map(|()| 'e')
                    }
                    Kind::Barrier => write_barrier(index, rank as usize, members(tag), text).map(|()| 'e'),
                }?;
                for dependant in self.dependants(index as u32).iter().map(|dependant| dependant.operation()) {
                    if self.operations[dependant as usize].kind != Kind::Receive {
                        writeln!(text, "l{dependant} requires {end}{index}")?;
                    }
                }
            }
            writeln!(text, "}}")?;
        }
        Ok(())
    }
}

fn write_barrier(index: usize, rank: usize, members: &[usize], text: &mut String) -> Result {
    let (count, me) = (members.len(), members.partition_point(|&member| member < rank));
    let mut last = format!("l{index}");
    writeln!(text, "{last}: calc 0")?;
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < count) {
        let (to, from) = (members[(me + distance) % count], members[(me + count - distance) % count]);
        writeln!(text, "s{index}_{distance}: send 8b to {to}\ns{index}_{distance} requires {last}")?;
        writeln!(text, "r{index}_{distance}: recv 8b from {from}\nr{index}_{distance} requires {last}")?;
        last = format!("r{index}_{distance}");
    }
    writeln!(text, "e{index}: calc 0\ne{index} requires {last}")
}
