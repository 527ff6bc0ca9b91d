use super::*;
use proptest::prelude::*;

fn pair() -> Server {
    Server::new([0, 0].into_iter(), 2, None)
}

#[test]
fn a_barrier_opens_for_all_once_the_last_rank_is_in() {
    let mut server = pair();
    server.request(1, "cmd=put kvsname=amlink key=k value=v");
    assert_eq!(server.request(1, "cmd=barrier_in"), []);
    assert_eq!(server.request(0, "cmd=barrier_in").len(), 2);
    assert_eq!(
        server.request(0, "cmd=get kvsname=amlink key=k"),
        [(0, "cmd=get_result rc=0 value=v".into())]
    );
}

#[test]
fn a_clean_exit_fails_the_job_only_once_someone_waits_for_it() {
    let mut server = pair();
    server.exited(1, ExitStatus::from_raw(0));
    assert_eq!(server.failure(), None);
    server.request(0, "cmd=barrier_in");
    assert_eq!(server.failure().map(|failure| failure.rank), Some(1));
}

#[test]
fn a_lost_connection_yields_to_the_fate_of_the_rank_at_its_other_end() {
    let lost = |culprit| format!("cmd=abort exitcode=1 culprit={culprit} hearsay=true cause=6c6f7374");
    let verdict = |then: &dyn Fn(&mut Server)| {
        let mut server = pair();
        server.request(0, &lost(1));
        then(&mut server);
        server.exited(1, ExitStatus::from_raw(libc::SIGKILL));
        server.failure.map(|failure| (failure.rank, failure.status, failure.cause)).unwrap()
    };
    assert_eq!(verdict(&|_| {}).1, 137);
    assert_eq!(verdict(&|server| drop(server.request(1, "cmd=abort exitcode=3"))).1, 3);
    assert_eq!(verdict(&|server| drop(server.request(1, &lost(0)))), (1, 1, "lost".into()));
}

#[test]
fn a_rank_that_only_lost_another_job_yields_to_the_rank_that_died() {
    let mut server = pair();
    server.request(0, "cmd=abort exitcode=1 culprit=0 hearsay=true");
    server.exited(1, ExitStatus::from_raw(libc::SIGKILL));
    assert_eq!(server.failure().map(|failure| (failure.rank, failure.status)), Some((1, 137)));
}

#[test]
fn the_culprits_own_status_counts_whoever_is_heard_first() {
    let mut server = pair();
    server.request(0, "cmd=abort exitcode=1 culprit=1");
    server.request(1, "cmd=abort exitcode=42 culprit=1");
    assert_eq!(server.failure().map(|failure| (failure.rank, failure.status)), Some((1, 42)));
}

#[test]
fn the_first_failure_stands() {
    let mut server = pair();
    server.exited(1, ExitStatus::from_raw(libc::SIGKILL));
    server.request(0, "cmd=abort exitcode=3");
    let expected = Failure { rank: 1, status: 137, cause: "was killed (signal: 9 (SIGKILL))".into() };
    assert_eq!(server.failure(), Some(&expected));
}

#[test]
fn a_failure_after_finalizing_fails_the_job_only_once_someone_waits_for_that_rank() {
    let mut server = pair();
    server.request(1, "cmd=init");
    server.request(1, "cmd=finalize");
    assert_eq!(server.exited(1, ExitStatus::from_raw(7 << 8)).map(|late| late.status), Some(7));
    assert_eq!(server.failure(), None);
    server.request(0, "cmd=barrier_in");
    assert_eq!(server.failure().map(|failure| failure.rank), Some(1));
}

#[test]
fn an_abort_gives_status_0_only_for_code_0() {
    for (code, status) in [(0, 0), (256, 1), (-1, 255), (42, 42)] {
        let mut server = pair();
        server.request(0, &format!("cmd=abort exitcode={code}"));
        assert_eq!(server.failure().map(|failure| failure.status), Some(status));
    }
}

/// Mostly the protocol's own words, in any order and with any values.
fn line() -> impl Strategy<Value = String> {
    let commands = "init|put|get|barrier_in|finalize|abort|get_maxes|amlink_order|amlink_spawn|amlink_parent|amlink_later";
    let fields = "( +(key|value|exitcode|culprit|hearsay|cause|cmd)=?(-?[0-9]{1,21}|[0-9a-f]{0,24}|true|(?s).{0,4})){0,4}";
    let shaped = proptest::string::string_regex(&format!("cmd=({commands}){fields}\n?")).unwrap();
    prop_oneof![30 => shaped, 1 => "(?s).*"]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_lines_get_whole_replies_or_fail_the_job(lines in proptest::collection::vec((0..2usize, line()), 0..12)) {
        let mut server = pair();
        for (rank, line) in lines {
            for (to, reply) in server.request(rank, &line) {
                prop_assert!(to < 2 && reply.starts_with("cmd=") && !reply.contains('\n'), "{reply:?}");
            }
            prop_assert!(server.failure().is_none_or(|failure| failure.rank < 2));
            prop_assert!(server.order.take().is_none_or(|order| order.commands().len() <= MAX_ENDPOINTS));
        }
    }
}
