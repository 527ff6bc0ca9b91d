//! PMI-1 lines: `key=value` words, separated by spaces.

/// The longest line that either end accepts: the longest value, with room for its key and command.
pub const MAX_LINE_BYTES: usize = 2048;
/// The most in one value. Slurm reads a request with one read of 1,024 bytes, and hex doubles the text.
pub const CHUNK_BYTES: usize = 420;

/// The name of the store under our own launcher, by which a rank knows it.
pub const OUR_STORE: &str = "amlink";

/// The value of `key` in a line. Fields may come in any order, and others are ignored.
pub fn field<'l>(line: &'l str, key: &str) -> Option<&'l str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Bytes as one word with no `=` in it.
pub fn to_hex(bytes: &[u8]) -> String {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// The same for as much of a text as one value holds.
pub fn short_hex(text: &str) -> String {
    let short: String = text.char_indices().take_while(|&(at, _)| at < CHUNK_BYTES).map(|c| c.1).collect();
    to_hex(short.as_bytes())
}

/// The bytes of such a word.
pub fn from_hex(word: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    word.as_bytes().chunks(2).map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_field_is_found_by_its_whole_key_in_any_place() {
        let line = "rc=0  keys=no cmd=get_result key=a=b\n";
        assert_eq!(
            [field(line, "key"), field(line, "cmd"), field(line, "k")],
            [Some("a=b"), Some("get_result"), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_hexadecimal_pairs_are_bytes(word in "[0-9a-f+é-]{0,6}") {
            let is_sound = word.len().is_multiple_of(2) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
            prop_assert_eq!(from_hex(&word).map(|bytes| to_hex(&bytes)), is_sound.then_some(word));
        }

        #[test]
        fn any_text_survives_as_a_value(text in "(?s).*") {
            let line = format!("cmd=put value={} rc=0\n", to_hex(text.as_bytes()));
            prop_assert_eq!(field(&line, "value").and_then(from_hex), Some(text.into_bytes()));
        }
    }
}
