use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rma::Traits;
use super::{FabricEndpoint, FabricStreams, Listening, strict};
use crate::net::stream::{Event, Op, Streams};
use crate::net::{Config, Listener, tcp};
use crate::{Geometry, Node, NodeSegment, Secret};

fn pair() -> [FabricStreams; 2] {
    let listen = |_| Listening {
        control: tcp::Listening::new(Some([127, 0, 0, 1].into()), false, false).unwrap(),
        // SAFETY: the provider has made it for this call.
        endpoint: unsafe { FabricEndpoint::open(strict::open_fabric, strict::info(), Traits::default()) }
            .unwrap(),
    };
    let listeners = [0, 1].map(listen);
    let (addresses, mut numbers) = (listeners.each_ref().map(Listener::address), 0..);
    listeners.map(|listener| {
        let (endpoint, addresses) = (numbers.next().unwrap(), addresses.clone());
        let config = Config {
            shm: NodeSegment::create(
                Geometry { endpoints: 2, ring_bytes: 256 },
                Node::new(vec![endpoint], 2, [endpoint, 2], 0),
            )
            .unwrap(),
            endpoint,
            directory: Arc::new(move |to| Ok(addresses[to].clone())),
            connections: 8,
            secret: Secret([1; 32]),
            link_timeout: Duration::from_secs(60),
            program_sends: true,
            report: Box::new(|fault| panic!("{fault:?}")),
        };
        let (control, poller, _) = listener.control.into_parts(&config).unwrap();
        FabricStreams::new(listener.endpoint, control, &poller, &config).unwrap().0
    })
}

/// One end of a stream that sends its data, finishes once it has also read all of the other's, and then reads the end.
#[derive(Default)]
struct End {
    is_open: bool,
    sent: usize,
    received: Vec<u8>,
    is_finished: bool,
    has_ended: bool,
}

#[test]
fn streams_keep_their_order_on_the_strictest_provider_and_an_end_overtakes_no_data() {
    let (mut streams, start, mut random) = (pair(), Instant::now(), fastrand::Rng::with_seed(1));
    let mut below = |limit| random.usize(..limit);
    let data = [300_000, 700].map(|len| Vec::from_iter((0..len).map(|_| below(256) as u8)));
    for dialler in [0, 1, 0] {
        let mut ends = [End::default(), End::default()];
        streams[dialler].connect(1 - dialler).unwrap();
        while !ends.iter().all(|end| end.has_ended) {
            assert!(start.elapsed() < Duration::from_secs(120));
            let me = below(2);
            let (own, end, other, mut events) = (&mut streams[me], &mut ends[me], 1 - me, Vec::new());
            own.poll(&mut events);
            for event in events {
                match event {
                    Event::Connected(_) => end.is_open = true,
                    Event::Readable(_) => {
                        let mut room = vec![0; 1 + below(3000)];
                        let len =
                            own.run(&mut [Op::Receive(other, &mut room)].into_iter(), false)[0].unwrap();
                        end.received.extend(&room[..len]);
                        (end.has_ended, _) = (len == 0, (len == 0).then(|| own.close(other)));
                    }
                    _ => panic!("nothing else happens"),
                }
            }
            if end.is_open && end.sent < data[me].len() {
                let rest = &data[me][end.sent..];
                let most = [8, 20_000][below(2)];
                let piece = &rest[..rest.len().min(1 + below(most))];
                end.sent += own.run(&mut [Op::Send(other, piece)].into_iter(), false)[0].unwrap_or(0);
            } else if end.received.len() == data[other].len()
                && !std::mem::replace(&mut end.is_finished, true)
            {
                own.finish(other);
            }
        }
        assert!(ends[0].received == data[1] && ends[1].received == data[0]);
    }
}
