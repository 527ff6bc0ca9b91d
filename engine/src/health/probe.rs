//! How rank 0 reads the stall words of all ranks. It asks the leader of each other node, which answers at its next
//! heartbeat. It asks again only when all have answered, so a leader that computes is asked once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use amlink_nic::JOB_CHANNELS;
use amlink_nic::net::Urgency;
use serde::{Deserialize, Serialize};

use super::deadlock::HEARTBEAT;
use crate::job::context::JobContext;

/// Keeps the answer for 1,024 ranks within one control message.
const NOTE_CHARS: usize = 200;

/// The first byte of a control message. Smaller ones name the channel of a barrier.
#[derive(Clone, Copy)]
pub enum Subject {
    Question = JOB_CHANNELS as isize,
    Answer,
    /// What a rank that disagrees with rank 0 entered a barrier for.
    Mismatch,
}

/// What one rank shows.
#[derive(Serialize, Deserialize)]
pub struct Report {
    rank: usize,
    pub word: u64,
    pub balance: u64,
    pub note: String,
}

#[derive(Default)]
pub struct DeadlockProbe {
    asked: Option<Instant>,
    unanswered: usize,
    reports: Vec<Report>,
}

fn of_node(job: &JobContext) -> Vec<Report> {
    let report = |&rank: &usize| {
        let [word, balance] = job.shm.stall(rank).each_ref().map(|word| word.load(SeqCst));
        let note = if job.spans_nodes() { job.shm.note(rank).read() } else { String::new() };
        Report {
            rank,
            word,
            balance,
            note: note.char_indices().take_while(|c| c.0 < NOTE_CHARS).map(|c| c.1).collect(),
        }
    };
    job.shm.node().members().iter().map(report).collect()
}

impl DeadlockProbe {
    /// For a rank that has just made a heartbeat. Rank 0 gets every rank's report, in order, whenever they are complete.
    pub fn advance(&mut self, job: &JobContext) -> Option<Vec<Report>> {
        let Some(network) = job.node_network() else {
            return (job.rank == 0).then(|| of_node(job));
        };
        let collect = |subject: Subject| network.collect(&|_, message| message[0] == subject as u8);
        if collect(Subject::Question).is_some() {
            let answer = postcard::to_extend(&of_node(job), vec![Subject::Answer as u8]);
            network.post(0, Urgency::BestEffort, &answer.expect("plain data can be encoded"));
        }
        if job.rank != 0 {
            return None;
        }
        if self.unanswered == 0 && self.asked.is_none_or(|asked| asked.elapsed() >= HEARTBEAT / 2) {
            let others = &job.shm.node().leaders()[1..];
            others
                .iter()
                .for_each(|&leader| network.post(leader, Urgency::BestEffort, &[Subject::Question as u8]));
            *self = Self { asked: Some(Instant::now()), unanswered: others.len(), reports: of_node(job) };
        }
        while let Some((_, answer)) = collect(Subject::Answer) {
            self.reports.extend(postcard::from_bytes::<Vec<Report>>(&answer[1..]).unwrap_or_default());
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        self.reports.sort_by_key(|report| report.rank);
        (self.reports.len() == job.ranks).then(|| std::mem::take(&mut self.reports))
    }
}
