use crate::{amlink, fails, output};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

fn within(folder: &tempfile::TempDir, words: &str) -> Command {
    let mut command = amlink(words);
    command.current_dir(folder);
    command
}

fn last_line(command: &mut Command) -> Value {
    serde_json::from_str(output(command).lines().last().unwrap()).unwrap()
}

#[test]
fn a_collective_simulates_as_its_goal_file_does_and_a_sweep_is_charted() {
    let folder = tempfile::tempdir().unwrap();
    output(&mut within(&folder, "explain bcast -n 4 --bytes 1 --goal b.goal"));
    for subject in ["b.goal", "bcast -n 4 --bytes 1"] {
        let line = last_line(&mut within(&folder, &format!("simulate {subject} -L 6 -o 2 -g 4 --json")));
        assert_eq!(line["finish_ns"], json!([6, 14, 12, 20]));
    }
    let line = last_line(&mut within(
        &folder,
        "simulate b.goal --model offload --sweep L=1,1000 --out s.html --json",
    ));
    assert!(line["swept"]["L"] == 1000 && line["modes"]["on"].as_array().unwrap().len() == 4);
    assert!(fs::read_to_string(folder.path().join("s.html")).unwrap().contains("<svg"));
    fails(&mut within(&folder, "simulate b.goal --poll 5"), 2, "no parameter `poll`");
    fails(&mut within(&folder, "simulate b.goal -L -5"), 2, "not -5");
    fails(&mut within(&folder, "simulate b.goal -n 64"), 2, "-n is 64, but b.goal has 4 ranks");
    let barrier = |flags: &str| {
        last_line(&mut within(&folder, &format!("simulate barrier -n 8 --model offload --json {flags}")))
    };
    assert_eq!(
        [
            barrier("-L 6 -o 2 -g 4")["finish_ns"][0].clone(),
            barrier("-o 2 -g 4 --sweep L=1,94")["finish_ns"][0].clone()
        ],
        [36, 300]
    );
    fails(&mut within(&folder, "simulate ."), 2, "holds no profile");
    fails(&mut within(&folder, "simulate none.goal"), 2, "none.goal");
    fails(&mut within(&folder, "simulate alltoall -n 100000 --bytes 1MiB"), 2, "operations");
}

#[test]
fn a_calibration_gives_times_to_explain_and_is_validated_case_by_case() {
    let folder = tempfile::tempdir().unwrap();
    output(&mut within(&folder, "calibrate --repeat 1 --transport shm --out m.toml"));
    let line = last_line(&mut within(
        &folder,
        "explain allreduce -n 64 --bytes 1MiB --machine m.toml --fastest --json",
    ));
    let times = line["times_ns"].as_object().unwrap();
    assert!(
        times.len() == 3
            && times
                .values()
                .all(|time| time.as_f64() >= times[line["algorithm"].as_str().unwrap()].as_f64())
    );
    let text = output(&mut within(&folder, "validate --repeat 1 --machine m.toml --json"));
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (all, cases) = lines.split_last().unwrap();
    assert!(
        cases.len() >= 20
            && all["cases"] == cases.len()
            && all["median_error"].as_f64() <= all["max_error"].as_f64()
    );
    assert!(cases.iter().all(|case| case["predicted_ns"].as_f64().unwrap() > 0.0));
}

#[test]
fn a_report_keeps_names_as_text_and_reads_a_torn_trace() {
    let folder = tempfile::tempdir().unwrap();
    output(&mut within(&folder, "bench em3d --count 2 --repeat 1 --profile p"));
    let edit = |name: &str, change: &dyn Fn(String) -> String| {
        let path = folder.path().join("p").join(name);
        fs::write(&path, change(fs::read_to_string(&path).unwrap())).unwrap();
    };
    edit("rank-0.json", &|text| {
        text.replace("em3d.rs", "<script>.rs").replace("\"finished\":true", "\"finished\":false")
    });
    edit("rank-1.trace", &|text| text[..text.len() / 2].into());
    let text = output(&mut within(&folder, "report p"));
    assert!(
        text.contains("workloads/em3d.rs:")
            && text.contains("partial, for rank 0")
            && text.contains("(remote memory)")
    );
    let read = |name: &str| fs::read_to_string(folder.path().join("p").join(name)).unwrap();
    assert!(read("report.html").contains("&lt;script&gt;.rs") && !read("report.html").contains("<script"));
    assert!(
        serde_json::from_str::<Value>(&read("trace.json")).unwrap()["traceEvents"].as_array().unwrap().len()
            > 10
    );
    assert_eq!(
        last_line(&mut within(&folder, "simulate p/schedule.goal --model offload --json"))["model"],
        "offload"
    );
    edit("rank-0.json", &|text| text.replace("\"format\":2", "\"format\":3"));
    fails(&mut within(&folder, "report p"), 2, "format 3");
    fails(&mut within(&folder, "report ."), 2, "holds no profile");
}

#[test]
fn a_profile_is_predicted_in_each_mode_and_compared_with_another() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../logp/tests/stored/2/machine.toml"),
        folder.path().join("m.toml"),
    )
    .unwrap();
    for (name, count) in [("a", 10), ("b", 30)] {
        output(&mut within(
            &folder,
            &format!("bench neighbour --count {count} --offload auto --repeat 1 --profile {name}"),
        ));
    }
    let text = output(&mut within(&folder, "simulate b --machine m.toml"));
    assert!(
        text.contains("predicted, not measured") && text.contains("spare") && text.contains(" ms"),
        "{text}"
    );
    let line = last_line(&mut within(&folder, "simulate b --machine m.toml --offload auto,off --json"));
    let steps = |cores: &str, mode: &str| line["cores"][cores][mode]["regions_ns"]["steps"].as_f64().unwrap();
    assert!(
        steps("spare", "auto") < steps("shared", "off") && line["finish_ns"] == line["modes"]["auto"],
        "{line}"
    );
    let swept = last_line(&mut within(&folder, "simulate b --machine m.toml --sweep L=1e9 --json"));
    assert!(swept["finish_ns"][0].as_f64().unwrap() > 55e9, "{swept}");
    assert_eq!(last_line(&mut within(&folder, "simulate b --model loggops --json"))["model"], "loggops");
    fails(&mut within(&folder, "simulate b -n 64"), 2, "the profile has 2 ranks");
    fs::rename(folder.path().join("m.toml"), folder.path().join("b/machine.toml")).unwrap();
    assert_eq!(output(&mut within(&folder, "simulate b")), text);

    let is_call = |line: &&Value| {
        line["remote_operations"] == 20 && line["place"].as_str().unwrap().contains("neighbour.rs:")
    };
    let report = last_line(&mut within(&folder, "report a --json"));
    let place = report["lines"].as_array().unwrap().iter().find(is_call).unwrap()["place"].clone();
    let changes = last_line(&mut within(&folder, "report a b --json"));
    let change = changes["lines"].as_array().unwrap().iter().find(|line| line["name"] == place).unwrap();
    assert_eq!([&change["before"]["remote_operations"], &change["after"]["remote_operations"]], [20, 60]);
    assert!(output(&mut within(&folder, "report a b")).contains(place.as_str().unwrap()));
}

#[test]
fn a_killed_job_leaves_a_profile() {
    let folder = tempfile::tempdir().unwrap();
    let mut job = Command::new(crate::AMLINK);
    let mut job = job
        .args("bench barrier --count 1000000000000 --profile p".split(' '))
        .current_dir(&folder)
        .spawn()
        .unwrap();
    let (start, has_events) = (std::time::Instant::now(), |name| {
        fs::metadata(folder.path().join(name)).is_ok_and(|file| file.len() > 0)
    });
    while !(has_events("p/rank-0.trace") && has_events("p/rank-1.trace")) && start.elapsed().as_secs() < 120 {
        std::thread::yield_now();
    }
    job.kill().and_then(|()| job.wait()).unwrap();
    let text = output(&mut within(&folder, "report p"));
    assert!(text.contains("did not finish") && text.contains("workloads/collectives.rs:"), "{text}");
}
