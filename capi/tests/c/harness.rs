//! Building C programs against the library, and running them.
//!
//! `AMLINK_TEST_MPICH` names a prefix with MPICH's own `libmpi_abi.so.1`. The same binary then runs on that too.

use amlink_launch::{Launcher, Outcome};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const WATCHDOG: Duration = Duration::from_secs(240);

pub fn mpich() -> Option<PathBuf> {
    std::env::var_os("AMLINK_TEST_MPICH").map(PathBuf::from)
}

/// A fresh folder with the header and the library.
pub fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("capi/{name}"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    mpi_abi::write_headers(&folder).unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libmpi_abi.so");
    std::os::unix::fs::symlink(library, folder.join("libmpi_abi.so.1")).unwrap();
    folder
}

/// The output of a command that must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn compiler(folder: &Path) -> Command {
    let mut command = Command::new("cc");
    command.current_dir(folder).args(["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-I."]);
    command
}

pub fn source(name: &str) -> String {
    format!("{}/tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR"))
}

/// The name and the contents of each rank's file.
pub type Answers = Vec<(String, Vec<u8>)>;

pub struct Program {
    pub folder: PathBuf,
    ranks: usize,
}

impl Program {
    pub fn build(name: &str, ranks: usize) -> Self {
        Self::build_in(folder(name), name, ranks)
    }

    pub fn build_in(folder: PathBuf, name: &str, ranks: usize) -> Self {
        output(compiler(&folder).args([&source(name), "-o", "program", "libmpi_abi.so.1", "-lm"]));
        Self { folder, ranks }
    }

    pub fn of_text(folder: PathBuf, code: &str, ranks: usize) -> Self {
        fs::write(folder.join("program.c"), code).unwrap();
        output(compiler(&folder).args([
            "-Wno-unused-parameter",
            "program.c",
            "-o",
            "program",
            "libmpi_abi.so.1",
        ]));
        Self { folder, ranks }
    }

    /// Gives the outcome, with all that was printed.
    pub fn launch(&self, mode: &str, arguments: &[&str]) -> (Outcome, String) {
        self.launch_under(&[], mode, arguments)
    }

    /// The same, behind the words of a `prefix`, which may start with variables.
    pub fn launch_under(&self, prefix: &[&str], mode: &str, arguments: &[&str]) -> (Outcome, String) {
        // The caller's folders may hold the libfabric that is being tested.
        let inherited = std::env::var_os("LD_LIBRARY_PATH");
        let folders =
            [self.folder.clone()].into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
        let libraries = std::env::join_paths(folders).unwrap();
        let command = || {
            let mut command = Command::new("env");
            command.args(prefix).arg(self.folder.join("program")).args(arguments).current_dir(&self.folder);
            command.env("LD_LIBRARY_PATH", &libraries).env("AMLINK_OFFLOAD", mode);
            command
        };
        let (outcome, printed) = Launcher::new(self.ranks, command).within(WATCHDOG).capture().unwrap();
        (outcome, printed.concat())
    }

    /// Takes the files that a run has left, other than the program's own.
    pub fn answers(&self) -> Answers {
        let mut names: Vec<_> =
            fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.retain(|name| name.to_str().unwrap().starts_with("answers."));
        names.sort();
        assert!(names.len() >= self.ranks);
        let take = |name: std::ffi::OsString| {
            let bytes = fs::read(self.folder.join(&name)).unwrap();
            fs::remove_file(self.folder.join(&name)).unwrap();
            (name.into_string().unwrap(), bytes)
        };
        names.into_iter().map(take).collect()
    }

    /// Runs it in every mode, and on MPICH too if it is `portable`. All must give the same answers.
    pub fn agrees(&self, portable: bool) {
        let first = mpich().filter(|_| portable).map(|prefix| {
            let mut command = Command::new("timeout");
            command.arg(WATCHDOG.as_secs().to_string()).arg(prefix.join("bin/mpiexec.hydra"));
            command.args([
                "-launcher",
                "fork",
                "-hosts",
                "127.0.0.1",
                "-n",
                &self.ranks.to_string(),
                "./program",
            ]);
            command.env("UCX_TLS", "self,sm").env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo");
            output(command.env("LD_LIBRARY_PATH", prefix.join("lib")).current_dir(&self.folder));
            ("MPICH", self.answers())
        });
        self.agrees_with(first);
    }

    /// Runs it in every mode. All must give the same answers, which are those of another library if that has come `first`.
    pub fn agrees_with(&self, mut first: Option<(&str, Answers)>) {
        for mode in ["off", "auto", "on"] {
            let (outcome, printed) = self.launch(mode, &[]);
            assert!(matches!(outcome, Outcome::Succeeded), "offload {mode}: {outcome:?}\n{printed}");
            let answers = self.answers();
            let (who, expected) = first.get_or_insert_with(|| (mode, answers.clone()));
            if let Some(((name, ours), (_, theirs))) =
                answers.iter().zip(&*expected).find(|(ours, theirs)| ours != theirs)
            {
                let [ours, theirs] = [ours, theirs].map(|bytes| String::from_utf8_lossy(bytes));
                let lines =
                    ours.lines().zip(theirs.lines()).enumerate().filter(|(_, (ours, theirs))| ours != theirs);
                panic!(
                    "{name} differs between offload {mode} and {who}: {:#?}",
                    lines.take(8).collect::<Vec<_>>()
                );
            }
            assert_eq!(answers.len(), expected.len());
        }
    }
}
