use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn take<M: Memory>(reader: &mut Reader<M>) -> Option<(u64, Vec<u8>)> {
    let record = reader.peek().map(|header| {
        let mut payload = Vec::new();
        let count = reader.consume(header, |bytes| {
            payload = bytes.to_vec();
            false
        });
        assert_eq!(count, 1);
        (tag_of(header), payload)
    });
    reader.return_credit();
    record
}

fn put<M: Memory>(writer: &Writer<M>, tag: u64, payload: &[u8]) -> bool {
    let len = payload.len();
    let push = || writer.push(header(tag, len), len, |to| to.copy_from_slice(payload));
    push() || (writer.make_room(len) && push())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn records_come_out_as_they_went_in_while_counters_wrap(
        laps_left in 0u64..4,
        script in prop::collection::vec(prop::option::weighted(0.6, 0..=max_payload(256)), 0..600),
    ) {
        let mut words = vec![0u64; 256 / WORD];
        let start = 0u64.wrapping_sub(laps_left * 256);
        let credit = AtomicU64::new(start);
        // SAFETY: both are zeroed or fresh, outlive the two ends, and serve no others.
        let memory = unsafe { Mapped::new(NonNull::from(&mut words[..]).cast(), 256, &credit) };
        let (writer, mut reader) = (Writer::new(memory, start), Reader::new(memory, start));
        let mut expected = VecDeque::new();
        for (tag, action) in (1..).zip(script) {
            match action {
                Some(len) => {
                    // Each word of it looks like a header.
                    let payload = vec![tag as u8 | 1; len];
                    if expected.is_empty() {
                        prop_assert_eq!(take(&mut reader), None);
                    }
                    if put(&writer, tag, &payload) {
                        expected.push_back((tag, payload));
                    } else {
                        prop_assert!(!expected.is_empty(), "an empty ring refused {} bytes", len);
                    }
                }
                None => prop_assert_eq!(take(&mut reader), expected.pop_front()),
            }
        }
        prop_assert_eq!(std::iter::from_fn(|| take(&mut reader)).collect::<VecDeque<_>>(), expected);
        prop_assert_eq!(reader.position(), writer.position());
    }
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64 as LoomWord;

use crate::bell::{Bell, Sleeper};
use crate::model::{self, ModelFutex};

impl Word for LoomWord {
    fn load(&self, order: std::sync::atomic::Ordering) -> u64 {
        LoomWord::load(self, order)
    }
    fn store(&self, value: u64, order: std::sync::atomic::Ordering) {
        LoomWord::store(self, value, order);
    }
    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64> {
        let relaxed = std::sync::atomic::Ordering::Relaxed;
        self.compare_exchange(old, new, relaxed, relaxed)
    }
}

/// Plain accesses also touch a cell beside each word, on which loom reports any race.
struct Modelled {
    words: Vec<(LoomWord, UnsafeCell<()>)>,
    credit: LoomWord,
}

// SAFETY: the cells hold nothing.
unsafe impl Sync for Modelled {}

impl Modelled {
    fn span(&self, at: usize, len: usize) -> &[(LoomWord, UnsafeCell<()>)] {
        &self.words[at / WORD..(at + len) / WORD]
    }
}

impl Memory for Arc<Modelled> {
    type Word = LoomWord;
    fn capacity(&self) -> usize {
        self.words.len() * WORD
    }
    fn credit(&self) -> &LoomWord {
        &self.credit
    }
    unsafe fn word(&self, at: usize) -> &LoomWord {
        &self.words[at / WORD].0
    }
    unsafe fn write(&self, at: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut values = vec![0u64; len / WORD];
        fill(bytemuck::cast_slice_mut(&mut values));
        for ((word, cell), value) in self.span(at, len).iter().zip(values) {
            cell.with_mut(|_| word.store(value, Relaxed));
        }
    }
    unsafe fn read<R>(&self, at: usize, len: usize, visit: impl FnOnce(&[u8]) -> R) -> R {
        let values: Vec<u64> =
            self.span(at, len).iter().map(|(w, cell)| cell.with(|_| w.load(Relaxed))).collect();
        visit(bytemuck::cast_slice(&values))
    }
    unsafe fn clear(&self, at: usize, len: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.write(at, len, |_| ()) }
    }
}

#[test]
fn under_loom_a_second_lap_races_with_nothing_and_shows_no_old_payload() {
    // On the second lap, headers fall where the first lap had payload.
    const LENS: [usize; 6] = [8, 8, 8, 0, 8, 8];
    model::check(3, || {
        let (writer, mut reader) = modelled_ring();
        let sender = loom::thread::spawn(move || {
            for (tag, len) in (1..).zip(LENS) {
                while !put(&writer, tag, &vec![tag as u8; len]) {
                    loom::thread::yield_now();
                }
            }
        });
        for (tag, len) in (1..).zip(LENS) {
            let record = loop {
                match take(&mut reader) {
                    Some(record) => break record,
                    None => loom::thread::yield_now(),
                }
            };
            assert_eq!(record, (tag, vec![tag as u8; len]));
        }
        sender.join().unwrap();
        assert_eq!(take(&mut reader), None);
    });
}

fn modelled_ring() -> (Writer<Arc<Modelled>>, Reader<Arc<Modelled>>) {
    let words = (0..8).map(|_| (LoomWord::new(0), UnsafeCell::new(()))).collect();
    let memory = Arc::new(Modelled { words, credit: LoomWord::new(0) });
    (Writer::new(memory.clone(), 0), Reader::new(memory, 0))
}

#[test]
fn under_loom_a_writer_that_sleeps_for_lack_of_room_is_woken() {
    // The ring holds three of them.
    const RECORDS: u64 = 5;
    model::check(2, || {
        let (writer, mut reader) = modelled_ring();
        let shared = Arc::new((RoomRequest::<ModelFutex>::default(), Bell::<ModelFutex>::default()));
        let theirs = shared.clone();
        let sender = loom::thread::spawn(move || {
            let (request, bell) = &*theirs;
            let has_room = || request.find(|| writer.make_room(8).then_some(())).is_some();
            for tag in 1..=RECORDS {
                while !has_room() {
                    let key = bell.prepare(Sleeper::Program, false);
                    if !has_room() {
                        bell.sleep(key, None);
                    }
                }
                assert!(writer.push(header(tag, 8), 8, |_| ()));
            }
        });
        for tag in 1..=RECORDS {
            loop {
                let found = reader.peek().map(|header| (tag_of(header), reader.consume(header, |_| false)));
                if reader.return_credit() && shared.0.take() {
                    shared.1.wake(Sleeper::Program, |_| ());
                }
                match found {
                    Some(found) => break assert_eq!(found, (tag, 1)),
                    None => loom::thread::yield_now(),
                }
            }
        }
        sender.join().unwrap();
    });
}

#[test]
fn under_loom_two_writers_of_a_shared_ring_lose_nothing_and_keep_their_order() {
    // The ring holds three of them, so the last wraps and needs credit.
    model::check(2, || {
        let words = (0..8).map(|_| (LoomWord::new(0), UnsafeCell::new(()))).collect();
        let (memory, tail) =
            (Arc::new(Modelled { words, credit: LoomWord::new(0) }), Arc::new(LoomWord::new(0)));
        // Nobody waits, because loom cannot bound two threads that spin. A writer returns what it has had no room for.
        let write = |tags: Vec<u64>| {
            let (memory, tail) = (memory.clone(), tail.clone());
            let push =
                move |&tag: &u64| shared::push(&memory, &*tail, header(tag, 8), |to| to.fill(tag as u8));
            move || Vec::from_iter(tags.into_iter().skip_while(|tag| push(tag).is_some()))
        };
        write(vec![1])();
        let (mut reader, mut tags) = (Reader::new(memory.clone(), 0), Vec::new());
        assert_eq!(take(&mut reader), Some((1, vec![1; 8])));
        let mut drain = || {
            while let Some((tag, bytes)) = take(&mut reader) {
                assert_eq!(bytes, [tag as u8; 8]);
                tags.push(tag);
            }
        };
        let writers = [vec![2, 3], vec![4]].map(|tags| loom::thread::spawn(write(tags)));
        drain();
        let left = writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect();
        drain();
        assert_eq!(write(left)(), []);
        drain();
        assert!([[2, 3, 4], [2, 4, 3], [4, 2, 3]].iter().any(|order| tags == order), "{tags:?}");
    });
}
