//! The command lines that people bring from other MPI libraries.

use crate::{AMLINK, amlink, fails, output};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use tempfile::TempDir;

/// A working directory with `mpiexec`, `mpirun` and some small programs in `bin`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let bin = folder.0.path().join("bin");
        fs::create_dir(&bin).unwrap();
        for (name, target) in [("mpiexec", AMLINK), ("mpirun", AMLINK), ("show", "/usr/bin/printenv")] {
            symlink(target, bin.join(name)).unwrap();
        }
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("timeout");
        command
            .args(["--signal=KILL", "240"])
            .args(shlex::split(&format!("bin/{line}")).unwrap())
            .current_dir(self.0.path());
        command
    }

    /// The lines of output, sorted and joined by commas.
    #[track_caller]
    fn lines(&self, line: &str) -> String {
        let text = output(&mut self.command(line));
        let mut lines: Vec<&str> = text.lines().collect();
        lines.sort_unstable();
        lines.join(",")
    }
}

#[test]
fn each_way_to_ask_for_two_ranks_gives_one_job_of_two() {
    let (folder, own) = (Folder::new(), rustix::system::uname().nodename().to_str().unwrap().to_owned());
    folder.write("hosts", format!("# two slots\n{own}\nlocalhost slots=1 max_slots=4\n"));
    for flags in [
        "mpiexec -n 2",
        "mpiexec -n2 --",
        "mpiexec --ranks=2 --offload on --no-direct",
        "mpirun -np 2 --oversubscribe --allow-run-as-root",
        "mpirun --np 2 --bind-to none --timeout 200",
        "mpiexec -host localhost -n 2",
        "mpiexec -hosts 127.0.0.1:2",
        &format!("mpirun -H {own},{own}"),
        "mpiexec -ppn 2",
        "mpiexec -f hosts",
        "mpirun --hostfile hosts -n 2",
        "mpiexec -n 1 printenv PMI_SIZE : -n 1",
        "mpiexec printenv PMI_SIZE :",
    ] {
        assert_eq!(folder.lines(&format!("{flags} printenv PMI_SIZE")), "2,2", "{flags}");
    }
}

#[test]
fn each_program_has_its_own_arguments_variables_and_folder() {
    let folder = Folder::new();
    let line = "mpiexec -l -genv A all -x B=x=y -n 1 -env C one printenv A B C : -n 2 -env A=own -path /none:bin show A B";
    assert_eq!(folder.lines(line), "[0] all,[0] one,[0] x=y,[1] own,[1] x=y,[2] own,[2] x=y");
    assert_eq!(
        folder.lines("mpiexec -n 1 -wdir /usr pwd : -wdir /usr bin/show PWD : -wdir bin show PMI_RANK"),
        "/usr,/usr,2"
    );
}

#[test]
fn a_colon_is_an_argument_after_two_dashes_and_under_amlink_run() {
    assert_eq!(Folder::new().lines("mpiexec -n 1 -- echo a : -n 2"), "a : -n 2");
    assert_eq!(output(&mut amlink("run -n 1 echo a : -h")), "a : -h\n");
}

#[test]
fn a_file_of_programs_reads_the_same_however_it_was_saved() {
    let (folder, text) =
        (Folder::new(), "# first\n-n 1 -- echo 'a  b' # more\n\n-n 2 -env A é \\\n  printenv A\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        text.into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        folder.write("programs", bytes);
        assert_eq!(folder.lines("mpiexec -configfile programs -l"), "[0] a  b,[1] é,[2] é");
    }
}

#[test]
fn lines_can_have_open_mpis_tags() {
    let ended =
        Folder::new().command("mpirun -n 1 --tag-output sh -c 'echo a; echo b >&2'").output().unwrap();
    assert_eq!([ended.stdout, ended.stderr], [b"[1,0]<stdout>: a\n", b"[1,0]<stderr>: b\n"]);
}

#[test]
fn ranks_are_bound_before_they_start_or_not_at_all() {
    let (folder, cores) = (Folder::new(), amlink_offload::allowed_cores());
    let shown = folder
        .lines("mpiexec -l -n 3 --bind-to hwthread sed -n 's/Cpus_allowed_list:.//p' /proc/self/status");
    assert_eq!(shown, [0, 1, 2].map(|rank| format!("[{rank}] {}", cores[rank % cores.len()])).join(","));
    for (flag, is_pinned) in [("", true), ("-bind-to none", false)] {
        let line = folder.lines(&format!("mpiexec -n 2 {flag} {AMLINK} bench barrier --count 1 --json"));
        assert_eq!(line.matches(&format!(r#""pinned":{is_pinned}"#)).count(), 2, "{line}");
    }
}

#[test]
fn a_time_limit_comes_from_the_flag_or_the_variable() {
    let folder = Folder::new();
    fails(&mut folder.command("mpiexec -n 2 --timeout 0.1 sleep 1000"), 110, "time limit of 100ms");
    fails(
        folder.command("mpiexec -n 2 sleep 1000").env("MPIEXEC_TIMEOUT", "0.2"),
        110,
        "time limit of 200ms",
    );
    output(folder.command("mpiexec -n 2 true").env("MPIEXEC_TIMEOUT", "-1"));
    fails(
        folder.command("mpiexec true").env("MPIEXEC_TIMEOUT", "soon"),
        2,
        "MPIEXEC_TIMEOUT cannot be \"soon\"",
    );
}

#[test]
fn the_version_names_the_library() {
    assert_eq!(
        Folder::new().lines("mpirun --version"),
        concat!("mpirun (amlink) ", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn what_cannot_run_as_asked_is_refused_and_nothing_starts() {
    let folder = Folder::new();
    folder.write("hosts", "localhost\nlocalhost cores=4\n");
    folder.write("pasted", "-n\u{a0}1 true\n");
    folder.write("loop", "-configfile loop\n");
    for (flags, piece) in [
        (
            "-hosts a.invalid,localhost -n 2",
            "srun --mpi=pmi2 --nodelist=a.invalid,localhost -n 2 touch 'it ran'\n",
        ),
        ("-n 1 true : -host a.invalid", "mpiexec.hydra -hosts a.invalid -n 1 true : -n 1 touch 'it ran'\n"),
        ("-hostfle hosts", "'--hostfile'"),
        ("--mca btl self", "give --transport tcp"),
        ("-f hosts", "hosts, line 2: \"cores=4\" is not known"),
        ("-f /dev/zero", "limit of 1 MiB"),
        ("-f /dev/null", "it lists nothing"),
        ("-configfile hosts", "its file then names all the programs"),
        ("-n 1 true : :", "<PROGRAM>"),
        ("-wdir nowhere", "cannot use nowhere as the working directory"),
        ("--bind-to board", "it takes none, hwthread"),
        ("-n 1000000 true : -n 1000000", "at most 1048576 ranks"),
    ] {
        fails(&mut folder.command(&format!("mpiexec {flags} touch 'it ran'")), 2, piece);
    }
    fails(&mut folder.command("mpiexec -configfile loop"), 2, "only once");
    fails(&mut folder.command("mpiexec -configfile pasted"), 2, "line 1 has a no-break space");
    folder.write("repeats", "-x A=1 p\n".repeat(3000));
    fails(&mut folder.command("mpiexec -configfile repeats"), 2, "apply to each of 3000 programs");
    fails(&mut folder.command("mpiexec -genv A"), 2, "-genv lacks its value");
    assert!(!folder.0.path().join("it ran").exists());
}

#[test]
fn what_runs_otherwise_than_it_may_have_been_meant_gets_a_warning() {
    let folder = Folder::new();
    fails(&mut folder.command("mpiexec -n 2 -ppn 1 true"), 0, "all 2 ranks run on it");
    fails(&mut folder.command("mpirun -x NOT_SET true"), 0, "NOT_SET, which is not set");
    fails(
        folder.command("mpiexec true").env("SLURM_JOB_NUM_NODES", "4").env_remove("SLURM_STEP_ID"),
        0,
        "allocated 4 hosts",
    );
}
