//! The job's settings as flags.

use std::ffi::OsString;
use std::sync::OnceLock;

use amlink_am::{Job, Offload, Transport};
use amlink_engine::job::settings::{Choices, SETTINGS, Setting, Settings};
use amlink_engine::job::variables::{WARNED_VARIABLE, warn_of_unknown_variables};
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::failure::{Result, warn};

/// The settings that flags have stated. Each command has its own `-n` and `--offload`, which some take lists for.
#[derive(Clone, Default)]
pub struct Flags(Vec<(&'static Setting, String)>);

static WARNED: OnceLock<String> = OnceLock::new();

/// Warns of unknown variables in the environment, or among the `further` ones that ranks will get. The ranks are told not to.
pub fn warn_of_variables(further: impl Iterator<Item = OsString>) {
    WARNED.get_or_init(|| warn_of_unknown_variables(further));
}

fn shared() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| !["ranks", "offload"].contains(&setting.flag))
}

fn parser(setting: &'static Setting) -> impl Fn(&str) -> amlink_am::Result<String> + Clone {
    move |text| setting.choose(&mut Choices::default(), text).map(|()| text.to_owned())
}

/// Reads the value of `-n`.
pub fn ranks(text: &str) -> amlink_am::Result<usize> {
    parser(Setting::named("AMLINK_RANKS"))(text).map(|text| text.trim().parse().expect("it was just checked"))
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(shared().map(|setting| {
            let Setting { flag, variable, help, values, .. } = *setting;
            let arg = Arg::new(flag).long(flag).help_heading("Settings").value_parser(parser(setting));
            let switch = |arg: Arg, help| {
                arg.action(ArgAction::Set)
                    .num_args(0)
                    .default_missing_value("0")
                    .help(format!("{help} [{variable}=0]"))
            };
            match flag {
                "no-direct" => switch(arg, "Reach remote memory through handlers, even on one host"),
                "no-pin" => switch(arg, "Leave ranks and co-processors wherever the kernel puts them"),
                _ => arg.value_name("VALUE").help(format!("{help}: {values} [{variable}]")),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        Ok(Self(
            shared()
                .filter_map(|setting| Some((setting, matches.get_one::<String>(setting.flag)?.clone())))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Flags {
    pub fn with(&self, ranks: Option<usize>, offload: Option<Offload>) -> Self {
        let ranks = ranks.map(|ranks| (Setting::named("AMLINK_RANKS"), ranks.to_string()));
        let offload = offload.map(|offload| (Setting::named("AMLINK_OFFLOAD"), offload.to_string()));
        Self(self.0.iter().cloned().chain(ranks).chain(offload).collect())
    }

    pub fn set(mut self, variable: &str, value: impl ToString) -> Self {
        self.0.push((Setting::named(variable), value.to_string()));
        self
    }

    /// Whether this flag was given.
    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|(setting, _)| setting.flag == flag)
    }

    /// The settings in effect, with the environment's.
    pub fn resolve(&self) -> Result<Settings> {
        Ok(Settings::resolve(&self.0)?)
    }

    /// Warns of each flag that another setting makes pointless.
    pub fn warn_of_idle_flags(&self, settings: &Settings) {
        let (is_off, is_shm) = (settings.offload == Offload::Off, settings.transport == Transport::Shm);
        for (flag, is_idle, cause) in [
            ("offload-cores", is_off, "offload off"),
            ("offload-cores", !settings.pins && !is_off, "pinning off"),
            ("cores-per-rank", !settings.pins, "pinning off"),
            ("tcp-backend", is_shm, "the transport shm"),
            ("network", settings.transport != Transport::Auto, "a transport other than auto"),
        ] {
            if is_idle && self.has(flag) {
                warn(format_args!("--{flag} has no effect with {cause}"));
            }
        }
    }

    /// What a child's environment needs.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let warned =
            WARNED.get().filter(|names| !names.is_empty()).map(|names| (WARNED_VARIABLE, names.as_str()));
        self.0.iter().map(|(setting, text)| (setting.variable, text.as_str())).chain(warned)
    }

    pub fn job(&self) -> Job {
        amlink_am::internal::job(self.0.clone())
    }
}

// The flags of a command that deals with a single job. A doc comment here would replace that command's own.
#[derive(clap::Args)]
pub struct OneJob {
    /// The number of ranks [default: AMLINK_RANKS, or 4]
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks)]
    pub ranks: Option<usize>,
    /// Who runs handlers: auto, on or off [default: AMLINK_OFFLOAD, or auto]
    #[arg(long, value_name = "MODE")]
    offload: Option<Offload>,
    #[command(flatten)]
    flags: Flags,
}

impl OneJob {
    pub fn flags(&self) -> Flags {
        self.flags.with(self.ranks, self.offload)
    }
}
