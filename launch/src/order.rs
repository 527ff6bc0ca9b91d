//! What a rank asks for when it spawns a job.

use crate::RankCommand;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// One of a job's programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// A file in or from `directory`; or, if there is no such file, a name to look for in `PATH`.
    pub command: OsString,
    /// They follow the command.
    pub arguments: Vec<OsString>,
    /// Its whole environment. A later value replaces an earlier one.
    pub variables: Vec<(OsString, OsString)>,
    /// Where it runs.
    pub directory: OsString,
    /// How many ranks run it.
    pub processes: usize,
}

/// A job to spawn.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// In the order of their ranks.
    pub programs: Vec<Program>,
    /// One word, by which its processes find their parents.
    pub parent: String,
}

impl Order {
    /// For each rank, the number of its program.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = usize> {
        self.programs
            .iter()
            .enumerate()
            .flat_map(|(number, program)| std::iter::repeat_n(number, program.processes))
    }

    pub(crate) fn commands(&self) -> Vec<RankCommand> {
        let command = |Program { command, arguments, variables, directory, .. }: &Program| {
            let near = Path::new(directory).join(command);
            let mut command = Command::new(if near.is_file() { near.as_os_str() } else { command });
            command.args(arguments).env_clear().envs(variables.iter().cloned()).current_dir(directory);
            command
        };
        let rank =
            |program| RankCommand { command: command(&self.programs[program]), program, cores: Vec::new() };
        self.numbers().map(rank).collect()
    }
}
