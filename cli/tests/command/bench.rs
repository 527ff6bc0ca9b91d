use crate::{AMLINK, amlink, has_keys, output};
use amlink_benches::{Record, Workload};
use serde_json::Value;

fn records(command: &mut std::process::Command) -> Vec<Value> {
    output(command).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_workload_verifies_itself_and_reports_its_keys_in_every_mode() {
    for workload in Workload::ALL {
        let runs = records(&mut amlink(&format!(
            "bench {} --count 3 --offload off,auto,on --json",
            workload.name()
        )));
        assert_eq!(runs.len(), if *workload == Workload::Floor { 1 } else { 3 });
        for run in runs {
            assert!(
                run["bench"] == workload.name() && run["verified"] == true && run["format"] == 1,
                "{run}"
            );
            let record: Record = serde_json::from_value(run).unwrap();
            assert!(workload.metrics().iter().all(|metric| record.figures[metric] > 0.0), "{record:?}");
        }
    }
}

#[test]
fn a_line_still_has_every_key_of_format_1() {
    let first = serde_json::from_str(include_str!("format-1.json")).unwrap();
    assert!(has_keys(&records(&mut amlink("bench barrier --count 10 --json"))[0], &first));
    assert!(serde_json::from_value::<Record>(first).unwrap().verified);
}

#[test]
fn a_sweep_runs_every_combination_and_interleaves_the_modes() {
    let runs = records(&mut amlink(
        "bench fanin -n 2,3 --bytes 8,100KiB --count 10 --offload off,on --repeat 2 --json",
    ));
    let shown: Vec<String> =
        runs.iter().map(|run| format!("{} {} {}", run["ranks"], run["bytes"], run["offload"])).collect();
    assert_eq!(shown.len(), 16);
    assert_eq!(shown[..4], [r#"2 8 "off""#, r#"2 8 "on""#, r#"2 8 "off""#, r#"2 8 "on""#]);
    assert_eq!(shown[15], r#"3 102400 "on""#);
}

#[test]
fn under_a_launcher_the_first_ranks_take_part() {
    let runs = records(&mut amlink(&format!("run -n 4 -- {AMLINK} bench fanin -n 3,4 --count 100 --json")));
    assert_eq!(runs.iter().map(|run| run["threads"].as_array().unwrap().len()).collect::<Vec<_>>(), [3, 4]);
}

#[test]
fn a_job_keeps_inside_an_affinity_mask_smaller_than_itself() {
    let core = amlink_offload::allowed_cores().pop().unwrap();
    let words = format!("240 taskset -c {core} {AMLINK} bench fanin -n 8 --count 1e5 --json");
    let record: Record = serde_json::from_value(
        records(std::process::Command::new("timeout").args(words.split(' '))).remove(0),
    )
    .unwrap();
    assert!(
        record.shared_cores
            && record.threads.iter().all(|one| one.cores == [core] && one.coprocessor_core == Some(core))
    );
}

#[test]
fn compare_prints_a_verdict_and_writes_a_page_that_stands_alone() {
    let path = format!("{}/page.html", env!("CARGO_TARGET_TMPDIR"));
    let text = output(amlink("compare -n 3 --repeat 1 --out").arg(&path));
    assert!(text.contains("2 senders") && text.contains("Against off, auto won"), "{text}");
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.matches("<svg").count() >= 8 && page.contains("Where the threads ran"));
    assert!(!["src=", "href=", "<script", "url("].iter().any(|outside| page.contains(outside)));
}

#[test]
fn a_sweep_can_go_to_a_page_and_a_spreadsheet() {
    let folder = tempfile::tempdir().unwrap();
    let words = "bench fanin -n 2,3 --bytes 8,64 --count 10 --offload off,auto --out out.html --csv out.csv";
    output(amlink(words).current_dir(&folder));
    let page = std::fs::read_to_string(folder.path().join("out.html")).unwrap();
    assert!(page.matches("<svg").count() == 3 && page.contains("fanin, message size 64"), "{page}");
    let rows = csv::Reader::from_path(folder.path().join("out.csv")).unwrap().into_deserialize();
    let rows: Vec<std::collections::HashMap<String, String>> = rows.map(Result::unwrap).collect();
    assert_eq!(rows.len(), 2 * 2 * 2 * Workload::Fanin.metrics().len());
    let first = ["bench", "ranks", "bytes", "offload", "metric"].map(|key| &rows[0][key]);
    assert_eq!(first, ["fanin", "2", "8", "off", "msgs_per_s"]);
    assert!(rows.iter().all(|row| row["value"].parse::<f64>().unwrap() > 0.0));
}

#[test]
fn the_charts_can_go_to_a_picture_with_their_parameters_and_legend() {
    let folder = tempfile::tempdir().unwrap();
    let words = "bench fanin -n 2,3 --size 8,64 --handler-ns 5 --count 10 --offload off,auto --repeat 2 --out out.svg";
    assert!(output(amlink(words).current_dir(&folder)).contains("Against off, auto won"));
    let picture = std::fs::read_to_string(folder.path().join("out.svg")).unwrap();
    assert!(picture.starts_with("<svg") && picture.matches("</svg>").count() == 3, "{picture}");
    for text in
        ["fanin, message size 64B, handler cost 5 ns", "2 senders", "● auto", "viewBox=\"0 0 1200 780\""]
    {
        assert!(picture.contains(text), "{text}: {picture}");
    }
}
