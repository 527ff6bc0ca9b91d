//! Reading GOAL, the language of LogGOPSim (Hoefler, Siebert and Lumsdaine, 2009).

mod write;

use std::hash::{Hash, Hasher};
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::schedule::{ANY, Dependant, Kind, Operation, Schedule};
use crate::{Error, Result};

/// Larger sizes and times would not be exact.
const MAX_SIZE: u64 = 1 << 53;

/// The words of a text, and its marks. Line breaks matter only for messages.
struct Words<'t> {
    text: &'t str,
    at: usize,
    line: u32,
    /// The next word, which is empty at the end; its line; and that of the one before.
    next: &'t str,
    lines: [u32; 2],
    rank: Option<u32>,
    label: &'t str,
}

const IS_IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([true; 256], 0);
    while byte < 128 {
        table[byte] = (byte as u8).is_ascii_alphanumeric() || matches!(byte as u8, b'_' | b'-' | b'.');
        byte += 1;
    }
    table
};

impl<'t> Words<'t> {
    /// Moves on, and returns the word that was next.
    #[inline(always)]
    fn take(&mut self) -> &'t str {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b' ' | b'\t' => at += 1,
                b'\n' => (at, self.line) = (at + 1, self.line + 1),
                b'\r' => (at, self.line) = (at + 1, self.line + u32::from(bytes.get(at + 1) != Some(&b'\n'))),
                b'/' => match self.comment_end(at) {
                    Some(end) => at = end,
                    None => break,
                },
                _ => break,
            }
        }
        let start = at;
        while bytes.get(at).is_some_and(|&byte| IS_IN_WORD[usize::from(byte)]) {
            at += 1;
        }
        self.at = at.max(bytes.len().min(start + 1));
        self.lines = [self.line, self.lines[0]];
        std::mem::replace(&mut self.next, &self.text[start..self.at])
    }

    fn comment_end(&mut self, at: usize) -> Option<usize> {
        let rest = &self.text[at..];
        if rest.starts_with("//") {
            return Some(at + rest.find(['\n', '\r']).unwrap_or(rest.len()));
        }
        let len = rest.strip_prefix("/*")?.find("*/")? + 4;
        self.line += rest[..len].matches('\n').count() as u32;
        Some(at + len)
    }

    #[cold]
    fn error_at(&self, line: u32, what: std::fmt::Arguments<'_>) -> Error {
        let rank = self.rank.map_or(String::new(), |rank| format!("rank {rank}, "));
        let label = if self.label.is_empty() { String::new() } else { format!("label {}, ", self.label) };
        Error(format!("{rank}{label}line {line}: {what}"))
    }

    /// For the word that was just taken.
    #[cold]
    fn unexpected(&self, word: &str, wanted: &str) -> Error {
        let found = match word {
            "" => "the end of the file".into(),
            "/" if self.next == "*" => "a comment that does not end".into(),
            _ => format!("`{}`", word.chars().take(40).flat_map(char::escape_debug).collect::<String>()),
        };
        self.error_at(self.lines[1], format_args!("expected {wanted}, and found {found}"))
    }

    #[inline(always)]
    fn expect(&mut self, wanted: &str) -> Result<()> {
        match self.take() {
            word if word.bytes().eq(wanted.bytes()) => Ok(()),
            word => Err(self.unexpected(word, &format!("`{wanted}`"))),
        }
    }

    /// A number below `limit`, written with `unit` after it. A space may come between the two.
    #[inline(always)]
    fn number(&mut self, what: &str, unit: &str, limit: u64) -> Result<u64> {
        let word = self.take();
        let is_apart = !unit.is_empty() && !word.ends_with(unit) && self.next == unit;
        let unit_here = if is_apart { (self.take(), "").1 } else { unit };
        let (digits, rest) = word.as_bytes().split_at(word.len().saturating_sub(unit_here.len()));
        let digit = |number: u64, &byte: &u8| {
            number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
        };
        let number = digits.iter().try_fold(0, digit);
        let number = number
            .filter(|&number| number < limit && !digits.is_empty() && rest.iter().eq(unit_here.as_bytes()));
        number.ok_or_else(|| self.unexpected(word, &format!("{what} from 0{unit} to {}{unit}", limit - 1)))
    }

    #[inline(always)]
    fn number_or_any(&mut self, may_be_any: bool, what: &str, limit: u64) -> Result<u32> {
        if may_be_any && self.next == "-1" {
            self.take();
            return Ok(ANY);
        }
        self.number(what, "", limit).map(|number| number as u32)
    }

    /// Whether the next word is `option`, and not a label of that name.
    #[inline(always)]
    fn has(&mut self, option: &str) -> bool {
        let has =
            self.next == option && !self.text[self.at..].trim_ascii_start().starts_with([':', 'r', 'i']);
        has.then(|| self.take());
        has
    }

    #[inline(always)]
    fn operation(&mut self, verb: &str, rank: u32, ranks: u64) -> Result<Operation> {
        let (kind, towards) = match verb {
            "send" => (Kind::Send, "to"),
            "recv" => (Kind::Receive, "from"),
            "calc" => (Kind::Calc, ""),
            _ => return Err(self.unexpected(verb, "`send`, `recv`, `calc`, a dependency or `}`")),
        };
        let mut made = Operation::new(kind, rank, 0);
        if kind == Kind::Calc {
            made.size = self.number("a time", "", MAX_SIZE)?;
        } else {
            made.size = self.number("a size", "b", MAX_SIZE)?;
            self.expect(towards)?;
            made.peer = self.number_or_any(kind == Kind::Receive, "a rank", ranks)?;
        }
        loop {
            if kind != Kind::Calc && self.has("tag") {
                made.tag = self.number_or_any(true, "a tag", ANY.into())?;
            } else if self.has("cpu") {
                made.cpu = self.number("a CPU", "", 256)? as u8;
            } else if kind != Kind::Calc && self.has("nic") {
                made.nic = self.number("a NIC", "", 256)? as u8;
            } else {
                return Ok(made);
            }
        }
    }
}

/// A label, which is nearly always short enough to be compared as one number.
#[derive(Clone, Copy, Eq)]
struct Label<'t>(u64, &'t str);

impl<'t> Label<'t> {
    #[inline(always)]
    fn of(text: &'t str) -> Self {
        Self(text.bytes().fold(0, |number: u64, byte| number.rotate_left(8) ^ u64::from(byte)), text)
    }
}

impl PartialEq for Label<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.len() == other.1.len() && (self.1.len() <= 8 || self.1 == other.1)
    }
}

impl Hash for Label<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        if self.1.len() <= 8 { hasher.write_u64(self.0) } else { self.1.hash(hasher) }
    }
}

/// What is kept while one rank is read.
#[derive(Default)]
struct Block<'t> {
    labels: FxHashMap<Label<'t>, u32>,
    /// Dependencies by their labels, with whether each is on a start, and its line.
    named: Vec<([&'t str; 2], bool, u32)>,
    edges: Vec<(u32, Dependant)>,
}

impl<'t> Block<'t> {
    fn read(&mut self, words: &mut Words<'t>, rank: u32, schedule: &mut Schedule) -> Result<()> {
        while words.next != "}" {
            words.label = "";
            let (mut first, line) = (words.take(), words.lines[1]);
            if let "requires" | "irequires" = words.next {
                let on_start = words.take() == "irequires";
                self.named.push(([first, words.take()], on_start, line));
                continue;
            }
            if words.next == ":" {
                (words.label, _, first) = (first, words.take(), words.take());
                if self.labels.insert(Label::of(words.label), schedule.operations.len() as u32).is_some() {
                    return Err(words.error_at(line, format_args!("the rank has this label already")));
                }
                schedule.labels.push_str(words.label);
            }
            schedule.operations.push(words.operation(first, rank, schedule.ranks as u64)?);
            schedule.lines.push([line, schedule.labels.len() as u32]);
        }
        words.label = "";
        for (labels, on_start, line) in self.named.drain(..) {
            let unknown = |label: &str| {
                words.error_at(line, format_args!("the rank has no label `{}`", label.escape_debug()))
            };
            let find = |label| self.labels.get(&Label::of(label)).copied().ok_or_else(|| unknown(label));
            self.edges.push((find(labels[1])?, Dependant::new(find(labels[0])?, on_start)));
        }
        self.labels.clear();
        // Or each small rank after a large one would pay for clearing that one's table.
        self.labels.shrink_to(1024);
        schedule.close(&mut self.edges)
    }
}

impl Schedule {
    /// Reads GOAL text.
    ///
    /// # Errors
    /// For a bad line, which is named by rank, label and number; or for a schedule past [`crate::MAX_RANKS`] or
    /// [`crate::MAX_OPERATIONS`].
    pub fn from_goal(text: &str) -> Result<Self> {
        let mut words = Words { text, at: 0, line: 1, next: "", lines: [1; 2], rank: None, label: "" };
        words.take();
        words.expect("num_ranks")?;
        let ranks = words.number("a number of ranks", "", u64::MAX)?;
        let mut schedule =
            Self::new(ranks).map_err(|error| words.error_at(words.lines[1], format_args!("{error}")))?;
        let (mut block, mut seen) = (Block::default(), vec![false; schedule.ranks]);
        while !words.next.is_empty() {
            words.rank = None;
            words.expect("rank")?;
            let rank = words.number("a rank", "", ranks)? as u32;
            words.rank = Some(rank);
            if std::mem::replace(&mut seen[rank as usize], true) {
                return Err(words.error_at(words.lines[1], format_args!("the rank has a block already")));
            }
            words.expect("{")?;
            block.read(&mut words, rank, &mut schedule)?;
            words.take();
        }
        Ok(schedule)
    }

    /// Reads a GOAL file.
    ///
    /// # Errors
    /// As [`Schedule::from_goal`]; or if it cannot be read, or is longer than [`crate::MAX_FILE_BYTES`].
    pub fn read_goal(path: impl AsRef<Path>) -> Result<Self> {
        crate::read(path.as_ref(), Self::from_goal)
    }
}
