//! How rank 0 reads the stall words of all ranks. It asks the leader of each other island, which answers at its next
//! beat. It asks again only when all have answered, so a leader that computes is asked once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use amlink_nic::JOB_CHANNELS;
use amlink_nic::net::Urgency;
use serde::{Deserialize, Serialize};

use super::deadlock::BEAT;
use crate::job::context::Member;

/// Keeps the answer for 1,024 ranks within one letter.
const NOTE_CHARS: usize = 200;

/// The first byte of a letter. Smaller ones name the channel of a meeting.
#[derive(Clone, Copy)]
pub enum Subject {
    Question = JOB_CHANNELS as isize,
    Answer,
    /// What a rank that disagrees with rank 0 came to a meeting for.
    Dissent,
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
pub struct Inquiry {
    asked: Option<Instant>,
    unanswered: usize,
    reports: Vec<Report>,
}

fn of_island(member: &Member) -> Vec<Report> {
    let report = |&rank: &usize| {
        let [word, balance] = member.fabric.stall(rank).each_ref().map(|word| word.load(SeqCst));
        let note = member.spans_nodes().then(|| member.fabric.note(rank).read()).unwrap_or_default();
        Report {
            rank,
            word,
            balance,
            note: note.char_indices().take_while(|c| c.0 < NOTE_CHARS).map(|c| c.1).collect(),
        }
    };
    member.fabric.island().members().iter().map(report).collect()
}

impl Inquiry {
    /// For a rank that has just made a beat. Rank 0 gets every rank's report, in order, whenever they are complete.
    pub fn advance(&mut self, member: &Member) -> Option<Vec<Report>> {
        let Some(network) = member.node_network() else {
            return (member.rank == 0).then(|| of_island(member));
        };
        let collect = |subject: Subject| network.collect(&|_, letter| letter[0] == subject as u8);
        if collect(Subject::Question).is_some() {
            let answer = postcard::to_extend(&of_island(member), vec![Subject::Answer as u8]);
            network.post(0, Urgency::BestEffort, &answer.expect("plain data can be encoded"));
        }
        if member.rank != 0 {
            return None;
        }
        if self.unanswered == 0 && self.asked.is_none_or(|asked| asked.elapsed() >= BEAT / 2) {
            let others = &member.fabric.island().leaders()[1..];
            others
                .iter()
                .for_each(|&leader| network.post(leader, Urgency::BestEffort, &[Subject::Question as u8]));
            *self =
                Self { asked: Some(Instant::now()), unanswered: others.len(), reports: of_island(member) };
        }
        while let Some((_, answer)) = collect(Subject::Answer) {
            self.reports.extend(postcard::from_bytes::<Vec<Report>>(&answer[1..]).unwrap_or_default());
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        self.reports.sort_by_key(|report| report.rank);
        (self.reports.len() == member.ranks).then(|| std::mem::take(&mut self.reports))
    }
}
