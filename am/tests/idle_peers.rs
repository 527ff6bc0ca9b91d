//! What a peer costs while nothing is sent to it. It has a process to itself, because it reads the process's size.

mod suite;

use amlink_am::{Job, Result, Transport};

fn bytes_a_rank(ranks: usize) -> usize {
    let before = suite::memory("VmRSS");
    let sizes = Job::threads(ranks).transport(Transport::Tcp).timeout(suite::WATCHDOG).run(|rank| {
        rank.barrier()?;
        Result::<_>::Ok(suite::memory("VmRSS"))
    });
    sizes.unwrap().into_iter().max().unwrap().saturating_sub(before) / ranks
}

#[test]
fn an_idle_peer_costs_under_4_kibibytes() {
    bytes_a_rank(2);
    let [few, many] = [8, 64].map(bytes_a_rank);
    let each = many.saturating_sub(few) / (64 - 8);
    println!("{few} bytes a rank among 8, and {many} among 64: {each} for each further peer");
    assert!(each < 4096);
}
