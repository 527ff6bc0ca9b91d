//! The fast paths allocate nothing, on any thread. Each job runs as processes, so that nothing else is counted.

mod suite;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Counting;
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn small_sends_slices_calls_and_accesses_allocate_nothing() {
    suite::suite(2).processes().both_routes().passes(|rank| {
        let (to, words) = (suite::next(rank), rank.segment::<u64>(1)?);
        let echo = rank.handler((), |(), x: u64, _| x)?;
        let text = rank.slice_handler((), |(), (), text: &str, _| assert_eq!(text, "borrowed"))?;
        let round = || {
            for i in 0..20_000 {
                rank.send(echo, to, i)?;
                rank.send_slice(text, to, (), "borrowed")?;
                rank.put(words.at(to, 0), i)?;
            }
            rank.call(echo, to, 1)?.wait()?;
            rank.read(words.at(to, 0))?;
            rank.complete()?;
            rank.quiesce()
        };
        round()?;
        let before = ALLOCATIONS.load(Relaxed);
        round()?;
        assert_eq!(ALLOCATIONS.load(Relaxed), before);
        Ok(())
    });
}
