//! The fast paths allocate nothing.

#[path = "suite/counting.rs"]
mod counting;
mod suite;

use amlink_am::Serde;
use counting::ALLOCATIONS;

#[test]
fn small_sends_slices_calls_and_accesses_allocate_nothing() {
    suite::suite(2).processes().both_routes().passes(|rank| {
        let (to, words) = (suite::next(rank), rank.segment::<u64>(1)?);
        let echo = rank.handler((), |(), x: u64, _| x)?;
        let text = rank.slice_handler((), |(), (), text: &str, _| assert_eq!(text, "borrowed"))?;
        let count = rank.handler((), |(), (): (), _| ALLOCATIONS.get())?;
        let tuple = rank.handler((), |(), Serde((x, flag, _)): Serde<(u64, bool, Option<f32>)>, _| {
            Serde(flag.then_some(x))
        })?;
        // Only with `on` is it known that the co-processor runs the handler.
        let counts = || {
            let coprocessor = rank.call(count, rank.id(), ())?.wait()?;
            Ok([ALLOCATIONS.get(), if rank.offload() == amlink_am::Offload::On { coprocessor } else { 0 }])
        };
        let round = || {
            for i in 0..20_000 {
                rank.send(echo, to, i)?;
                rank.send_slice(text, to, (), "borrowed")?;
                rank.put(words.at(to, 0), i)?;
                rank.send(tuple, to, Serde((i, true, None)))?;
            }
            rank.call(echo, to, 1)?.wait()?;
            assert_eq!(rank.call(tuple, to, Serde((7, true, Some(0.5))))?.wait()?.0, Some(7));
            rank.read(words.at(to, 0))?;
            rank.complete()?;
            rank.quiesce()?;
            counts()
        };
        const ROUNDS: u64 = 8;
        let (before, after) = (round()?, (0..ROUNDS).try_fold([0; 2], |_, _| round())?);
        // A thread allocates once, when it first has to sleep on the engine's lock, and that may be in any round.
        assert!((0..2).all(|thread| after[thread] - before[thread] < ROUNDS), "{before:?}, then {after:?}");
        Ok(())
    });
}

#[test]
fn small_collectives_allocate_nothing() {
    for rules in [amlink_am::Rules::Default, amlink_am::Rules::Mpich] {
        suite::suite(3).processes().with(move |job| job.rules(rules)).passes(|rank| {
            let (world, mut quiet_rounds) = (rank.world(), 0);
            for root in (0..3).cycle().take(3000) {
                let before = ALLOCATIONS.get();
                world.barrier()?;
                world.broadcast(root, &mut [1u64])?;
                world.allreduce(&mut [1.0; 4], amlink_am::Sum)?;
                world.allgatherv(&[1u8], &mut [0; 3], &[1; 3])?;
                quiet_rounds += usize::from(ALLOCATIONS.get() == before);
            }
            // Buffers are kept for reuse, and the few that there are grow whenever a new order of arrival needs it.
            assert!(quiet_rounds >= 2950, "{quiet_rounds}");
            Ok(())
        });
    }
}
