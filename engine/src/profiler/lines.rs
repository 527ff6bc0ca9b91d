//! What the profiler counts for each source line.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use amlink_nic::MAX_ENDPOINTS;
use amlink_profile::files::{CodeAddress, SourceLine};
use amlink_profile::sources::{LIBRARY, is_library_source};

use super::add;
use crate::locks::lock;

/// Where in the program a call was made.
pub type CallSite = &'static std::panic::Location<'static>;

/// The return address of the call that a C program is in, or 0. It then stands in for every [`CallSite`], which would be ours.
pub static FOREIGN_SITE: AtomicUsize = AtomicUsize::new(0);
/// Finds the file that such an address lies in.
pub static LOCATE: OnceLock<fn(usize) -> Option<CodeAddress>> = OnceLock::new();

/// Further source lines are counted together, in the last.
const MAX_LINES: usize = 4096;
const RECENT: usize = 64;
/// The first waits of each line are all timed.
const TIMED_WAITS: u64 = 16;

/// A number of things, and their total size.
#[derive(Default)]
struct Pair([AtomicU64; 2]);

impl Pair {
    #[inline(always)]
    fn add(&self, [count, size]: [u64; 2]) {
        add(&self.0[0], count);
        add(&self.0[1], size);
    }

    fn get(&self) -> [u64; 2] {
        self.0.each_ref().map(|word| word.load(Relaxed))
    }
}

#[derive(Default)]
#[repr(align(64))]
struct LineCounts {
    /// The remote ones, and the local ones.
    operations: [Pair; 2],
    waits: Pair,
    /// The moving average of the short waits that were timed: of those that ended at once, and of the others.
    typical_ns: [AtomicU32; 2],
    is_ours: AtomicBool,
}

/// Direct accesses of one line, owner and size, which are cheaper to count together and add up later.
#[derive(Default)]
#[repr(align(32))]
struct Streak {
    address: AtomicUsize,
    owner_and_bytes: AtomicUsize,
    count: AtomicU64,
    line: AtomicUsize,
}

impl Streak {
    /// Returns the streak's source line, the rank that it accesses, and its number of accesses with their bytes.
    fn read(&self) -> (usize, usize, [u64; 2]) {
        let (both, count) = (self.owner_and_bytes.load(Relaxed), self.count.load(Relaxed));
        (self.line.load(Relaxed), both % MAX_ENDPOINTS, [count, count * (both / MAX_ENDPOINTS) as u64])
    }
}

#[derive(Default)]
struct Places {
    /// Each line's name, with no counts.
    named: Vec<SourceLine>,
    by_address: HashMap<usize, usize>,
}

pub struct Lines {
    rank: usize,
    counts: Box<[LineCounts; MAX_LINES]>,
    /// The addresses of places that were used lately, each with its line.
    recent: [[AtomicUsize; 2]; RECENT],
    /// A streak is ended only under the lock of the places.
    streaks: [Streak; RECENT],
    /// The direct accesses of the streaks that have ended: to each rank, and in all.
    direct: Box<[Pair]>,
    all_direct: AtomicU64,
    places: Mutex<Places>,
}

#[inline(always)]
fn address_of(at: CallSite) -> usize {
    match FOREIGN_SITE.load(Relaxed) {
        0 => std::ptr::from_ref(at).addr(),
        foreign => foreign,
    }
}

/// What a profile calls a source line.
pub fn place(at: CallSite) -> String {
    if is_library_source(at.file()) { LIBRARY.into() } else { format!("{}:{}", at.file(), at.line()) }
}

fn name(at: CallSite, address: usize) -> SourceLine {
    let is_foreign = address != std::ptr::from_ref(at).addr();
    let code = LOCATE.get().filter(|_| is_foreign).and_then(|locate| locate(address));
    let place = match &code {
        Some(CodeAddress { file, address, .. }) => format!("{file}+{address:#x}"),
        None if is_foreign => format!("{address:#x}"),
        None => place(at),
    };
    SourceLine { place, code, ..SourceLine::default() }
}

impl Lines {
    pub(super) fn new(rank: usize, ranks: usize) -> Self {
        let counts: Box<[LineCounts]> = (0..MAX_LINES).map(|_| LineCounts::default()).collect();
        Self {
            rank,
            counts: counts.try_into().unwrap_or_else(|_| unreachable!("it has that length")),
            recent: std::array::from_fn(|_| Default::default()),
            streaks: std::array::from_fn(|_| Streak::default()),
            direct: (0..ranks).map(|_| Pair::default()).collect(),
            all_direct: AtomicU64::new(0),
            places: Mutex::default(),
        }
    }

    #[inline(always)]
    pub(super) fn line(&self, at: CallSite) -> usize {
        let address = address_of(at);
        let [known, line] = &self.recent[address / 8 % RECENT];
        if known.load(Relaxed) != address {
            known.store(address, Relaxed);
            line.store(self.look_up(at, address), Relaxed);
        }
        line.load(Relaxed) % MAX_LINES
    }

    #[cold]
    fn look_up(&self, at: CallSite, address: usize) -> usize {
        let Places { named, by_address } = &mut *lock(&self.places);
        if named.len() < MAX_LINES && !by_address.contains_key(&address) {
            by_address.insert(address, named.len());
            let others = || SourceLine { place: "(other lines)".into(), ..SourceLine::default() };
            named.push(if named.len() < MAX_LINES - 1 { name(at, address) } else { others() });
            self.counts[named.len() - 1].is_ours.store(named[named.len() - 1].place == LIBRARY, Relaxed);
        }
        by_address.get(&address).copied().unwrap_or(MAX_LINES - 1)
    }

    /// Counts an operation that goes by a record, or through a collective's shared memory. Returns its line.
    #[inline(always)]
    pub fn count_sent(&self, at: CallSite, to: usize, bytes: usize) -> usize {
        let line = self.line(at);
        self.add_sent(line, to == self.rank, [1, bytes as u64]);
        line
    }

    #[inline(always)]
    pub(super) fn add_sent(&self, line: usize, is_local: bool, counts: [u64; 2]) {
        self.counts[line].operations[usize::from(is_local)].add(counts);
    }

    #[inline(always)]
    pub(super) fn operations(&self, line: usize) -> u64 {
        self.counts[line].operations.iter().map(|pair| pair.get()[0]).sum()
    }

    /// Counts a direct access to a rank that exists.
    #[inline(always)]
    pub fn count_direct(&self, at: CallSite, owner: usize, bytes: usize) {
        let (address, both) = (address_of(at), bytes * MAX_ENDPOINTS + owner);
        let streak = &self.streaks[(address / 8 + owner) % RECENT];
        if streak.address.load(Relaxed) != address || streak.owner_and_bytes.load(Relaxed) != both {
            self.renew(streak, at, both);
        }
        add(&streak.count, 1);
    }

    #[cold]
    fn renew(&self, streak: &Streak, at: CallSite, owner_and_bytes: usize) {
        let (new, _held, (line, owner, counts)) = (self.line(at), lock(&self.places), streak.read());
        self.counts[line].operations[usize::from(owner == self.rank)].add(counts);
        self.direct[owner].add(counts);
        add(&self.all_direct, counts[0]);
        streak.address.store(address_of(at), Relaxed);
        streak.owner_and_bytes.store(owner_and_bytes, Relaxed);
        streak.line.store(new, Relaxed);
        streak.count.store(0, Relaxed);
    }

    pub(super) fn direct_accesses(&self) -> u64 {
        self.all_direct.load(Relaxed)
            + self.streaks.iter().map(|streak| streak.count.load(Relaxed)).sum::<u64>()
    }

    /// A call that is passed as a function, as in `map(Pending::wait)`, has only the library's line. Such a wait counts at the line
    /// of the last `sender`.
    #[inline]
    pub(super) fn line_of_wait(&self, at: CallSite, sender: Option<usize>) -> usize {
        let line = self.line(at);
        sender.filter(|_| self.counts[line].is_ours.load(Relaxed)).unwrap_or(line)
    }

    #[inline]
    pub(super) fn is_new(&self, line: usize) -> bool {
        self.counts[line].waits.0[0].load(Relaxed) < TIMED_WAITS
    }

    /// Counts a wait, and returns its time. Unless that was `measured`, it is the typical time of a short wait like it.
    #[inline]
    pub(super) fn count_wait(
        &self,
        line: usize,
        has_waited: bool,
        measured: Option<u64>,
        is_long: bool,
    ) -> u64 {
        let LineCounts { waits, typical_ns, .. } = &self.counts[line];
        let (typical_ns, typical) =
            (&typical_ns[usize::from(has_waited)], typical_ns[usize::from(has_waited)].load(Relaxed).into());
        if let Some(time) = measured.filter(|_| !is_long).map(|time| time.min(2 * super::LONG_WAIT_NS)) {
            typical_ns.store(if typical == 0 { time } else { (7 * typical + time) / 8 } as u32, Relaxed);
        }
        waits.add([1, measured.unwrap_or(typical)]);
        measured.unwrap_or(typical)
    }

    pub(super) fn count_waiting(&self, line: usize, time: u64) {
        self.counts[line].waits.add([0, time]);
    }

    /// Every line so far, and the direct accesses to each rank.
    pub(super) fn summary(&self) -> (Vec<SourceLine>, Vec<[u64; 2]>) {
        let places = lock(&self.places);
        let line = |(named, counts): (&SourceLine, &LineCounts)| {
            let [remote, local] = counts.operations.each_ref().map(Pair::get);
            SourceLine { local, remote, waits: counts.waits.get(), ..named.clone() }
        };
        let mut lines: Vec<SourceLine> = places.named.iter().zip(&*self.counts).map(line).collect();
        let mut direct: Vec<_> = self.direct.iter().map(Pair::get).collect();
        for (line, owner, more) in self.streaks.iter().map(Streak::read).filter(|(.., more)| more[0] > 0) {
            let own = if owner == self.rank { &mut lines[line].local } else { &mut lines[line].remote };
            [own, &mut direct[owner]].into_iter().for_each(|sum| *sum = [sum[0] + more[0], sum[1] + more[1]]);
        }
        (lines, direct)
    }
}
