//! GOAL text that is damaged, or made up of the language's words at random; and profiles with wrong numbers. `PROPTEST_CASES` sets how much.

use amlink_logp::{LogGops, Offload, Parameters, Profile, Scenario, Schedule};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

const SOUND: &str = "num_ranks 3 rank 0 { a : calc 10 cpu 1 b : send 65b to 1 tag 3 nic 1 b requires a c : recv 8b from 2 } \
    rank 1 { r : recv 65b from -1 tag -1 s : send 70000b to 2 s irequires r } \
    rank 2 { recv 70000b from 1 /* back */ send 8b to 0 }";

fn word() -> impl Strategy<Value = String> {
    let odd = [
        "",
        "//",
        "\r",
        "\n",
        "é",
        "\u{feff}",
        "\0",
        "-",
        "255",
        "256",
        "4294967295",
        "9007199254740991b",
        "18446744073709551616",
    ];
    let known = proptest::sample::select(Vec::from_iter(SOUND.split(' ').chain(odd)));
    prop_oneof![9 => known.prop_map(String::from), 1 => "(?s).{0,3}"]
}

fn check(text: &str) -> Result<(), TestCaseError> {
    let schedule = match Schedule::from_goal(text) {
        Ok(schedule) => schedule,
        Err(error) => {
            prop_assert!(error.to_string().contains("line "), "{error}");
            return Ok(());
        }
    };
    let offloaded = Scenario::new(Offload::Auto, Parameters::default()).simulate(&schedule);
    for outcome in [LogGops::default().simulate(&schedule), offloaded] {
        match outcome {
            Ok(outcome) => {
                prop_assert!(outcome.finish_ns.len() == schedule.ranks() && outcome.last_ns().is_finite())
            }
            Err(error) => prop_assert!(error.to_string().contains("rank "), "{error}"),
        }
    }
    Ok(())
}

#[test]
fn the_text_that_is_damaged_starts_sound() {
    assert!(LogGops::default().simulate(&Schedule::from_goal(SOUND).unwrap()).unwrap().last_ns() > 0.0);
}

#[test]
fn a_short_trace_of_many_rounds_gives_a_replay_of_bounded_size() {
    let (from, to) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/2/profile"), tempfile::tempdir().unwrap());
    std::fs::copy(format!("{from}/rank-0.json"), to.path().join("rank-0.json")).unwrap();
    for (field, item) in [("sent", "[0,0,9999999]"), ("handled", r#"{"lane":3}"#)] {
        let line =
            format!(r#"{{"rounds":300000,"needs":[{{"lane":3}}],"{field}":[{}]}}"#, [item; 200].join(","));
        std::fs::write(to.path().join("rank-0.trace"), line).unwrap();
        assert!(Profile::read(to.path()).unwrap().to_goal().lines().count() < 10_000_000);
    }
}

#[test]
fn a_summary_that_claims_the_most_ranks_is_refused_beside_one_that_does_not() {
    let (from, to) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/2/profile"), tempfile::tempdir().unwrap());
    for (name, ranks) in [("rank-0.json", r#""ranks":1048576"#), ("rank-1.json", r#""ranks":2"#)] {
        let text = std::fs::read_to_string(format!("{from}/{name}")).unwrap();
        std::fs::write(to.path().join(name), text.replace(r#""ranks":2"#, ranks)).unwrap();
    }
    assert!(Profile::read(to.path()).unwrap_err().to_string().contains("different jobs"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_text_is_simulated_or_refused_with_its_place(edits in vec((any::<Index>(), word(), 0..3), 1..4)) {
        let mut words = Vec::from_iter(SOUND.split_inclusive(' ').map(String::from));
        for (at, word, how) in edits {
            let place = at.get_mut(&mut words);
            *place = [format!("{word} "), format!("{word} {place}"), format!("{word}{place}")][how as usize].clone();
        }
        check(&words.concat())?;
    }

    #[test]
    fn so_is_a_block_of_words_at_random(words in vec(word(), 0..12), joint in "[ \t\n]?") {
        check(&format!("num_ranks 2 rank 0 {{ {} }}", words.join(&joint)))?;
    }

    #[test]
    fn a_profile_with_wrong_numbers_or_lost_lines_is_replayed_or_refused(
        format in 1..=2,
        edits in vec((0..2, any::<Index>(), proptest::sample::select(&[0, 1, 2, 3, 1000, u64::MAX][..]), any::<bool>()), 1..6),
    ) {
        let (from, to) = (format!("{}/tests/stored/{format}/profile", env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
        for name in ["rank-0.json", "rank-1.json", "rank-0.trace", "rank-1.trace"] {
            let mut text = std::fs::read_to_string(format!("{from}/{name}")).unwrap();
            for (_, at, number, loses_line) in edits.iter().filter(|edit| name == format!("rank-{}.trace", edit.0)) {
                let is_inside = |letter: char| if *loses_line { letter != '\n' } else { letter.is_ascii_digit() };
                let Some(start) = text[..at.index(text.len())].rfind(is_inside) else { continue };
                let start = text[..start].rfind(|letter| !is_inside(letter)).map_or(0, |before| before + 1);
                let end = start + text[start..].find(|letter| !is_inside(letter)).unwrap();
                text.replace_range(start..end, &if *loses_line { String::new() } else { number.to_string() });
            }
            std::fs::write(to.path().join(name), text).unwrap();
        }
        if let Ok(profile) = Profile::read(to.path()) {
            let replay = profile.replay(&Parameters::default()).unwrap();
            for offload in [Offload::Off, Offload::Auto] {
                prop_assert!(replay.simulate(&Scenario::new(offload, Parameters::default())).unwrap().last_ns().is_finite());
            }
        }
    }
}
