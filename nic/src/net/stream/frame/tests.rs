use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::ring::{self, LONG};

/// Each lane's records as their tags and payloads, and then every other frame.
type Contents = ([Vec<(u64, Vec<u8>)>; 3], Vec<(Kind, Vec<u8>)>);

#[derive(Default)]
struct Collector {
    inboxes: [Inbox; 3],
    contents: Contents,
}

impl Sink for Collector {
    fn inbox(&mut self, lane: Lane) -> &mut Inbox {
        &mut self.inboxes[lane as usize]
    }

    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed> {
        if !matches!(kind, Kind::Records(_)) {
            self.contents.1.push((kind, bytes.into()));
        }
        Ok(())
    }
}

impl Collector {
    /// Consumes up to `turns` runs or long records from each lane.
    fn consume(&mut self, turns: usize) {
        for (inbox, records) in self.inboxes.iter_mut().zip(&mut self.contents.0) {
            for _ in 0..turns {
                let Some(header) = inbox.peek() else { break };
                let mut keep = |payload: &[u8]| records.push((ring::tag_of(header), payload.into()));
                if header & LONG == 0 {
                    let all = |payload: &[u8]| {
                        keep(payload);
                        true
                    };
                    assert!(inbox.take_run(header, all) > 0);
                } else {
                    keep(inbox.take());
                }
            }
        }
    }
}

/// A stream of good frames, and what it holds.
fn stream() -> impl Strategy<Value = (Vec<u8>, Contents)> {
    let record = (1..3u64, prop_oneof![Just(8), 0..40usize], any::<u8>(), prop::bool::weighted(0.2));
    vec((select(&Kind::ALL[..]), vec(record, 1..8)), 1..12).prop_map(|frames| {
        let (mut bytes, mut contents) = (Vec::new(), Contents::default());
        for (kind, records) in frames {
            let mut body = Vec::new();
            if let Kind::Records(lane) = kind {
                for (tag, len, fill, long) in records {
                    let head = if long {
                        vec![ring::header(tag, 0) | LONG, len as u64]
                    } else {
                        vec![ring::header(tag, len)]
                    };
                    body.extend(bytemuck::cast_slice(&head));
                    body.resize(body.len() + len.next_multiple_of(8), fill);
                    contents.0[lane as usize].push((tag, vec![fill; len]));
                }
            } else {
                body.resize(
                    (records[0].1..).chain(0..).map(|len| len % 48).find(|&len| kind.allows(len)).unwrap(),
                    9,
                );
                contents.1.push((kind, body.clone()));
            }
            bytes.extend(kind.header(body.len()).to_ne_bytes().iter().chain(&body));
        }
        (bytes, contents)
    })
}

/// Feeds pieces of the lengths in `cuts`, straight into an inbox where it can and the cut is even.
fn parse(mut bytes: &[u8], cuts: &[usize]) -> Result<(Contents, bool), Malformed> {
    let (mut parser, mut sink) = (Parser::new(1 << 20), Collector::default());
    for &cut in cuts.iter().cycle() {
        let mut len = cut.min(bytes.len());
        match parser.lane().filter(|_| cut % 2 == 0) {
            _ if len == 0 => break,
            None => parser.feed(&bytes[..len], &mut sink)?,
            Some(lane) => {
                let room = sink.inbox(lane).room();
                len = len.min(room.len());
                room[..len].copy_from_slice(&bytes[..len]);
                parser.filled(lane, len, &mut sink)?;
            }
        }
        bytes = &bytes[len..];
        sink.consume(cut % 3);
    }
    sink.consume(usize::MAX);
    Ok((sink.contents, parser.is_between_frames()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn frames_read_the_same_however_the_stream_is_split((bytes, contents) in stream(), cuts in vec(1..200usize, 1..9)) {
        prop_assert_eq!(parse(&bytes, &cuts), Ok((contents, true)));
    }

    #[test]
    fn a_corrupt_or_cut_stream_has_one_outcome_and_yields_no_more_than_it_holds(
        (mut bytes, _) in stream(),
        flips in vec((any::<Index>(), any::<u8>()), 0..4),
        end in any::<Index>(),
        cuts in vec(1..200usize, 1..9),
    ) {
        flips.iter().for_each(|(at, bits)| *at.get_mut(&mut bytes) ^= bits);
        bytes.truncate(end.index(2 * bytes.len()));
        let outcome = parse(&bytes, &cuts);
        prop_assert_eq!(&outcome, &parse(&bytes, &[usize::MAX]));
        if let Ok(((lanes, _), _)) = outcome {
            prop_assert!(lanes.concat().iter().map(|(_, payload)| 8 + payload.len()).sum::<usize>() <= bytes.len());
        }
    }
}

#[test]
fn each_bound_is_enforced() {
    let records = |len| Kind::Records(Lane::Program).header(len);
    let refusal = |words: &[u64]| parse(bytemuck::cast_slice(words), &[usize::MAX]).unwrap_err().0;
    assert!(refusal(&[0]).contains("no known kind") && refusal(&[12]).contains("no known kind"));
    assert!(refusal(&[records(MAX_FRAME_BYTES) + (8 << 32)]).contains("a length"));
    assert!(refusal(&[records(16), ring::header(1, 9), 0]).contains("does not fit"));
    assert!(refusal(&[records(8), ring::header(1, 0) | LONG]).contains("does not fit"));
    assert!(refusal(&[records(16), ring::header(1, 0) | LONG, u64::MAX]).contains("does not fit"));
    assert!(refusal(&[records(8), 0]).contains("does not fit"));
    let full = [vec![records(PIECE_BYTES)], vec![ring::header(1, 0); PIECE_BYTES / 8]].concat();
    assert!(refusal(&full.repeat(6)).contains("window"));
}
