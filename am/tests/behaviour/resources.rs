use crate::suite::suite;
use std::sync::Arc;

#[test]
fn resources_serve_until_every_rank_has_dropped_them_and_go_at_the_next_quiescence() {
    suite(3).passes(|rank| {
        let markers = [Arc::new(()), Arc::new(())];
        let make = |marker: &Arc<()>| {
            let (resources, captured) = (rank.resources("a test")?, marker.clone());
            let state = resources.state(marker.clone())?;
            let count = resources.keep(rank.handler(state, move |_, (), _| Arc::strong_count(&captured))?)?;
            Ok::<_, amlink_am::Error>((Some(resources), count))
        };
        let (mut sets, holders) =
            ([make(&markers[0])?, make(&markers[1])?], || markers.each_ref().map(Arc::strong_count));
        // Every rank has dropped one, and no set has been dropped by all.
        rank.with((), |()| sets[rank.id() % 2].0 = None)?;
        rank.quiesce()?;
        assert_eq!(
            (holders(), rank.call(sets[1 - rank.id() % 2].1, (rank.id() + 1) % 2, ())?.wait()?),
            ([3, 3], 3)
        );
        rank.send(sets[0].1, 0, ())?;
        sets[0].0 = None;
        rank.quiesce_with((), |()| ())?;
        assert_eq!(holders(), [1, 3]);
        sets[1].0 = None;
        rank.resources("another")?.free()?;
        assert_eq!(holders(), [1, 1]);
        Ok(())
    });
}
