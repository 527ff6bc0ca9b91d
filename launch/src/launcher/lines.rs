//! Merges the ranks' output by whole lines. It touches no descriptor and no clock.
//!
//! Text without a newline is held for a moment, and then shown, since it may be a prompt. That leaves the line *open*. Other
//! ranks' lines then wait for its end, but only for a moment, after which they start on a new line.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// How long an unfinished line of the rank that reads the input is held.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long any other text is held.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// A longer line is passed on in pieces, so that binary output takes bounded memory.
const MAX_LINE_BYTES: usize = 16 << 20;

pub const STDERR: usize = 1;

/// One stream of one rank. Standard output is stream 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub job: usize,
    pub rank: usize,
    pub stream: usize,
}

#[derive(Default)]
struct Held {
    label: String,
    bytes: Vec<u8>,
    /// How many of the bytes make whole lines.
    whole: usize,
    /// How long the first whole line has been held, or else the first byte.
    age: Duration,
    has_ended: bool,
}

#[derive(Default)]
pub struct Merger {
    sources: HashMap<Source, Held>,
    /// The sources that hold any bytes.
    waiting: BTreeSet<Source>,
    /// For each stream, the source whose line is open.
    open: [Option<Source>; 2],
    /// Whether both streams lead to one file, and so have one open line.
    is_one_file: bool,
    /// What is to be written, in order, with its stream.
    pub ready: Vec<(usize, Vec<u8>)>,
}

impl Merger {
    pub fn new(is_one_file: bool) -> Self {
        Self { is_one_file, ..Self::default() }
    }

    pub fn add(&mut self, source: Source, label: String) {
        self.sources.insert(source, Held { label, ..Held::default() });
    }

    /// Takes what was read from a source. No bytes means that it has ended.
    pub fn push(&mut self, source: Source, bytes: &[u8]) {
        let held = self.sources.get_mut(&source).expect("it was added, and has not ended");
        let last_newline = bytes.iter().rposition(|&byte| byte == b'\n');
        if held.bytes.is_empty() || (held.whole == 0 && (last_newline.is_some() || bytes.is_empty())) {
            held.age = Duration::ZERO;
        }
        held.whole = last_newline.map_or(held.whole, |at| held.bytes.len() + at + 1);
        held.has_ended = bytes.is_empty();
        held.bytes.extend_from_slice(bytes);
        if held.bytes.is_empty() {
            self.sources.remove(&source);
        } else {
            self.waiting.insert(source);
        }
        if self.is_due(source) {
            self.emit(source);
        }
    }

    /// Adds a line of the launcher's own to standard error.
    pub fn say(&mut self, line: &str) {
        let start = if self.open[self.file_of(STDERR)].take().is_some() { "\n" } else { "" };
        self.ready.push((STDERR, format!("{start}{line}\n").into()));
    }

    /// Whether anything is held, so that the passing of time matters.
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Lets time pass, and releases all that is then due.
    pub fn advance(&mut self, time: Duration) {
        self.waiting
            .iter()
            .for_each(|source| self.sources.get_mut(source).expect("it holds bytes").age += time);
        // Whole lines go first, because an unfinished one would hold them up.
        while let Some(&source) = (self.waiting.iter().filter(|&&source| self.is_due(source)))
            .min_by_key(|source| self.sources[source].whole == 0)
        {
            self.emit(source);
        }
    }

    fn file_of(&self, stream: usize) -> usize {
        if self.is_one_file { 0 } else { stream }
    }

    fn is_due(&self, source: Source) -> bool {
        let Some(held) = self.sources.get(&source).filter(|held| !held.bytes.is_empty()) else {
            return false;
        };
        let (is_complete, reads_input) = (held.whole > 0 || held.has_ended, source.job + source.rank == 0);
        match self.open[self.file_of(source.stream)].filter(|owner| self.sources.contains_key(owner)) {
            _ if held.bytes.len() > MAX_LINE_BYTES => true,
            Some(owner) => owner == source || ((is_complete || reads_input) && held.age >= LONGEST_DELAY),
            None => is_complete || held.age >= if reads_input { PROMPT_DELAY } else { LONGEST_DELAY },
        }
    }

    fn emit(&mut self, source: Source) {
        let open = &mut self.open[self.file_of(source.stream)];
        let held = self.sources.get_mut(&source).expect("it holds bytes");
        let len = if held.whole == 0 || held.has_ended { held.bytes.len() } else { held.whole };
        let mut text = Vec::from_iter(open.is_some_and(|owner| owner != source).then_some(b'\n'));
        let mut append = |lines: &[u8]| {
            if *open != Some(source) {
                text.extend_from_slice(held.label.as_bytes());
            }
            text.extend_from_slice(lines);
            *open = (!lines.ends_with(b"\n")).then_some(source);
        };
        if held.label.is_empty() {
            append(&held.bytes[..len]);
        } else {
            held.bytes[..len].split_inclusive(|&byte| byte == b'\n').for_each(append);
        }
        self.ready.push((source.stream, text));
        (held.bytes, held.whole, held.age) = (held.bytes.split_off(len), 0, Duration::ZERO);
        if held.bytes.is_empty() {
            self.waiting.remove(&source);
        }
        if held.has_ended {
            self.sources.remove(&source);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn out(rank: usize) -> Source {
        Source { job: 0, rank, stream: 0 }
    }

    fn merger() -> Merger {
        let mut merger = Merger::new(true);
        (0..3).for_each(|rank| merger.add(out(rank), format!("{rank}:")));
        merger
    }

    /// What is shown once the ranks have written these texts, and `ms` have passed.
    fn shown(merger: &mut Merger, texts: &[(usize, &str)], ms: u64) -> String {
        texts.iter().for_each(|(rank, text)| merger.push(out(*rank), text.as_bytes()));
        merger.advance(Duration::from_millis(ms));
        String::from_utf8(merger.ready.drain(..).flat_map(|(_, bytes)| bytes).collect()).unwrap()
    }

    #[test]
    fn a_prompt_is_shown_after_a_moment_and_holds_up_other_lines_only_for_a_moment() {
        let merger = &mut merger();
        assert_eq!(shown(merger, &[(0, "Hello\nSize? ")], 99), "0:Hello\n");
        assert_eq!(shown(merger, &[], 1), "0:Size? ");
        assert_eq!(shown(merger, &[(1, "ready\n")], 999), "");
        assert_eq!(shown(merger, &[], 1), "\n1:ready\n");
        assert_eq!(shown(merger, &[(0, "Thanks\n")], 0), "0:Thanks\n");
    }

    #[test]
    fn lines_that_all_ranks_write_slowly_stay_whole() {
        let merger = &mut merger();
        assert_eq!(shown(merger, &[(1, "b"), (0, "a"), (2, "c")], 60_000), "0:a");
        assert_eq!(shown(merger, &[(2, "C\n")], 500), "");
        assert_eq!(shown(merger, &[(0, "A\n")], 0), "A\n2:cC\n1:b");
        assert_eq!(shown(merger, &[(1, "B\n")], 0), "B\n");
    }

    #[test]
    fn a_last_line_without_a_newline_gets_one_only_if_something_follows() {
        let merger = &mut merger();
        assert_eq!(shown(merger, &[(1, "end"), (1, "")], 0), "1:end");
        assert_eq!(shown(merger, &[(2, "more"), (2, "")], 0), "\n2:more");
        merger.say("over");
        assert_eq!(shown(merger, &[], 0), "\nover\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_byte_is_shown_once_in_order_under_its_label(
            steps in proptest::collection::vec((0..3usize, "[a-z\n]{1,4}", 0..700u64), 0..30),
        ) {
            let merger = &mut merger();
            let mut all: String = steps.iter().map(|(rank, text, ms)| shown(merger, &[(*rank, text)], *ms)).collect();
            all += &shown(merger, &[(0, ""), (1, ""), (2, "")], 0);
            for rank in 0..3 {
                let written: String = steps.iter().filter(|step| step.0 == rank).map(|step| &*step.1).collect();
                let seen: String = all.lines().filter_map(|line| line.strip_prefix(&format!("{rank}:"))).collect();
                prop_assert_eq!(seen, written.replace('\n', ""));
            }
            prop_assert!(merger.sources.is_empty() && !merger.is_waiting());
        }
    }
}
