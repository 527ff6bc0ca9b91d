//! What splitc-rt promises, checked in every offload mode, directly and through handlers.

mod access;
mod arrays;
mod atomics;
mod halos;
mod ranges;
#[path = "../../../am/tests/suite/mod.rs"]
mod suite;
mod synchronisation;

use splitc_rt::{Result, SplitC};

fn on(ranks: usize, body: impl Fn(&SplitC) -> Result<()> + Sync) {
    suite::suite(ranks).both_routes().passes(|rank| body(&SplitC::attach(rank)?));
}
