//! What amlink promises, checked in every offload mode, as threads and as processes.

mod calls;
mod collectives;
mod failures;
mod flow;
mod futures;
mod jobs;
mod long_accesses;
mod memory;
mod messages;
mod offload;
mod quiescence;
mod regions;
mod resources;
mod state;
#[path = "../suite/mod.rs"]
mod suite;
mod teams;
mod threads;
