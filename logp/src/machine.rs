//! The model's parameters, their closed forms, and the file that holds them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Offload, Result, Transport, Versioned};

const FORMAT: u32 = 2;
/// Longer data goes in pieces, whose copies overlap.
const PIECE_BYTES: f64 = 16384.0;

/// The amounts of data in use at which G is measured, each as its logarithm.
const SIZES: [f64; 4] = [11.0, 15.0, 22.0, 25.0];

fn one() -> f64 {
    1.0
}

macro_rules! parameters {
    ($($(#[$attribute:meta])* $name:ident = $default:literal,)*) => {
        /// What things cost, in one mode on one transport.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Parameters {
            $($(#[$attribute])* pub $name: f64,)*
        }

        /// Nothing costs anything, and G does not depend on the size.
        impl Default for Parameters {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Parameters {
            /// The fields' names.
            #[doc(hidden)]
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Their values.
            #[doc(hidden)]
            pub fn values(&self) -> Vec<f64> {
                vec![$(self.$name),*]
            }

            /// The field with this name.
            #[doc(hidden)]
            pub fn named(&mut self, name: &str) -> Option<&mut f64> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}
parameters! {
    /// o: the sender's time for a message.
    send = 0.0,
    /// c: the time for a message of whoever runs handlers. It is also the gap between messages.
    occupancy = 0.0,
    /// L: a short message's time on its way.
    latency = 0.0,
    /// h: what the mode adds to that by passing between threads.
    handover = 0.0,
    /// G: each end's time for a byte, while 4 MiB of data are in use.
    byte_gap = 0.0,
    /// B: what each of the first 16,384 bytes adds to the latency, before the two ends overlap.
    byte_latency = 0.0,
    /// W: the time to wake a co-processor beside a rank that computes.
    wake = 0.0,
    /// K: the time to start a collective.
    call = 0.0,
    /// γ: the time to combine a byte.
    combine = 0.0,
    /// X: the time to pass a core from one rank to another.
    switch = 0.0,
    /// What G is multiplied by for up to 2 KiB, which go through a ring.
    #[serde(default = "one")]
    factor_2k = 1.0,
    /// The same for 32 KiB, which go through a pool and stay in the caches.
    #[serde(default = "one")]
    factor_32k = 1.0,
    /// The same for 32 MiB.
    #[serde(default = "one")]
    factor_32m = 1.0,
    /// I: what a wake-up of its co-processor takes from a rank that computes on the same core.
    #[serde(default)]
    interrupt = 0.0,
    /// R: the time for a round of collective flags between two ranks.
    #[serde(default)]
    round = 0.0,
    /// S: the time to write a byte into a collective's staging buffer, or to read or combine one there.
    #[serde(default)]
    stage = 0.0,
    /// F: what each pass over a staging buffer takes before its first byte.
    #[serde(default)]
    stage_start = 0.0,
}

impl Parameters {
    /// G(k): each end's time for a byte, while `in_use` bytes of data are. Between the sizes that were measured it is
    /// interpolated on a logarithmic scale.
    #[doc(hidden)]
    pub fn byte_cost(&self, in_use: f64) -> f64 {
        if in_use <= SIZES[0].exp2() {
            return self.byte_gap * self.factor_2k;
        }
        let (size, factors) =
            (in_use.log2().min(SIZES[3]), [self.factor_2k, self.factor_32k, 1.0, self.factor_32m]);
        let above = SIZES.partition_point(|&known| known < size).max(1);
        let share = (size - SIZES[above - 1]) / (SIZES[above] - SIZES[above - 1]);
        self.byte_gap * (factors[above - 1] + share * (factors[above] - factors[above - 1]))
    }

    /// Each end's time to copy a message.
    pub(crate) fn copy(&self, bytes: f64) -> f64 {
        bytes * self.byte_cost(bytes)
    }

    /// Gives R and S the values of a machine whose collectives go by messages, as those of format 1 did.
    #[doc(hidden)]
    pub fn imply_flags(&mut self) {
        (self.round, self.stage) = (self.one_way(0), self.byte_gap);
    }

    pub(crate) fn flight(&self, bytes: f64) -> f64 {
        self.latency + self.handover + bytes.min(PIECE_BYTES) * self.byte_latency
    }

    /// One message to a rank that waits: o + L + h + min(k, 16384) B + c + k G(k).
    pub fn one_way(&self, bytes: usize) -> f64 {
        self.send + self.flight(bytes as f64) + self.occupancy + self.copy(bytes as f64)
    }

    /// The time for each message when `senders` flood one rank, whose handler takes `handler_ns`, on so many `cores`.
    pub fn many_to_one(&self, senders: usize, bytes: usize, handler_ns: f64, cores: usize) -> f64 {
        let copy = self.copy(bytes as f64);
        // In a flood, a send takes no longer than the gap between messages.
        let (send, receive) = (self.send.min(self.occupancy) + copy, self.occupancy + copy + handler_ns);
        // Ranks are dealt to cores in turn, so these senders are on the receiver's.
        let beside = (senders / cores.max(1)) as f64;
        (receive + send * beside / senders as f64).max(send / senders.min(cores).max(1) as f64)
    }

    /// How long a message lies at a rank that computes, and next polls in `until_poll_ns`.
    pub fn delay_at_busy(&self, offload: Offload, until_poll_ns: f64) -> f64 {
        match offload {
            Offload::Off => until_poll_ns,
            Offload::On => self.wake,
            _ => self.wake.min(until_poll_ns),
        }
    }

    /// A collective whose cost is `messages` α + `sent` β + `combined` γ.
    pub fn collective(&self, messages: f64, sent: f64, combined: f64) -> f64 {
        let each = sent / messages.max(1.0);
        self.call
            + messages * (self.send + self.flight(each) + self.occupancy)
            + sent * self.byte_cost(each)
            + combined * self.combine
    }
}

/// By transport, and then by mode.
type Tables<T> = BTreeMap<String, BTreeMap<String, T>>;

/// A machine's parameters, as `amlink calibrate` measures them.
///
/// ```
/// use amlink_logp::{Machine, Offload, Parameters, Transport};
///
/// let (mut machine, mut parameters) = (Machine::default(), Parameters::default());
/// (parameters.send, parameters.latency) = (500.0, 8000.0);
/// machine.set(Transport::Tcp, Offload::Off, &[parameters]);
/// let copy = Machine::from_toml(&machine.to_toml())?;
/// assert_eq!(copy.parameters(Transport::Tcp, Offload::Off)?.one_way(8), 8500.0);
/// # Ok::<(), amlink_logp::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    format: u32,
    parameters: Tables<Parameters>,
    /// The least and the most that was measured of each. Nothing is computed from it.
    #[serde(default)]
    spread: Tables<BTreeMap<String, [f64; 2]>>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { format: FORMAT, parameters: Tables::new(), spread: Tables::new() }
    }
}

impl Machine {
    /// Reads a machine file's text.
    ///
    /// # Errors
    /// If it is not TOML, lacks a parameter, has an unknown or negative one, or is of a later format.
    pub fn from_toml(text: &str) -> Result<Self> {
        let bad = |error: toml::de::Error| Error(error.to_string().trim_end().into());
        let format = toml::from_str::<Versioned>(text).map_err(bad)?.up_to(FORMAT)?;
        let mut machine = Self { format: FORMAT, ..toml::from_str(text).map_err(bad)? };
        for (transport, modes) in &mut machine.parameters {
            for (mode, parameters) in modes {
                let table = format!("[parameters.{transport}.{mode}]");
                if !["shm", "tcp", "ofi"].contains(&&**transport) || !["off", "auto", "on"].contains(&&**mode)
                {
                    return Err(Error(format!(
                        "{table} must name shm, tcp or ofi, and then off, auto or on"
                    )));
                }
                (format == 1).then(|| parameters.imply_flags());
                let mut values = Parameters::NAMES.iter().zip(parameters.values());
                if let Some((name, value)) = values.find(|(_, value)| !(0.0..=1e15).contains(value)) {
                    return Err(Error(format!("in {table}, {name} must be from 0 to 1e15, not {value}")));
                }
            }
        }
        Ok(machine)
    }

    /// Reads a machine file.
    ///
    /// # Errors
    /// As [`Machine::from_toml`], or if it cannot be read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        crate::read(path.as_ref(), Self::from_toml)
    }

    /// The text of its file.
    pub fn to_toml(&self) -> String {
        let text = toml::to_string(self).expect("it is tables of numbers");
        format!("# amlink's model of a machine, in nanoseconds. The parameters may be edited.\n{text}")
    }

    /// The parameters for a mode. [`Transport::Auto`] counts as shared memory.
    ///
    /// # Errors
    /// If it has none for them.
    pub fn parameters(&self, transport: Transport, offload: Offload) -> Result<Parameters> {
        let found = self.parameters.get(name(transport)).and_then(|modes| modes.get(&offload.to_string()));
        found.copied().ok_or_else(|| {
            Error(format!("the machine file has no [parameters.{}.{offload}]", name(transport)))
        })
    }

    /// The least and the most that calibration measured of a parameter, if the file says.
    #[doc(hidden)]
    pub fn spread(&self, transport: Transport, offload: Offload, parameter: &str) -> Option<[f64; 2]> {
        self.spread.get(name(transport))?.get(&offload.to_string())?.get(parameter).copied()
    }

    /// Sets the parameters for a mode to the medians of some `samples`, to four digits, and notes their spread.
    pub fn set(&mut self, transport: Transport, offload: Offload, samples: &[Parameters]) {
        let (mut medians, mut spread) = (Parameters::default(), BTreeMap::new());
        for (index, &field) in Parameters::NAMES.iter().enumerate().filter(|_| !samples.is_empty()) {
            let rounded = |sample: &Parameters| {
                format!("{:.3e}", sample.values()[index]).parse().expect("it is a number")
            };
            let mut values: Vec<f64> = samples.iter().map(rounded).collect();
            values.sort_by(f64::total_cmp);
            *medians.named(field).expect("it is a name") = values[values.len() / 2];
            spread.insert(field.into(), [values[0], values[values.len() - 1]]);
        }
        self.parameters.entry(name(transport).into()).or_default().insert(offload.to_string(), medians);
        self.spread.entry(name(transport).into()).or_default().insert(offload.to_string(), spread);
    }
}

fn name(transport: Transport) -> &'static str {
    match transport {
        Transport::Tcp => "tcp",
        Transport::Ofi => "ofi",
        _ => "shm",
    }
}
