use crate::testing::job;
use crate::{ErrorKind, Result, Sum};

#[test]
fn a_collective_is_never_taken_for_an_earlier_one_that_was_dropped_or_is_still_held() {
    job(2, |rank| {
        let team = rank.world().duplicate()?;
        let held = team.start_allreduce(vec![5u64], Sum)?;
        drop(team.start_allreduce(vec![7u64], Sum)?);
        for end in [1 << 16, 1 << 24, 1 << 32, 1 << 63] {
            team.0.skip_to(end - 2, 0);
            for _ in 0..5 {
                assert_eq!(team.start_allreduce(vec![1u64], Sum)?.wait()?, [2]);
            }
        }
        assert_eq!(held.wait()?, [10]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_key_that_is_in_use_is_not_taken_over() {
    let failure = job(2, |rank| {
        let team = rank.world().duplicate()?;
        let _held = team.start_allreduce(vec![5u64], Sum)?;
        team.0.skip_to(0, 0);
        team.start_allreduce(vec![1u64], Sum)?.wait().map(drop)
    });
    assert_eq!(failure.unwrap_err().kind(), ErrorKind::Mismatch);
}

#[test]
fn teams_can_still_be_made_once_a_rank_has_drawn_all_its_numbers() {
    job(2, |rank| {
        rank.world().0.skip_to(0, (1 << 30) - 2);
        let teams = (0..4).map(|_| rank.world().duplicate()).collect::<Result<Vec<_>>>()?;
        let started = teams.iter().zip(0u64..).map(|(team, i)| team.start_allreduce(vec![i], Sum));
        for (started, i) in started.collect::<Vec<_>>().into_iter().zip(0..) {
            assert_eq!(started?.wait()?, [2 * i]);
        }
        Ok(())
    })
    .unwrap();
}
