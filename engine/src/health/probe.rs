//! How rank 0 learns of all ranks' stalls.
//!
//! The nodes' leaders form a tree. A question goes down it, and each leader answers for its whole subtree once its children have
//! answered. A leader takes part only at its own heartbeats, and is asked again only when it has answered, so one that computes is
//! asked once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use amlink_nic::JOB_CHANNELS;
use amlink_nic::net::Urgency;
use serde::{Deserialize, Serialize};

use super::deadlock::{HEARTBEAT, HEARTBEATS};
use super::notes::Notes;
use crate::job::context::JobContext;

/// The most children that a leader has.
const RADIX: usize = 8;

/// The first byte of a control message. Smaller ones name the channel of a barrier.
#[derive(Clone, Copy)]
pub enum Subject {
    /// Its second byte is 1 if the probe is to confirm the one before.
    Question = JOB_CHANNELS as isize,
    Answer,
    /// What a rank that disagrees with rank 0 entered a barrier for.
    Mismatch,
}

/// What some ranks show.
#[derive(Default, Serialize, Deserialize)]
struct Report {
    is_any_active: bool,
    /// The sum of the numbers of their stalls. Each only grows, so an equal sum shows the same stalls.
    stalls: u64,
    balance: u64,
    notes: Notes,
}

impl Report {
    fn add(&mut self, other: Self) {
        self.is_any_active |= other.is_any_active;
        (self.stalls, self.balance) =
            (self.stalls.wrapping_add(other.stalls), self.balance.wrapping_add(other.balance));
        self.notes = std::mem::take(&mut self.notes).merge(other.notes);
    }
}

/// A question that this leader has yet to answer.
struct Question {
    confirms: bool,
    /// Its members' words when the question came.
    words: Vec<u64>,
    unanswered: usize,
    report: Report,
}

#[derive(Default)]
pub struct DeadlockProbe {
    question: Option<Question>,
    /// At rank 0: when it last asked, and the stalls that the last probe found, if all ranks were stalled.
    asked: Option<Instant>,
    stalls: Option<u64>,
}

fn words(job: &JobContext) -> impl Iterator<Item = [u64; 2]> {
    job.shm.node().members().iter().map(|&rank| job.shm.stall(rank).each_ref().map(|word| word.load(SeqCst)))
}

impl Question {
    /// Passes the question on.
    fn new(job: &JobContext, node: usize, confirms: bool) -> Self {
        let children = job.nodes.firsts().iter().skip(RADIX * node + 1).take(RADIX);
        let ask = |child| {
            job.node_network().map(|network| {
                network.post(child, Urgency::BestEffort, &[Subject::Question as u8, confirms.into()])
            })
        };
        Self {
            confirms,
            words: words(job).map(|[word, _]| word).collect(),
            unanswered: children.filter_map(ask).count(),
            report: Report::default(),
        }
    }

    /// The report of this node alone, unless its members have yet to make their heartbeats.
    fn of_node(&self, job: &JobContext) -> Option<Report> {
        let (mut report, mut is_late) = (Report::default(), false);
        for (&then, [now, balance]) in self.words.iter().zip(words(job)) {
            let is_any_active = then & HEARTBEATS == 0 || (then ^ now) & !HEARTBEATS != 0;
            report.add(Report {
                is_any_active,
                stalls: now >> HEARTBEATS.count_ones(),
                balance,
                notes: Notes::default(),
            });
            is_late |= now.wrapping_sub(then) < 2;
        }
        let confirms = self.confirms && !report.is_any_active;
        let notes = || if confirms { Notes::of_node(&job.shm) } else { Notes::default() };
        (!(confirms && is_late)).then(|| Report { notes: notes(), ..report })
    }
}

impl DeadlockProbe {
    /// For a rank that has just made a heartbeat. If there is a deadlock, rank 0 in the end gets what each rank waits for.
    pub fn advance(&mut self, job: &JobContext) -> Option<Notes> {
        let (node, 0) = job.nodes.place(job.rank) else { return None };
        let collect = |subject: Subject| {
            Some(job.node_network()?.collect(&|_, message| message[0] == subject as u8)?.1)
        };
        if let Some(question) = collect(Subject::Question) {
            self.question = Some(Question::new(job, node, question.get(1) == Some(&1)));
        } else if node == 0
            && self.question.is_none()
            && self.asked.is_none_or(|asked| asked.elapsed() >= HEARTBEAT / 2)
        {
            (self.asked, self.question) = (Some(Instant::now()), Some(Question::new(job, node, false)));
        }
        let question = self.question.as_mut()?;
        while let Some(answer) = collect(Subject::Answer) {
            let active = Report { is_any_active: true, ..Report::default() };
            question.report.add(postcard::from_bytes(&answer[1..]).unwrap_or(active));
            question.unanswered = question.unanswered.saturating_sub(1);
        }
        let own = (question.unanswered == 0).then(|| question.of_node(job))??;
        let Question { confirms, mut report, .. } = self.question.take()?;
        report.add(own);
        if let Some(network) = job.node_network().filter(|_| node > 0) {
            let answer =
                postcard::to_extend(&report, vec![Subject::Answer as u8]).expect("plain data can be encoded");
            network.post(job.nodes.firsts().at((node - 1) / RADIX), Urgency::BestEffort, &answer);
            return None;
        }
        let stalls = (!report.is_any_active && report.balance == 0).then_some(report.stalls);
        if std::mem::replace(&mut self.stalls, stalls) == stalls && stalls.is_some() && confirms {
            return Some(report.notes);
        }
        self.question = stalls.map(|_| Question::new(job, node, true));
        None
    }
}
