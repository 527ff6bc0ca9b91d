//! Reading the launcher's files: those of hosts, and those of programs.

use std::io::Read;
use std::path::Path;

use crate::failure::{Failure, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The words of each line that has any, with its number. Quotes, `#` and a backslash at a line's end are as in a shell.
pub fn read(path: &Path) -> Result<Vec<(usize, Vec<String>)>> {
    let refuse =
        |why: &dyn std::fmt::Display| Failure::usage(format!("cannot read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refuse(&"it is longer than the limit of 1 MiB"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let (mut lines, mut joined) = (Vec::new(), String::new());
    for (line, number) in text.lines().chain([""]).zip(1..) {
        if let Some(start) =
            line.trim_end().strip_suffix('\\').filter(|_| !line.trim_start().starts_with('#'))
        {
            joined += start;
            continue;
        }
        let words = shlex::split(&(std::mem::take(&mut joined) + line));
        let words =
            words.ok_or_else(|| refuse(&format_args!("line {number} has a quote that is not closed")))?;
        if words.iter().any(|word| word.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
            return Err(refuse(&format_args!("line {number} is not UTF-8 text")));
        } else if words.iter().any(|word| word.starts_with('-') && word.contains('\u{a0}')) {
            return Err(refuse(&format_args!(
                "line {number} has a no-break space in a flag; type a plain space"
            )));
        }
        lines.extend((!words.is_empty()).then_some((number, words)));
    }
    if lines.is_empty() { Err(refuse(&"it lists nothing")) } else { Ok(lines) }
}
