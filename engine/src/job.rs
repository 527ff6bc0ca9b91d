//! A job's settings, its start-up, its CPU binding and its failure state.

pub mod address;
pub mod binding;
pub mod bootstrap;
pub mod context;
pub mod failure;
pub mod notation;
pub mod settings;
pub mod variables;
