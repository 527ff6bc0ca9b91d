//! How people write sizes and lists of cores.

use amlink_offload::{CoprocessorCores, MAX_CORES};

/// Reads `4096`, `64KiB`, `64k` or `1.5 MiB`. `kB`, `MB` and `GB` are powers of 1,000, and bare letters of 1,024.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power =
        unit.chars().next().and_then(|letter| "kmgt".find(letter)).map_or(0, |index| index as i32 + 1);
    let base: f64 = match (power, &unit[usize::from(power > 0)..]) {
        (1.., "" | "ib") => 1024.0,
        (_, "" | "b") => 1000.0,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power);
    (bytes.fract() == 0.0 && (0.0..=(1u64 << 53) as f64).contains(&bytes)).then_some(bytes as usize)
}

/// Writes a size in the largest unit that divides it.
pub fn show_size(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{}{}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}

pub fn parse_cores(text: &str) -> Option<CoprocessorCores> {
    if text.eq_ignore_ascii_case("none") {
        return Some(CoprocessorCores::Unpinned);
    }
    let core = |text: &str| text.trim().parse::<usize>().ok().filter(|&core| core < MAX_CORES);
    let mut cores = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(Some(core(first)?..=core(last)?).filter(|range| !range.is_empty())?);
        if cores.len() > MAX_CORES {
            return None;
        }
    }
    Some(CoprocessorCores::Listed(cores))
}

#[cfg(test)]
mod tests {
    use amlink_profile::show_cores;

    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["65536", "64KiB", "64k", " 64 kib ", "65536B", "0.0625MiB"] {
            assert_eq!(parse_size(text), Some(65536), "{text}");
        }
        assert_eq!(parse_size("2MB"), Some(2_000_000));
        for text in ["", "KiB", "-1", "1.5", "1ib", "64 kilos", "1e3", "nan", "99999999T", "64é"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
        assert_eq!([0, 1536, 3 << 20].map(show_size), ["0B", "1536B", "3MiB"]);
    }

    #[test]
    fn core_lists_go_there_and_back() {
        assert_eq!(parse_cores("3, 8-11"), Some(CoprocessorCores::Listed(vec![3, 8, 9, 10, 11])));
        assert_eq!(show_cores(&[3, 8, 9, 10, 11]), "3,8-11");
        for text in ["", "3,", "5-4", "0-99999999999", "x", "0-8191,0-8191"] {
            assert_eq!(parse_cores(text), None, "{text}");
        }
    }
}
