//! Counts words with a distributed counting set.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use amlink_containers::{CountingSet, am};
use clap::Parser;
use unicode_normalization::UnicodeNormalization;

const OWN_TEXT: &str = "A rank sends a message, and a handler runs for the message at another rank.
The handler can send a reply, and the rank can compute while it waits for the reply.
When every message has run, the job is quiet.";

/// Prints the most common words of some files, and checks all counts against a sequential run.
#[derive(Parser)]
struct Args {
    /// Text in UTF-8, or in UTF-16 with a byte order mark. With no file, it counts a text of its own
    files: Vec<PathBuf>,
    /// How many times to count the text
    #[arg(long, default_value_t = 1)]
    repeat: u64,
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(format!("{} is not text in UTF-8; save it in that encoding", path.display()));
    }
    Ok(text.to_lowercase().nfc().collect())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn count(Args { files, repeat }: Args) -> Result<(), String> {
    let mut texts = files.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    texts.extend(files.is_empty().then(|| OWN_TEXT.to_lowercase()));
    let (lines, mut expected) = (Vec::from_iter(texts.iter().flat_map(|text| text.lines())), HashMap::new());
    lines.iter().flat_map(|line| words(line)).for_each(|word| *expected.entry(word).or_insert(0) += repeat);

    let run = am::run(|rank| {
        let (counts, start) = (CountingSet::<String>::new(rank)?, Instant::now());
        for line in (0..repeat).flat_map(|_| &lines).skip(rank.id()).step_by(rank.ranks()) {
            words(line).try_for_each(|word| counts.insert(word))?;
        }
        let (top, elapsed) = (counts.top_k(5)?, start.elapsed());
        assert_eq!(counts.len()?, expected.values().filter(|&&count| count > 0).count());
        counts.for_each(|word, count| {
            assert_eq!(count, expected[word.as_str()]);
            Ok(())
        })?;
        let total = counts.total()?;
        if rank.id() == 0 {
            top.iter().for_each(|(word, count)| println!("{count:>8} {word}"));
            println!("{total} words on {} ranks, verified", rank.ranks());
            eprintln!("counted in {elapsed:.1?}");
        }
        counts.free()
    });
    run.map(drop).map_err(|error| error.to_string())
}

fn main() -> ExitCode {
    count(Args::parse())
        .inspect_err(|error| eprintln!("wordcount: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn a_text_has_the_same_words_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| read(file.path())).unwrap();
    let utf16 = Vec::from_iter("\u{feff}Café, noir".encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in ["café noir".as_bytes(), "\u{feff}CAFE\u{301}\r\nnoir".as_bytes(), &utf16] {
        assert!(words(&saved(bytes).unwrap()).eq(["café", "noir"]));
    }
    assert!(saved(b"caf\xe9").unwrap_err().contains("is not text in UTF-8"));
}
