//! The libfabric back end.
//!
//! A pair's bytes travel in datagrams between reliable datagram endpoints. The pair also has a TCP connection, which carries no
//! data: it proves that both belong to the job, and its end tells of a death or a dead link, which such endpoints need not do.
//! Long data can go by RDMA instead. Processes of other jobs are reached by TCP alone.

mod abi;
mod endpoint;
mod library;
mod rma;
mod sequence;
mod signals;
mod streams;
mod strict;
#[cfg(test)]
mod tests;

use std::io;
use std::net::IpAddr;

use endpoint::FabricEndpoint;
pub use library::{Provider, providers};
use streams::FabricStreams;

use super::{Address, Config, Listener, Network, stream, tcp};

struct Listening {
    control: tcp::Listening,
    endpoint: FabricEndpoint,
}

/// Opens an endpoint on the first of the [`providers`] for `address`, and listens there for its peers' connections.
pub fn listen(address: IpAddr, takes_requests: bool) -> io::Result<Box<dyn Listener>> {
    let endpoint = library::open(address)?;
    Ok(Box::new(Listening { control: tcp::Listening::new(Some(address), takes_requests, false)?, endpoint }))
}

/// An address is TCP's, then this word, and then the endpoint's name in hexadecimal.
const MARK: &str = " ofi:";

fn name_in(address: &str) -> Option<Vec<u8>> {
    let digits = address.split_once(MARK)?.1;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

impl Listener for Listening {
    fn address(&self) -> Address {
        self.endpoint
            .name()
            .iter()
            .fold(self.control.address() + MARK, |text, byte| text + &format!("{byte:02x}"))
    }

    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>> {
        let (control, poller, requests) = self.control.into_parts(&config)?;
        let (streams, poller) = FabricStreams::new(self.endpoint, control, &poller, &config)?;
        Ok(stream::network(config, Box::new(streams), poller, requests))
    }
}
