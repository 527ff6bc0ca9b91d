//! The model's parameters, their closed forms, and the file that holds them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Offload, Result, Transport, Versioned};

const FORMAT: u32 = 1;
/// Longer data goes in pieces, whose copies overlap.
const PIECE_BYTES: f64 = 16384.0;

macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What things cost, in one mode on one transport.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Parameters {
            $($(#[$doc])* pub $name: f64,)*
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
    send,
    /// c: the time for a message of whoever runs handlers. It is also the gap between messages.
    occupancy,
    /// L: a short message's time on its way.
    latency,
    /// h: what the mode adds to that by passing between threads.
    handover,
    /// G: each end's time for a byte.
    byte_gap,
    /// B: what each of the first 16,384 bytes adds to the latency, before the two ends overlap.
    byte_latency,
    /// W: the time to wake a co-processor beside a rank that computes.
    wake,
    /// K: the time to start a collective.
    call,
    /// γ: the time to combine a byte.
    combine,
    /// X: the time to pass a core from one rank to another.
    switch,
}

impl Parameters {
    pub(crate) fn flight(&self, bytes: f64) -> f64 {
        self.latency + self.handover + bytes.min(PIECE_BYTES) * self.byte_latency
    }

    /// One message to a rank that waits: o + L + h + min(k, 16384) B + c + kG.
    pub fn one_way(&self, bytes: usize) -> f64 {
        self.send + self.flight(bytes as f64) + self.occupancy + bytes as f64 * self.byte_gap
    }

    /// The time for each message when `senders` flood one rank, whose handler takes `handler_ns`, on so many `cores`.
    pub fn many_to_one(&self, senders: usize, bytes: usize, handler_ns: f64, cores: usize) -> f64 {
        let copy = bytes as f64 * self.byte_gap;
        let (send, receive) = (self.send + copy, self.occupancy + copy + handler_ns);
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
            + sent * self.byte_gap
            + combined * self.combine
    }
}

/// By transport, and then by mode.
type Tables<T> = BTreeMap<String, BTreeMap<String, T>>;

/// A machine's parameters, as `amlink calibrate` measures them.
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
        toml::from_str::<Versioned>(text).map_err(bad)?.require(FORMAT)?;
        let machine: Self = toml::from_str(text).map_err(bad)?;
        for (transport, modes) in &machine.parameters {
            for (mode, parameters) in modes {
                let table = format!("[parameters.{transport}.{mode}]");
                if !["shm", "tcp"].contains(&&**transport) || !["off", "auto", "on"].contains(&&**mode) {
                    return Err(Error(format!("{table} must name shm or tcp, and then off, auto or on")));
                }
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

    /// The parameters for a mode. Any transport but TCP counts as shared memory.
    ///
    /// # Errors
    /// If it has none for them.
    pub fn parameters(&self, transport: Transport, offload: Offload) -> Result<Parameters> {
        let found = self.parameters.get(name(transport)).and_then(|modes| modes.get(&offload.to_string()));
        found.copied().ok_or_else(|| {
            Error(format!("the machine file has no [parameters.{}.{offload}]", name(transport)))
        })
    }

    /// Sets those to the medians of some `samples`, to four digits, and notes their spread.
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
    if transport == Transport::Tcp { "tcp" } else { "shm" }
}
