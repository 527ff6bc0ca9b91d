//! The first release's types that `amlink-am` now takes from the crates below it. cargo-semver-checks does not follow a
//! re-export from another crate, so this uses everything that they offered.

use amlink_am::{Counts, Error, ErrorKind, Offload, Placement, Rules, TcpBackend, Transport};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

trait Plain: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Plain for T {}

/// The first value is the default.
fn spelled<T: Plain + Copy + Default + Eq + Hash + Display + FromStr<Err = Error>>(values: &[(T, &str)]) {
    assert_eq!(values[0].0, T::default());
    for &(value, text) in values {
        assert_eq!((value.to_string().as_str(), text.parse::<T>().unwrap()), (text, value));
    }
    assert_eq!("nonsense".parse::<T>().unwrap_err().kind(), ErrorKind::Setting);
}

#[test]
fn the_modes_keep_their_variants_and_spellings() {
    spelled(&[(Offload::Auto, "auto"), (Offload::On, "on"), (Offload::Off, "off")]);
    spelled(&[(Transport::Auto, "auto"), (Transport::Shm, "shm"), (Transport::Tcp, "tcp")]);
    spelled(&[
        (TcpBackend::Auto, "auto"),
        (TcpBackend::IoUring, "io-uring"),
        (TcpBackend::Sockets, "sockets"),
    ]);
    spelled(&[(Rules::Default, "default"), (Rules::Mpich, "mpich")]);
}

#[test]
fn errors_keep_their_kinds_and_methods() {
    use ErrorKind::*;
    fn traits(error: impl Plain + std::error::Error, _: impl Plain + Copy + Eq + Hash) -> String {
        error.to_string()
    }
    let kinds = [
        Failed,
        TimedOut,
        Mismatch,
        Deadlock,
        OutOfRange,
        Stale,
        WouldWait,
        Limit,
        NoReply,
        Encoding,
        Setting,
        System,
        Unreachable,
        Other,
    ];
    assert!(kinds.iter().map(|&kind| kind as usize).eq(0..kinds.len()));
    let error = Error::other("why");
    assert_eq!((error.kind(), error.failed_rank()), (Other, None));
    assert_eq!(traits(error, Other), "why");
}

#[test]
fn counts_and_placements_keep_their_fields() {
    fn default<T: Plain + Default + Eq>() -> T {
        T::default()
    }
    let counts @ Counts { messages, bytes, stalls, .. } = default();
    assert_eq!(([messages, bytes, stalls], counts), ([0u64; 3], counts));
    let Placement {
        cores,
        pinned,
        shares_cores,
        coprocessor_core,
        coprocessor_shares_core,
        host_rank,
        host_ranks,
        ..
    } = default();
    assert_eq!(
        (cores, coprocessor_core, [host_rank, host_ranks]),
        (vec![0usize; 0], None::<usize>, [0usize; 2])
    );
    assert_eq!([pinned, shares_cores, coprocessor_shares_core], [false; 3]);
}
