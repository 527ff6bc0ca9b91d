use amlink_am::{Job, Offload, Rank, Result};
use amlink_profile::timings::Timings;

/// What each of two ranks writes.
fn timings(offload: Offload, body: impl Fn(&Rank) -> Result<()> + Sync) -> Vec<Timings> {
    let folder = tempfile::tempdir().unwrap();
    Job::threads(2).offload(offload).timings(&folder).timeout(crate::suite::WATCHDOG).run(body).unwrap();
    Timings::read_all(folder.path()).unwrap()
}

fn handled(timings: &Timings) -> Vec<(&str, u64)> {
    timings.regions.iter().map(|(name, totals)| (&name[..], totals.handled)).collect()
}

#[test]
fn regions_nest_and_add_up_and_count_the_messages_handled_in_them() {
    for offload in [Offload::Off, Offload::Auto, Offload::On] {
        let all = timings(offload, |rank| {
            let sink = rank.slice_handler((), |(), (), _: &[u8], _| ())?;
            let flood = |count: usize, bytes: usize| {
                rank.barrier()?;
                (0..count).try_for_each(|_| rank.send_slice(sink, 0, (), &vec![0; bytes][..]))?;
                rank.quiesce()?;
                rank.barrier()
            };
            flood(1, 1)?;
            let outer = rank.region("outer")?;
            for (count, bytes) in [(100, 8), (3, 1 << 20)] {
                let _twice = (rank.region("inner")?, rank.region("inner")?);
                flood(count, bytes)?;
            }
            flood(10, 8)?;
            drop(outer);
            std::mem::forget(rank.region("never ended")?);
            flood(5, 8)
        });
        assert_eq!(handled(&all[0]), [("outer", 226), ("inner", 206), ("never ended", 10)]);
        assert_eq!(handled(&all[1]), [("outer", 0), ("inner", 0), ("never ended", 0)]);
        let [outer, inner] = [0, 1].map(|index| all[0].regions[index].1.elapsed_ns);
        assert!(0 < inner && inner < outer && outer < all[0].job.elapsed_ns);
        assert_eq!((all[0].job.handled, &all[0].offload), (238, &offload.to_string()));
    }
}

#[test]
fn regions_past_the_limit_are_reported_together() {
    let all = timings(Offload::Off, |rank| (0..1000).try_for_each(|i| rank.region(&i.to_string()).map(drop)));
    let names = handled(&all[0]);
    assert_eq!((names.len(), names[255].0, names[256].0), (257, "255", "(other regions)"));
}

#[test]
fn a_job_that_cannot_write_its_timings_keeps_its_result() {
    let job = Job::threads(2).timings("/dev/null/timings").timeout(crate::suite::WATCHDOG);
    assert_eq!(job.run(|rank| rank.region("all").map(|_| rank.id())).unwrap(), [0, 1]);
}
