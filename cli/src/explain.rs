//! `amlink explain`.

use std::path::PathBuf;

use amlink_benches::{Metric, Spread};
use amlink_collective::{
    Algorithm, BufferRange, Call, Choice, Collective, Counts, Operation, Schedule, Space, Step, choose, cost,
    write_goal,
};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::failure::{Failure, Result, print, unwritable};
use crate::runner::print_json;
use crate::settings::Flags;
use crate::table::Table;

const MAX_RANKS: u64 = 1 << 22;
/// In a larger job, only the root's steps are shown unless others are asked for.
const RANKS_SHOWN: usize = 64;
/// The most steps in a GOAL file, which is then some gigabytes.
const MAX_GOAL_STEPS: usize = 100_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// The collective, with the algorithms that it has
    #[arg(value_parser = collectives())]
    collective: Collective,
    #[command(flatten)]
    request: Request,
    /// Show these ranks' steps [default: all, up to 64 ranks]
    #[arg(long, value_name = "RANKS", value_delimiter = ',')]
    rank: Vec<usize>,
    /// Write every rank's schedule to a file, in GOAL
    #[arg(long, value_name = "FILE.goal")]
    goal: Option<PathBuf>,
    /// Give each algorithm's time, by a file of `amlink calibrate`
    #[arg(long, value_name = "FILE.toml")]
    machine: Option<PathBuf>,
    /// Choose the algorithm by those times
    #[arg(long, requires = "machine")]
    fastest: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

// The call that is asked about. A doc comment here would replace the command's own.
#[derive(clap::Args)]
pub struct Request {
    /// Ranks, up to 4,194,304 [default: 4]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_RANKS))]
    ranks: Option<u64>,
    /// The bytes in all; for alltoall, those of one block [default: 8]
    #[arg(long, value_name = "B", value_parser = crate::bench::size)]
    bytes: Option<usize>,
    /// The root [default: 0]
    #[arg(long, value_name = "RANK")]
    root: Option<usize>,
    /// The size of an element [default: 8 for a reduction, or the largest power of two that divides --bytes; else 1]
    #[arg(long, value_name = "B", value_parser = clap::value_parser!(u32).range(1..))]
    element_bytes: Option<u32>,
    /// The reduction: one of the library's, or a user's that commutes or does not [default: built-in]
    #[arg(long, value_parser = ["built-in", "commutative", "ordered"])]
    operation: Option<String>,
}

fn collectives() -> impl TypedValueParser<Value = Collective> {
    let algorithms = |one: &Collective| {
        one.algorithms().iter().map(|algorithm| algorithm.name()).collect::<Vec<_>>().join(", ")
    };
    let named = |one: &Collective| {
        PossibleValue::new(one.name())
            .aliases((*one == Collective::Bcast).then_some("broadcast"))
            .help(algorithms(one))
    };
    PossibleValuesParser::new(Collective::ALL.iter().map(named))
        .map(|name| Collective::named(&name).expect("it is listed"))
}

impl Request {
    fn ranks(&self) -> usize {
        self.ranks.unwrap_or(4) as usize
    }

    fn bytes(&self) -> usize {
        self.bytes.unwrap_or(8)
    }

    /// For a `subject` that is no collective: refuses any number but its own `ranks`, and warns of the other flags.
    pub fn refuse_for(&self, subject: &str, ranks: usize) -> Result {
        if let Some(asked) = self.ranks.filter(|&asked| asked != ranks as u64) {
            return Err(Failure::usage(format!(
                "-n is {asked}, but {subject} has {ranks} ranks. Only a collective can be simulated on any number; profile the \
                 program on {asked} ranks, which may share cores, and simulate that"
            )));
        }
        let others = [
            self.bytes.map(|_| "bytes"),
            self.root.map(|_| "root"),
            self.element_bytes.map(|_| "element-bytes"),
        ];
        for flag in others.into_iter().chain([self.operation.as_ref().map(|_| "operation")]).flatten() {
            crate::failure::warn(format_args!(
                "--{flag} is for a collective, and has no effect on {subject}"
            ));
        }
        Ok(())
    }

    fn check_rank(&self, rank: usize) -> Result {
        let missing = || {
            Failure::usage(format!("there is no rank {rank}: the job has {}, numbered from 0", self.ranks()))
        };
        if rank < self.ranks() { Ok(()) } else { Err(missing()) }
    }

    /// `offsets` gets the blocks, if they are uneven.
    pub fn call<'a>(&self, collective: Collective, offsets: &'a mut Vec<usize>) -> Result<Call<'a>> {
        use Collective::*;
        let ranks = self.ranks();
        let bytes = if collective == Barrier { 0 } else { self.bytes() };
        let reduces = matches!(collective, Reduce | Allreduce | ReduceScatter | Scan | Exscan);
        let usual = if reduces { 1 << bytes.trailing_zeros().min(3) } else { 1 };
        let element_bytes = self.element_bytes.map_or(usual, |bytes| bytes as usize);
        self.check_rank(self.root.unwrap_or(0))?;
        if !bytes.is_multiple_of(element_bytes) || bytes > 1 << 40 {
            return Err(Failure::usage(format!(
                "--bytes must be whole elements of {element_bytes} bytes, up to 1024GiB"
            )));
        }
        let len = bytes / element_bytes;
        let counts = match collective {
            Scatter | Gather => Counts::Each(len.div_ceil(ranks)),
            Scatterv | Gatherv | Allgather | Allgatherv | ReduceScatter => {
                offsets.extend((0..=ranks).map(|rank| rank * len / ranks));
                Counts::Offsets(offsets)
            }
            _ => Counts::Each(len),
        };
        let operation = match self.operation.as_deref().unwrap_or_default() {
            "commutative" => Operation::Commutative,
            "ordered" => Operation::Ordered,
            _ => Operation::BuiltIn,
        };
        let root = if collective.has_root() { self.root.unwrap_or(0) } else { 0 };
        Ok(Call { root, operation, ..Call::new(collective, ranks, counts, element_bytes) })
    }
}

/// A rank's steps in words, with those that overlap together.
fn rounds(call: &Call<'_>, algorithm: Algorithm, rank: usize) -> Vec<Vec<String>> {
    let mut schedule = Schedule::default();
    schedule.build(call, algorithm, rank);
    let bytes = |place: BufferRange| place.len * call.element_bytes;
    let name = |place: BufferRange| match place.space {
        Space::Input => "the input",
        Space::Output => "the output",
        Space::Scratch => "scratch",
    };
    let describe = |step: &Step| match *step {
        Step::Send { peer, from } => format!("send {} B to {peer}", bytes(from)),
        Step::Receive { peer, into, side: None } => format!("receive {} B from {peer}", bytes(into)),
        Step::Receive { peer, into, .. } => format!("receive and combine {} B from {peer}", bytes(into)),
        Step::Local { from, into, side: None } => format!("copy {} B to {}", bytes(from), name(into)),
        Step::Local { from, into, .. } => format!("combine {} B into {}", bytes(from), name(into)),
        Step::Wait => unreachable!("waits separate the rounds"),
    };
    let rounds = schedule.steps.split(|&step| step == Step::Wait).filter(|round| !round.is_empty());
    rounds.map(|round| round.iter().map(describe).collect()).collect()
}

fn save(path: &std::path::Path, call: &Call<'_>, algorithm: Algorithm) -> Result {
    let steps = 2 * call.ranks * rounds(call, algorithm, call.ranks / 2).concat().len();
    if steps > MAX_GOAL_STEPS {
        return Err(Failure::usage(format!(
            "the GOAL file would have about {steps} lines, and the limit is {MAX_GOAL_STEPS}"
        )));
    }
    let write = || {
        let mut file = std::io::BufWriter::new(std::fs::File::create(path)?);
        write_goal(&mut file, call, algorithm)?;
        amlink_nic::file::close(file.into_inner()?)
    };
    write().map_err(unwritable(path))
}

/// The time of each algorithm that would do, from the least; or none without a machine file.
fn times(args: &Args, call: &Call<'_>) -> Result<Vec<(Algorithm, f64)>> {
    let (Some(path), settings) = (&args.machine, args.flags.resolve()?) else { return Ok(Vec::new()) };
    let parameters = amlink_logp::Machine::read(path)?.parameters(settings.transport, settings.offload)?;
    let is_ordered = call.collective == Collective::ReduceScatter && call.operation == Operation::Ordered;
    let usable = call
        .collective
        .algorithms()
        .iter()
        .filter(|&&one| !is_ordered || one == Algorithm::RecursiveDoubling);
    let time = |&algorithm: &Algorithm| {
        let cost = cost(call, algorithm);
        (algorithm, parameters.collective(cost.messages, cost.bytes_sent, cost.bytes_combined))
    };
    let mut times: Vec<_> = usable.map(time).collect();
    times.sort_by(|one, other| one.1.total_cmp(&other.1));
    Ok(times)
}

pub fn main(args: Args) -> Result {
    let (policy, mut offsets) = (args.flags.resolve()?.policy, Vec::new());
    let call = args.request.call(args.collective, &mut offsets)?;
    args.rank.iter().try_for_each(|&rank| args.request.check_rank(rank))?;
    let (mut choice, ranks, times) = (choose(&call, &policy), call.ranks, times(&args, &call)?);
    if let Some(&(algorithm, _)) = times.first().filter(|_| args.fastest) {
        choice = Choice { algorithm, rule: "the fastest by the machine file" };
    }
    let shared = policy
        .shares_memory(call.collective, ranks, call.bytes())
        .filter(|_| ranks <= amlink_profile::MAX_RANKS);
    let (cost, name) = (cost(&call, choice.algorithm), choice.algorithm.name());
    let shown = match ranks {
        _ if !args.rank.is_empty() => args.rank.clone(),
        ..=RANKS_SHOWN => (0..ranks).collect(),
        _ => vec![call.root],
    };
    let steps: Vec<_> = shown.iter().map(|&rank| (rank, rounds(&call, choice.algorithm, rank))).collect();
    args.goal.iter().try_for_each(|path| save(path, &call, choice.algorithm))?;
    if args.json {
        return print_json(&json!({
            "format": 1,
            "collective": call.collective.name(),
            "ranks": ranks,
            "bytes": args.request.bytes(),
            "root": call.root,
            "algorithm": name,
            "rule": choice.rule,
            "shared_memory": shared.is_some(),
            "cost": { "formula": cost.formula, "alpha": cost.messages, "beta": cost.bytes_sent, "gamma": cost.bytes_combined },
            "times_ns": times.iter().map(|(algorithm, time)| (algorithm.name().into(), json!(time))).collect::<serde_json::Map<_, _>>(),
            "steps": steps.iter().map(|(rank, rounds)| json!({ "rank": rank, "rounds": rounds })).collect::<Vec<_>>(),
        }));
    }
    print(format_args!(
        "{} on p = {ranks} ranks, with n = {} bytes in all",
        call.collective.name(),
        call.bytes()
    ))?;
    if matches!(call.collective, Collective::Scatter | Collective::Gather)
        && call.bytes() != args.request.bytes()
    {
        print(format_args!("Its blocks must be equal, so {} bytes were rounded up.", args.request.bytes()))?;
    }
    if let Some(rule) = shared {
        print(format_args!(
            "\nA blocking call on one host goes through shared memory (rule: {rule}): each rank writes its data once, \
             all meet, and each reads what it needs. Any other call runs this schedule."
        ))?;
    }
    print(format_args!("\nAlgorithm: {name}\nRule:      {}\nCost:      {}", choice.rule, cost.formula))?;
    print(format_args!(
        "Value:     {} α + {:.0} β + {:.0} γ",
        cost.messages, cost.bytes_sent, cost.bytes_combined
    ))?;
    print(
        "α is the cost of a message, β of a byte sent and γ of a byte combined; f = (p-1)/p, and lg rounds up.",
    )?;
    if choice.algorithm == Algorithm::TwoPhase {
        print(format_args!(
            "The grid has r = {} rows of c = {}.",
            ranks.div_ceil(call.row_ranks),
            call.row_ranks
        ))?;
    }
    if let Some((fastest, _)) = times.first() {
        let mut table = Table::new(["Algorithm", "Time"]);
        times
            .iter()
            .for_each(|&(one, time)| table.push([one.name().into(), Spread::show_one(time, Metric::MeanNs)]));
        print(format_args!(
            "\n{table}A job uses the first with AMLINK_ALGORITHMS={}={}",
            call.collective.name(),
            fastest.name()
        ))?;
    }
    let mut table = Table::new(["Rank", "Round", "Steps"]);
    for (rank, rounds) in steps {
        for (index, round) in rounds.iter().enumerate() {
            table.push([
                if index == 0 { rank.to_string() } else { String::new() },
                (index + 1).to_string(),
                round.join("; "),
            ]);
        }
    }
    print(format_args!("\n{}", table.to_string().trim_end()))
}
