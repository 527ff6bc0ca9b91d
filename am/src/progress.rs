//! Moving records: out through the lanes, in through the step, and waiting for either.

pub mod assembly;
pub mod counts;
pub mod demand;
pub mod engine;
pub mod fate;
pub mod hub;
pub mod inquiry;
pub mod lane;
pub mod member;
pub mod outbox;
pub mod record;
pub mod replies;
pub mod stall;
pub mod transfer;
pub mod wait;
