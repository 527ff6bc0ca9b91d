//! A model with its parameters, which flags and sweeps set by name.

use amlink_logp::{LogGops, Scenario};

use crate::failure::{Failure, Result};

pub const LETTERS: [&str; 6] = ["L", "o", "g", "G", "O", "S"];

/// One model with its parameters.
#[derive(Clone, Copy)]
pub enum Setup {
    LogGops(LogGops),
    Offload(Scenario),
}

impl Setup {
    pub fn set(&mut self, name: &str, value: f64) -> Result {
        let letter = LETTERS.iter().position(|&letter| letter == name);
        let field = match self {
            Self::LogGops(LogGops { latency, overhead, gap, byte_gap, byte_overhead, eager_bytes }) => letter
                .and_then(|at| {
                    [latency, overhead, gap, byte_gap, byte_overhead, eager_bytes].into_iter().nth(at)
                }),
            Self::Offload(scenario) if name == "poll" => Some(&mut scenario.poll_ns),
            Self::Offload(scenario) if name == "cores" && value >= 1.0 && value.fract() == 0.0 => {
                scenario.cores = value as usize;
                return Ok(());
            }
            Self::Offload(_) if name == "cores" => {
                return Err(Failure::usage(format!("there cannot be {value} cores")));
            }
            Self::Offload(scenario) => {
                let field =
                    letter.and_then(|at| ["latency", "send", "occupancy", "byte_gap"].get(at).copied());
                scenario.parameters.named(field.unwrap_or(name))
            }
        };
        *field
            .ok_or_else(|| Failure::usage(format!("this model has no parameter `{name}`: see --model")))? =
            value;
        Ok(())
    }

    pub fn scenario(&self) -> Option<Scenario> {
        if let Self::Offload(scenario) = *self { Some(scenario) } else { None }
    }

    pub fn name(&self) -> String {
        match self {
            Self::LogGops(_) => "finish".into(),
            Self::Offload(scenario) => scenario.offload.to_string(),
        }
    }
}
