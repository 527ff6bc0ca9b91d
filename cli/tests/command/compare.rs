//! `amlink compare` on a user's program. The program is this test binary, or a script.

use crate::{AMLINK, amlink, fails, has_keys, output};
use amlink_am::{Offload, Result};
use serde_json::Value;
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const HOSTILE: &str = "=1+1,\"<script>&\n\u{1b}[2J";

/// Rank 0 makes a call to a rank that computes for 0.2 s unless that call arrives. Then every rank sends it 1,000 messages.
#[test]
#[ignore = "it is the program that the other tests compare"]
fn program() -> Result<()> {
    amlink_am::run(|rank| {
        let called = std::sync::Arc::new(std::sync::OnceLock::new());
        let flag = called.clone();
        let ask = rank.handler((), move |(), (), _| _ = flag.set(()))?;
        let sink = rank.handler((), |(), (), _| ())?;
        let (region, start) = (rank.region("solve")?, Instant::now());
        if rank.id() == 0 {
            rank.call(ask, 1, ())?.wait()?; // the line that waits
        }
        while rank.id() == 1 && called.get().is_none() && start.elapsed() < Duration::from_millis(200) {}
        drop(region);
        rank.barrier()?;
        let _region = rank.region(HOSTILE)?;
        rank.barrier()?;
        (0..1000).try_for_each(|_| rank.send(sink, 0, ()))?;
        println!("the program's own output");
        rank.quiesce()
    })
    .map(drop)
}

#[test]
#[ignore = "it is a program that another test compares"]
fn program_with_its_own_mode() -> Result<()> {
    amlink_am::Job::new().offload(Offload::Off).run(|rank| rank.barrier()).map(drop)
}

fn compare(folder: &TempDir, flags: &str) -> Command {
    let mut command = amlink(&format!("compare {flags}"));
    command.current_dir(folder);
    command
}

fn of_test<'a>(command: &'a mut Command, name: &str) -> &'a mut Command {
    command.arg("--").arg(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("compare::{name}"), "--ignored", "--nocapture"])
}

fn read(folder: &TempDir, name: &str) -> String {
    std::fs::read_to_string(folder.path().join(name)).unwrap()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_machine_file_adds_a_prediction_that_is_marked_as_one() {
    let folder = tempfile::tempdir().unwrap();
    let machine = concat!(env!("CARGO_MANIFEST_DIR"), "/../logp/tests/stored/2/machine.toml");
    std::fs::copy(machine, folder.path().join("m.toml")).unwrap();
    let lines =
        lines(&output(of_test(&mut compare(&folder, "-n 2 --repeat 1 --json --machine m.toml"), "program")));
    assert!(
        lines.iter().all(|line| line["predicted_s"]["spare"].as_array().unwrap().len() == 2),
        "{lines:?}"
    );
    let page = read(&folder, "amlink-report.html");
    assert!(
        page.contains("predicted, not measured") && page.contains("timed runs") && !page.contains("<script")
    );
    fails(of_test(&mut compare(&folder, "--machine none.toml"), "program"), 2, "none.toml");
}

#[test]
fn json_has_a_line_for_each_count_and_region_and_the_programs_text_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = compare(&folder, "-n 3,2 --repeat 2 --json --csv out.csv --out out.html");
    let lines = lines(&output(of_test(&mut command, "program")));
    let names = lines.iter().map(|line| (line["ranks"].as_u64().unwrap(), line["region"].as_str()));
    let expected = [2, 3].map(|ranks| [Some("solve"), Some(HOSTILE), None].map(|region| (ranks, region)));
    assert_eq!(Vec::from_iter(names), expected.concat());
    for line in &lines {
        let [low, ratio, high] = ["low", "ratio", "high"].map(|key| line[key].as_f64().unwrap());
        assert!(0.0 <= low && low <= ratio && ratio <= high && line["pairs"] == 2, "{line}");
        let verdicts = ["offload", "no-offload", "no-difference", "cannot-tell"];
        assert!(verdicts.contains(&line["verdict"].as_str().unwrap()) && line["format"] == 1, "{line}");
    }
    assert!(has_keys(&lines[0], &serde_json::from_str(include_str!("compare-1.json")).unwrap()));
    let rates = lines[4]["auto_msgs_per_s"].as_array().unwrap();
    assert!(rates[0].as_f64().unwrap() > 0.0 && rates[1..] == [0.0, 0.0], "{rates:?}");

    let mut sheet = csv::Reader::from_path(folder.path().join("out.csv")).unwrap();
    let column = sheet.headers().unwrap().iter().position(|name| name == "region").unwrap();
    let cells = Vec::from_iter(sheet.records().map(|row| row.unwrap()[column].to_owned()));
    assert_eq!(cells[..3], ["solve", &format!("'{HOSTILE}"), ""]);

    let page = read(&folder, "out.html");
    assert!(page.contains("&lt;script&gt;") && page.contains("at the busiest rank"));
    assert!(!["src=", "href=", "<script", "url(", "\u{1b}"].iter().any(|piece| page.contains(piece)));
    assert_eq!(read(&folder, "out.html.log").matches("the program's own output").count(), 5 * 2 + 7 * 3);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn the_explanation_names_the_line_that_waited_and_the_handlers() {
    let folder = tempfile::tempdir().unwrap();
    let text = output(of_test(&mut compare(&folder, "-n 2 --repeat 1"), "program"));
    let line = include_str!("compare.rs").lines().position(|line| line.ends_with("that waits")).unwrap() + 1;
    for piece in [
        &format!("compare.rs:{line}"),
        "the co-processors ran",
        "queued with off",
        "One pair of runs cannot tell whether offload helps \"solve\" on 2 ranks.",
    ] {
        assert!(text.contains(piece), "{piece}: {text}");
    }
    assert!(!text.contains("own output") && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn the_runs_alternate_and_each_gets_the_input_file_until_the_time_is_up() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), "the input\n").unwrap();
    let mut command = compare(&folder, "-n 1 --max-seconds 0 -- sh -c");
    command.arg("echo $AMLINK_OFFLOAD ${AMLINK_PROFILE:+profiled} >>modes; cat");
    let ended = command.stdin(std::fs::File::open(folder.path().join("input")).unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("it does not use amlink"), "{ended:?}");
    let expected = ["auto", "auto", "off", "off", "auto", "auto", "off", "off profiled", "auto profiled"];
    assert_eq!(Vec::from_iter(read(&folder, "modes").lines()), expected);
    assert_eq!(read(&folder, "amlink-report.html.log").matches("the input").count(), 9);
}

#[test]
fn a_launcher_decides_the_ranks_or_is_told_each_count() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, count, expected) in [("", "3", &[3][..]), ("-n 2,4", "{n}", &[2, 4])] {
        let mut command = compare(&folder, &format!("{flags} --repeat 1 --json --launcher"));
        command.arg(format!("'{AMLINK}' run -n {count} --"));
        let lines = lines(&output(of_test(&mut command, "program")));
        let whole = lines.iter().filter(|line| line["region"].is_null());
        assert!(whole.map(|line| line["ranks"].as_u64().unwrap()).eq(expected.iter().copied()), "{lines:?}");
    }
}

#[test]
fn a_program_that_sets_its_own_mode_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    output(of_test(&mut compare(&folder, "-n 2 --repeat 1"), "program_with_its_own_mode"));
    assert!(read(&folder, "amlink-report.html").contains("ran with offload off when it was asked for auto"));
}

#[test]
fn a_run_that_fails_stops_the_comparison_and_shows_its_error() {
    let folder = tempfile::tempdir().unwrap();
    let script = "[ $AMLINK_OFFLOAD = auto ] || { echo cannot open the mesh >&2; exit 3; }";
    for piece in ["run 1 with offload off on 1 rank failed", "\n  cannot open the mesh"] {
        fails(compare(&folder, "-n 1 -- sh -c").arg(script), 1, piece);
    }
    fails(&mut compare(&folder, "-n 1 -- ./missing"), 1, "./missing");
    assert!(!folder.path().join("amlink-report.html").exists());
}

#[test]
fn bad_usage_is_refused_before_any_run() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, piece) in [
        ("--launcher 'srun", "not closed"),
        ("--launcher srun -n 2,4", "{n}"),
        ("--launcher srun-n{n}", "with -n"),
        ("--launcher /no/such/launcher", "/no/such/launcher"),
        ("--profile out", "amlink run"),
        ("--csv /no/such/folder/out.csv", "/no/such/folder"),
    ] {
        fails(&mut compare(&folder, &format!("{flags} -- touch ran")), 2, piece);
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn stored_timings_of_format_1_open_whole() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/timings-1");
    let all = amlink_profile::timings::Timings::read_all(folder.as_ref()).unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(|timings| (timings.rank, timings.ranks))), [(0, 2), (1, 2)]);
    let (name, totals) = &all[0].regions[1];
    assert_eq!(
        (all[0].job.handled, &**name, totals.elapsed_ns, totals.handled),
        (249_990, "align", 38_156_149, 25)
    );
}

#[test]
fn timings_with_impossible_numbers_are_refused_or_capped() {
    let folder = tempfile::tempdir().unwrap();
    let read = |rank: u64, ranks: u64| {
        let job = serde_json::json!({"elapsed_ns": u64::MAX, "handled": u64::MAX, "waited_ns": u64::MAX});
        let file = serde_json::json!({"format": 1, "rank": rank, "ranks": ranks, "offload": "auto", "job": job, "regions": []});
        std::fs::write(folder.path().join("rank.json"), file.to_string()).unwrap();
        amlink_profile::timings::Timings::read_all(folder.path())
    };
    for (rank, ranks) in [(1 << 63, 2), (1 << 63, u64::MAX)] {
        assert!(read(rank, ranks).unwrap_err().to_string().contains("which no job has"));
    }
    let mut sum = read(0, 1).unwrap()[0].job;
    sum += sum;
    assert_eq!([sum.elapsed_ns, sum.handled, sum.waited_ns], [u64::MAX; 3]);
}
