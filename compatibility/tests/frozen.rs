//! Runs the first release's examples, unchanged. Each checks its own answer. `capi`'s tests run the C program beside them.

use amlink_launch::{Launcher, Outcome};
use std::process::Command;
use std::time::Duration;

fn verifies(program: &str, arguments: &[&str]) {
    for mode in ["off", "auto", "on"] {
        let command = || {
            let mut command = Command::new(program);
            command.args(arguments).env("AMLINK_OFFLOAD", mode);
            command
        };
        let (outcome, [output, errors]) =
            Launcher::new(2, command).within(Duration::from_secs(120)).capture().unwrap();
        assert!(matches!(outcome, Outcome::Succeeded), "offload {mode}: {outcome:?}\n{errors}");
        assert!(output.contains("verified"), "offload {mode}: {output}");
    }
}

macro_rules! programs {
    ($($name:ident $arguments:expr,)*) => {$(
        #[test]
        fn $name() {
            verifies(env!(concat!("CARGO_BIN_EXE_frozen-", stringify!($name))), &$arguments);
        }
    )*};
}
programs! {
    bfs [],
    checkpoint ["--size", "200", "--file", concat!(env!("CARGO_TARGET_TMPDIR"), "/frozen.matrix")],
    components ["--vertices", "20000"],
    em3d ["--nodes", "2000"],
    histogram ["--keys", "100000"],
    kmers [],
    lu ["--size", "100"],
    matmul ["--size", "100"],
    sample_sort ["--keys", "100000"],
    steal [],
    stencil [],
    tickets ["--blocks", "20"],
    workers [],
}
