//! The settings whose values have names, and how people spell them.

use crate::{Error, ErrorKind, Result};
use std::fmt;

/// Who runs a rank's handlers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Offload {
    /// The rank's thread while it is in the library, and the co-processor while it computes. A co-processor that has no core
    /// of its own works only when another rank is blocked on this one, or when its rank has made no call for a few
    /// milliseconds.
    #[default]
    Auto,
    /// The co-processor alone.
    On,
    /// The rank's own thread, inside library calls. There is no co-processor.
    Off,
}

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory within a host, and between hosts TCP, or libfabric if `AMLINK_NETWORK` is `ofi`.
    #[default]
    Auto,
    /// Shared memory. A job that spans hosts is refused.
    Shm,
    /// TCP, even within a host.
    Tcp,
    /// libfabric, even within a host. `FI_PROVIDER` can pick its provider.
    #[doc(alias = "libfabric")]
    Ofi,
}

impl Transport {
    /// Whether no two ranks share memory on it.
    #[doc(hidden)]
    pub fn is_network(self) -> bool {
        matches!(self, Self::Tcp | Self::Ofi)
    }
}

/// How TCP's sends and receives reach the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TcpBackend {
    /// io_uring where the kernel allows it, and otherwise plain sockets.
    #[default]
    Auto,
    /// io_uring. Where it is denied, the job is refused.
    IoUring,
    /// A plain system call for each.
    Sockets,
}

/// How the algorithm for a collective is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rules {
    /// Through shared memory where that is faster, and otherwise as `Mpich`.
    #[default]
    Default,
    /// By MPICH's generic table, and always by messages.
    Mpich,
}

/// The error for a setting whose value is `text`, which is not among `values`.
pub fn refuse_setting(variable: &str, flag: &str, text: &str, values: &str) -> Error {
    Error::new(ErrorKind::Setting, format!("{variable} (--{flag}) cannot be {text:?}: it takes {values}"))
}

macro_rules! spelled {
    ($type:ident, $variable:literal, $flag:literal, $values:literal, $($variant:ident $name:literal),*) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name),* })
            }
        }

        impl std::str::FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match &*text.trim().to_ascii_lowercase() {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(refuse_setting($variable, $flag, text, $values)),
                }
            }
        }
    };
}

spelled!(Offload, "AMLINK_OFFLOAD", "offload", "auto, on or off", Auto "auto", On "on", Off "off");
spelled!(Rules, "AMLINK_RULES", "rules", "default or mpich", Default "default", Mpich "mpich");
spelled!(Transport, "AMLINK_TRANSPORT", "transport", "auto, shm, tcp or ofi", Auto "auto", Shm "shm", Tcp "tcp", Ofi "ofi");
spelled!(TcpBackend, "AMLINK_TCP_BACKEND", "tcp-backend", "auto, io-uring or sockets", Auto "auto", IoUring "io-uring", Sockets "sockets");
