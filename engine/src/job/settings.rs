//! A job's settings: their names, their allowed values and their defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amlink_collective::{Forced, Policy};
use amlink_nic::Geometry;
use amlink_nic::{MAX_ENDPOINTS, MAX_RING_BYTES, MIN_RING_BYTES, host_memory_bytes};
use amlink_offload::{CoprocessorCores, MAX_CORES};
use amlink_profile::{Offload, Rules, TcpBackend, Transport, refuse_setting, show_cores};

use super::address::Interface;
use super::notation::{parse_cores, parse_size, show_size};
use crate::Result;

/// The ranks of a program that is started alone and not told otherwise.
const DEFAULT_RANKS: usize = 4;

const MIN_OVERFLOW_BYTES: usize = 4 << 10;
const DEFAULT_LINK_SECONDS: u64 = 30;

/// The settings that have been stated so far.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    ranks: Option<usize>,
    offload: Option<Offload>,
    offload_cores: Option<CoprocessorCores>,
    cores_per_rank: Option<usize>,
    pins: Option<bool>,
    ring_bytes: Option<usize>,
    overflow_bytes: Option<usize>,
    transport: Option<Transport>,
    network: Option<Transport>,
    tcp_backend: Option<TcpBackend>,
    interface: Option<Interface>,
    link_seconds: Option<u64>,
    connections: Option<usize>,
    direct: Option<bool>,
    rules: Option<Rules>,
    forced: Option<Forced>,
    profile: Option<PathBuf>,
    timings: Option<PathBuf>,
}

/// One setting, as people spell it.
#[derive(Debug)]
pub struct Setting {
    /// Its flag, without the dashes.
    pub flag: &'static str,
    /// Its environment variable.
    pub variable: &'static str,
    /// What it does.
    pub help: &'static str,
    /// The values allowed.
    pub values: &'static str,
    apply: fn(&mut Choices, &str) -> Option<()>,
    /// Its value in effect.
    pub show: fn(&Settings) -> String,
}

fn set<T>(slot: &mut Option<T>, value: Option<T>) -> Option<()> {
    *slot = Some(value?);
    Some(())
}

/// Every setting.
pub static SETTINGS: [Setting; 18] = [
    Setting {
        flag: "ranks",
        variable: "AMLINK_RANKS",
        help: "Ranks, for a program started alone",
        values: "a whole number from 1 to 1048576",
        apply: |to, text| set(&mut to.ranks, text.parse().ok().filter(|n| (1..=MAX_ENDPOINTS).contains(n))),
        show: |settings| settings.ranks.to_string(),
    },
    Setting {
        flag: "offload",
        variable: "AMLINK_OFFLOAD",
        help: "Who runs handlers",
        values: "auto, on or off",
        apply: |to, text| set(&mut to.offload, text.parse().ok()),
        show: |settings| settings.offload.to_string(),
    },
    Setting {
        flag: "offload-cores",
        variable: "AMLINK_OFFLOAD_CORES",
        help: "The cores for co-processors",
        values: "a list of up to 8192 cores below 8192 such as 3,8-11, or none for no pinning",
        apply: |to, text| set(&mut to.offload_cores, parse_cores(text)),
        show: |settings| match &settings.offload_cores {
            CoprocessorCores::Chosen => "chosen".into(),
            CoprocessorCores::Listed(cores) => show_cores(cores),
            CoprocessorCores::Unpinned => "none".into(),
        },
    },
    Setting {
        flag: "cores-per-rank",
        variable: "AMLINK_CORES_PER_RANK",
        help: "Cores for each rank and the threads that it starts",
        values: "a whole number from 1 to 8192",
        apply: |to, text| {
            set(&mut to.cores_per_rank, text.parse().ok().filter(|n| (1..=MAX_CORES).contains(n)))
        },
        show: |settings| settings.cores_per_rank.map_or("a fair share".into(), |cores| cores.to_string()),
    },
    Setting {
        flag: "no-pin",
        variable: "AMLINK_PIN",
        help: "Whether ranks and co-processors are confined to their cores",
        values: "1 or 0",
        apply: |to, text| set(&mut to.pins, parse_switch(text)),
        show: |settings| u8::from(settings.pins).to_string(),
    },
    Setting {
        flag: "ring-bytes",
        variable: "AMLINK_RING_BYTES",
        help: "The size of each ring",
        values: "a power of two from 256B to 16MiB, such as 64KiB",
        apply: |to, text| {
            let allowed = |n: &usize| n.is_power_of_two() && (MIN_RING_BYTES..=MAX_RING_BYTES).contains(n);
            set(&mut to.ring_bytes, parse_size(text).filter(allowed))
        },
        show: |settings| {
            show_size(settings.ring_bytes.unwrap_or(Geometry::default_ring_bytes(settings.ranks)))
        },
    },
    Setting {
        flag: "overflow-bytes",
        variable: "AMLINK_OVERFLOW_BYTES",
        help: "The cap on what a rank's handlers may have waiting for room",
        values: "a size of 4KiB or more, such as 2GiB",
        apply: |to, text| set(&mut to.overflow_bytes, parse_size(text).filter(|&n| n >= MIN_OVERFLOW_BYTES)),
        show: |settings| show_size(settings.overflow_bytes),
    },
    Setting {
        flag: "transport",
        variable: "AMLINK_TRANSPORT",
        help: "How ranks reach each other",
        values: "auto, shm, tcp or ofi",
        apply: |to, text| set(&mut to.transport, text.parse().ok()),
        show: |settings| settings.transport.to_string(),
    },
    Setting {
        flag: "network",
        variable: "AMLINK_NETWORK",
        help: "What the transport auto uses between hosts",
        values: "tcp or ofi",
        apply: |to, text| set(&mut to.network, text.parse().ok().filter(|one: &Transport| one.is_network())),
        show: |settings| settings.network.to_string(),
    },
    Setting {
        flag: "tcp-backend",
        variable: "AMLINK_TCP_BACKEND",
        help: "How TCP's sends and receives reach the kernel",
        values: "auto, io-uring or sockets",
        apply: |to, text| set(&mut to.tcp_backend, text.replace('_', "-").parse().ok()),
        show: |settings| settings.tcp_backend.to_string(),
    },
    Setting {
        flag: "interface",
        variable: "AMLINK_INTERFACE",
        help: "The interface between hosts",
        values: "an interface such as ib0, a subnet such as 10.1.0.0/16 or fd00::/64, or auto",
        apply: |to, text| set(&mut to.interface, Interface::parse(text)),
        show: |settings| settings.interface.to_string(),
    },
    Setting {
        flag: "link-timeout",
        variable: "AMLINK_LINK_TIMEOUT",
        help: "How long another host may be silent before the job fails",
        values: "whole seconds from 5 to 86400, such as 30s",
        apply: |to, text| {
            let seconds = text.strip_suffix('s').unwrap_or(text).trim_end().parse().ok();
            set(&mut to.link_seconds, seconds.filter(|seconds| (5..=86_400).contains(seconds)))
        },
        show: |settings| format!("{}s", settings.link_timeout.as_secs()),
    },
    Setting {
        flag: "connections",
        variable: "AMLINK_CONNECTIONS",
        help: "The connections that each rank keeps open to other hosts",
        values: "a whole number from 1 to 1048576",
        apply: |to, text| {
            set(&mut to.connections, text.parse().ok().filter(|n| (1..=MAX_ENDPOINTS).contains(n)))
        },
        show: |settings| {
            settings.connections.map_or("as descriptors allow".into(), |count| count.to_string())
        },
    },
    Setting {
        flag: "no-direct",
        variable: "AMLINK_DIRECT",
        help: "Whether remote memory is reached by loads and stores, or else through handlers",
        values: "1 or 0",
        apply: |to, text| set(&mut to.direct, parse_switch(text)),
        show: |settings| u8::from(settings.direct).to_string(),
    },
    Setting {
        flag: "rules",
        variable: "AMLINK_RULES",
        help: "How collectives' algorithms are chosen",
        values: "default or mpich",
        apply: |to, text| set(&mut to.rules, text.parse().ok()),
        show: |settings| {
            if settings.policy.shared_memory { Rules::Default } else { Rules::Mpich }.to_string()
        },
    },
    Setting {
        flag: "algorithms",
        variable: "AMLINK_ALGORITHMS",
        help: "Algorithms to force",
        values: "a list such as bcast=scatter-ring,reduce=two-phase (see `amlink explain --help`), or none",
        apply: |to, text| set(&mut to.forced, Forced::parse(text)),
        show: |settings| settings.policy.forced.to_string(),
    },
    Setting {
        flag: "profile",
        variable: "AMLINK_PROFILE",
        help: "Where to write a profile, for `amlink report`",
        values: "a folder",
        apply: |to, text| set(&mut to.profile, Some(text.into()).filter(|_| !text.is_empty())),
        show: |settings| show_folder(settings.profile.as_deref()),
    },
    Setting {
        flag: "timings",
        variable: "AMLINK_TIMINGS",
        help: "Where each rank writes the times of its regions",
        values: "a folder",
        apply: |to, text| set(&mut to.timings, Some(text.into()).filter(|_| !text.is_empty())),
        show: |settings| show_folder(settings.timings.as_deref()),
    },
];

fn parse_switch(text: &str) -> Option<bool> {
    ["0", "1"].contains(&text).then_some(text == "1")
}

fn show_folder(folder: Option<&Path>) -> String {
    folder.map_or("none".into(), |folder| folder.display().to_string())
}

impl Setting {
    /// The setting with this variable, which must exist.
    pub fn named(variable: &str) -> &'static Self {
        SETTINGS.iter().find(|setting| setting.variable == variable).expect("a setting's name")
    }

    /// Records a value, or refuses it with the values allowed.
    pub fn choose(&self, choices: &mut Choices, text: &str) -> Result<()> {
        (self.apply)(choices, text.trim())
            .ok_or_else(|| refuse_setting(self.variable, self.flag, text, self.values))
    }
}

/// The settings in effect.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "`SETTINGS` describes them")]
pub struct Settings {
    pub ranks: usize,
    pub offload: Offload,
    pub offload_cores: CoprocessorCores,
    pub cores_per_rank: Option<usize>,
    pub pins: bool,
    pub ring_bytes: Option<usize>,
    pub overflow_bytes: usize,
    pub transport: Transport,
    /// How ranks that share no memory reach each other: by TCP or by libfabric.
    pub network: Transport,
    pub tcp_backend: TcpBackend,
    pub interface: Interface,
    pub link_timeout: Duration,
    pub connections: Option<usize>,
    pub direct: bool,
    pub policy: Policy,
    pub profile: Option<PathBuf>,
    pub timings: Option<PathBuf>,
    pub max_message_bytes: usize,
}

impl Settings {
    /// Takes each value from `stated`, where the last counts; else from the environment; else its default.
    pub fn resolve(stated: &[(&Setting, String)]) -> Result<Self> {
        let mut choices = Choices::default();
        for setting in &SETTINGS {
            let given = stated.iter().rfind(|(which, _)| which.variable == setting.variable);
            let inherited = || std::env::var_os(setting.variable).filter(|value| !value.is_empty());
            if let Some(text) = given.map(|(_, text)| text.into()).or_else(inherited) {
                setting.choose(&mut choices, &text.to_string_lossy())?;
            }
        }
        let (ranks, memory) = (choices.ranks.unwrap_or(DEFAULT_RANKS), host_memory_bytes() as usize);

        Ok(Self {
            ranks,
            offload: choices.offload.unwrap_or_default(),
            offload_cores: choices.offload_cores.unwrap_or_default(),
            cores_per_rank: choices.cores_per_rank,
            pins: choices.pins.unwrap_or(true),
            ring_bytes: choices.ring_bytes,
            overflow_bytes: choices.overflow_bytes.unwrap_or((memory / 2 / ranks.clamp(2, 16)) >> 20 << 20),
            transport: choices.transport.unwrap_or_default(),
            network: choices
                .transport
                .filter(|one| one.is_network())
                .or(choices.network)
                .unwrap_or(Transport::Tcp),
            tcp_backend: choices.tcp_backend.unwrap_or_default(),
            interface: choices.interface.unwrap_or_default(),
            link_timeout: Duration::from_secs(choices.link_seconds.unwrap_or(DEFAULT_LINK_SECONDS)),
            connections: choices.connections,
            direct: choices.direct.unwrap_or(true),
            policy: Policy {
                shared_memory: choices.rules != Some(Rules::Mpich),
                forced: choices.forced.unwrap_or_default(),
            },
            profile: choices.profile,
            timings: choices.timings,
            max_message_bytes: (memory / 2) >> 20 << 20,
        })
    }
}
