//! The engine's modules form layers, in the order of the table in its `lib.rs`.

use std::fs;
use std::path::Path;

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        // A unit test may need the whole runtime.
        Err(_) if path.ends_with("tests.rs") => String::new(),
        Err(_) => fs::read_to_string(path).unwrap_or_default(),
    }
}

#[test]
fn each_module_uses_only_those_below_it_so_there_is_no_import_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = sources(&root.join("lib.rs"));
    let layers: Vec<_> =
        lib.lines().filter_map(|line| line.strip_prefix("//! | [`")?.split('`').next()).collect();
    let mut sorted = layers.clone();
    sorted.sort_unstable();
    let modules = lib.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    assert_eq!(sorted, Vec::from_iter(modules), "the table must list every module");

    for (height, layer) in layers.iter().enumerate() {
        let (top, inner) = (sources(&root.join(format!("{layer}.rs"))), sources(&root.join(layer)));
        assert!(
            !top.is_empty() && !top.contains("\nuse super::") && !inner.contains("super::super"),
            "{layer}"
        );
        let code = top + &inner;
        let lists = code.split("crate::{").skip(1).map(|rest| rest.split(';').next().unwrap());
        let listed: Vec<_> =
            lists.flat_map(|list| list.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
        for higher in &layers[height + 1..] {
            let is_used = code.contains(&format!("crate::{higher}")) || listed.contains(higher);
            assert!(!is_used, "`{layer}` uses `{higher}`, which is above it");
        }
    }
}

#[test]
fn the_lower_crates_know_nothing_of_mpi_and_name_no_tcp_type_outside_its_folder() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let [engine, nic, offload, tcp, tcp_root] =
        ["engine/src", "nic/src", "offload/src", "nic/src/net/tcp", "nic/src/net/tcp.rs"]
            .map(|path| sources(&workspace.join(path)));
    let all = engine + &nic + &offload;
    for word in ["MPI ", "MPI'", "MPI_", "ommunicator"] {
        assert!(!all.contains(word), "{word}");
    }
    for name in ["TcpListener", "TcpStream", "UdpSocket", "IoUring::"] {
        assert_eq!(
            all.matches(name).count(),
            tcp.matches(name).count() + tcp_root.matches(name).count(),
            "{name}"
        );
    }
}
