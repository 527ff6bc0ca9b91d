use crate::{amlink, fails, output};
use serde_json::{Value, json};

fn explain(words: &str) -> Value {
    serde_json::from_str(&output(&mut amlink(&format!("explain {words} --json")))).unwrap()
}

#[test]
fn it_names_the_algorithm_the_rule_the_steps_and_the_cost() {
    let scatter = explain("scatter -n 6 --bytes 600 --rules mpich");
    assert!(scatter["algorithm"] == "binomial" && scatter["rule"] == "always");
    assert_eq!(
        scatter["cost"],
        json!({ "formula": "lg p α + fnβ", "alpha": 3.0, "beta": 500.0, "gamma": 0.0 })
    );
    assert_eq!(
        scatter["steps"][0]["rounds"][0],
        json!(["send 200 B to 4", "send 200 B to 2", "send 100 B to 1"])
    );
    assert!(output(&mut amlink("explain scatter -n 6 --bytes 1MiB --rules mpich")).contains("rounded up"));
}

#[test]
fn it_follows_the_settings() {
    let summary = |words| ["algorithm", "shared_memory"].map(|key| explain(words)[key].to_string()).join(" ");
    assert_eq!(summary("bcast -n 8 --bytes 64k"), r#""scatter-recursive-doubling" true"#);
    assert_eq!(summary("bcast -n 8 --bytes 64k --rules mpich"), r#""scatter-recursive-doubling" false"#);
    assert_eq!(summary("bcast -n 8 --bytes 64k --algorithms bcast=two-phase"), r#""two-phase" false"#);
    assert_eq!(summary("allgather -n 6 --bytes 81919"), r#""bruck" true"#);
    assert_eq!(summary("gather -n 8 --bytes 64"), r#""linear" false"#);
    assert_eq!(summary("gather -n 9 --bytes 72"), r#""binomial" false"#);
    assert_eq!(summary("allreduce -n 2000000 --bytes 8 --rank 999999"), r#""recursive-doubling" false"#);
    fails(&mut amlink("explain bcast --algorithms bcast=ring"), 2, "AMLINK_ALGORITHMS");
    fails(&mut amlink("explain bcast -n 4 --root 4"), 2, "no rank 4");
    fails(&mut amlink("explain alltoall -n 100000 --bytes 1MiB --goal /dev/null"), 2, "the limit is");
}

#[test]
fn it_writes_goal() {
    let path = format!("{}/bcast.goal", env!("CARGO_TARGET_TMPDIR"));
    output(amlink("explain bcast -n 4 --bytes 9 --goal").arg(&path));
    let text = std::fs::read_to_string(path).unwrap();
    assert!(text.starts_with("num_ranks 4\n"));
    assert!(
        text.contains("rank 2 {\nl1: recv 9b from 0 tag 0\nl2: send 9b to 3 tag 0\nl2 requires l1\n}"),
        "{text}"
    );
}
