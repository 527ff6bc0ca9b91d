//! A rank's end of PMI-1 (Flux RFC 13), which our launcher, Hydra, `srun --mpi=pmi2` and Flux speak.

use super::{Abort, CANNOT_SPAWN, ProcessManager, print_failure};
use crate::client::number;
use crate::wire::{CHUNK_BYTES, MAX_LINE_BYTES, OUR_STORE, field, from_hex, short_hex, to_hex};
use crate::{Context, Error, KeepWaiting, Order, await_any};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::{FdFlags, fcntl_setfd};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

/// Slurm expects its fields in this order.
const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

pub struct Pmi1 {
    /// It is only read and written, so it may be any kind of stream socket.
    stream: BufReader<UnixStream>,
    store: String,
    rank: usize,
    size: usize,
    /// Between `init` and `finalize`.
    is_initialized: bool,
}

fn garbled() -> Error {
    Error::Protocol("the launcher garbled what the ranks had published".into())
}

/// The ranks that share a host with `rank`. A mapping such as `(vector,(0,2,4),(2,1,1))` lists blocks of a first host, a
/// number of hosts and the ranks on each, and repeats until every rank has a place.
fn ranks_beside(mapping: &str, rank: usize, size: usize) -> Option<Vec<usize>> {
    let words = mapping.strip_prefix("(vector,")?.split(['(', ')', ',']).filter(|word| !word.is_empty());
    let numbers: Vec<usize> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let blocks = numbers.as_chunks().0.iter().filter(|[_, hosts, each]| *hosts > 0 && *each > 0);
    let hosts = blocks.flat_map(|&[first, hosts, each]| {
        (first..first.saturating_add(hosts)).flat_map(move |host| std::iter::repeat_n(host, each))
    });
    let hosts = hosts.cycle().take(size).enumerate();
    let (_, own) = hosts.clone().nth(rank)?;
    Some(hosts.filter(|&(_, host)| host == own).map(|(rank, _)| rank).collect())
}

impl Pmi1 {
    /// The socket that `PMI_FD` names, if it is open.
    pub fn inherited_socket(fd: RawFd) -> Option<BorrowedFd<'static>> {
        // SAFETY: it is only used for calls that fail cleanly if it is not open, and nothing here closes it.
        let socket = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
        FileType::from_raw_mode(rustix::fs::fstat(socket).ok()?.st_mode).is_socket().then_some(socket)
    }

    /// Connects through a socket that the launcher has left open.
    pub fn by_socket(socket: BorrowedFd<'_>) -> Result<Self, Error> {
        let Some((rank, size)) = number("PMI_RANK")?.zip(number("PMI_SIZE")?) else {
            return Err(Error::Protocol(
                "PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank of a job".into(),
            ));
        };
        fcntl_setfd(socket, FdFlags::CLOEXEC).doing("keep the launcher's socket from child processes")?;
        Self { rank, size, ..Self::on(socket.try_clone_to_owned().doing("use the launcher's socket")?) }
            .initialize()
    }

    /// Connects to the address in `PMI_PORT`, as Hydra's `-pmi-port` asks. The launcher then sends three settings.
    pub fn by_port(address: &str, id: usize) -> Result<Self, Error> {
        let stream = TcpStream::connect(address).and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let mut pmi = Self::on(stream.doing(format!("reach the launcher at {address} (PMI_PORT)"))?.into());
        let line = format!("cmd=initack pmiid={id}");
        pmi.request(&line, "initack")?;
        let settings = (0..3).map(|_| pmi.reply_to(&line, "set")).collect::<Result<String, _>>()?;
        let setting = |name| field(&settings, name).and_then(|value| value.parse().ok()).ok_or_else(garbled);
        Self { rank: setting("rank")?, size: setting("size")?, ..pmi }.initialize()
    }

    fn on(socket: OwnedFd) -> Self {
        Self {
            stream: BufReader::new(socket.into()),
            store: String::new(),
            rank: 0,
            size: 0,
            is_initialized: true,
        }
    }

    fn initialize(mut self) -> Result<Self, Error> {
        let Self { rank, size, .. } = self;
        if rank >= size {
            return Err(Error::Protocol(format!(
                "the launcher says that this is rank {rank} of {size} (PMI_RANK, PMI_SIZE)"
            )));
        }
        self.request(INIT, "response_to_init")?;
        let reply = self.request("cmd=get_my_kvsname", "my_kvsname")?;
        Ok(Self { store: field(&reply, "kvsname").unwrap_or_default().into(), ..self })
    }

    fn is_ours(&self) -> bool {
        self.store == OUR_STORE
    }

    fn send(&mut self, line: &str) -> Result<(), Error> {
        self.stream.get_mut().write_all(format!("{line}\n").as_bytes()).doing("write to the launcher")
    }

    fn request(&mut self, line: &str, expected: &str) -> Result<String, Error> {
        self.send(line)?;
        self.reply_to(line, expected)
    }

    fn reply_to(&mut self, line: &str, expected: &str) -> Result<String, Error> {
        let mut reply = String::new();
        self.stream
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_line(&mut reply)
            .doing("read from the launcher")?;
        if field(&reply, "cmd") != Some(expected) || field(&reply, "rc").is_some_and(|rc| rc != "0") {
            // A value may hold the job's secret.
            let [reply, line] =
                [&*reply, line].map(|text| text.split(" value=").next().unwrap_or_default().trim_end());
            return Err(Error::Protocol(format!("the launcher answered {reply:?} to {line:?}")));
        }
        Ok(reply)
    }

    /// A number from the launcher. It answers -1 for one that it does not know.
    fn ask(&mut self, request: &str, name: &str) -> Option<usize> {
        field(&self.request(&format!("cmd=get_{request}"), request).ok()?, name)?.parse().ok()
    }

    /// Stores any bytes under `name`, in chunks of which only the last is short. No value is empty.
    fn put_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        for index in 0..=bytes.len() / CHUNK_BYTES {
            let chunk = to_hex(&bytes[index * CHUNK_BYTES..bytes.len().min((index + 1) * CHUNK_BYTES)]);
            self.request(
                &format!("cmd=put kvsname={} key={name}-{index} value=x{chunk}", self.store),
                "put_result",
            )?;
        }
        Ok(())
    }

    fn get_bytes(&mut self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        loop {
            let get = format!("cmd=get kvsname={} key={name}-{}", self.store, bytes.len() / CHUNK_BYTES);
            let reply = self.request(&get, "get_result")?;
            let chunk = field(&reply, "value").and_then(|value| from_hex(value.strip_prefix('x')?));
            let chunk = chunk.ok_or_else(garbled)?;
            bytes.extend(&chunk);
            if chunk.len() != CHUNK_BYTES {
                return Ok(bytes);
            }
        }
    }
}

impl ProcessManager for Pmi1 {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.put_bytes(&format!("{key}-{}", self.rank), value)
    }

    fn fence(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), Error> {
        const LINE: &str = "cmd=barrier_in";
        self.send(LINE)?;
        if self.stream.buffer().is_empty() {
            let launcher = PollFd::new(self.stream.get_ref(), PollFlags::IN);
            await_any(&mut [launcher], keep_waiting).doing("wait for the other ranks")?;
        }
        self.reply_to(LINE, "barrier_out").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        self.get_bytes(&format!("{key}-{rank}"))
    }

    fn local_ranks(&mut self) -> Option<Vec<usize>> {
        let reply =
            self.request(&format!("cmd=get kvsname={} key=PMI_process_mapping", self.store), "get_result");
        ranks_beside(field(&reply.ok()?, "value")?, self.rank, self.size)
    }

    fn program_number(&mut self) -> Option<usize> {
        self.ask("appnum", "appnum")
    }

    fn universe_size(&mut self) -> Option<usize> {
        self.ask("universe_size", "size")
    }

    fn abort(&mut self, abort @ Abort { culprit, status, cause, is_second_hand, .. }: Abort<'_>) {
        if !self.is_ours() {
            print_failure(abort);
        }
        let cause = short_hex(cause);
        // A launcher that cannot be told has gone, and takes the job with it.
        let _ = self.send(&format!(
            "cmd=abort exitcode={status} culprit={culprit} hearsay={is_second_hand} cause={cause}"
        ));
    }

    fn spawn(&mut self, order: &Order) -> Result<(), Error> {
        if !self.is_ours() {
            return Err(Error::Protocol(CANNOT_SPAWN.into()));
        }
        for chunk in postcard::to_allocvec(order).expect("plain data can be encoded").chunks(CHUNK_BYTES) {
            self.send(&format!("cmd=amlink_order value={}", to_hex(chunk)))?;
        }
        let refusal = field(&self.request("cmd=amlink_spawn", "spawn_result")?, "refusal").and_then(from_hex);
        refusal.map_or(Ok(()), |why| Err(Error::Protocol(String::from_utf8_lossy(&why).into())))
    }

    fn take_parent(&mut self) -> Result<Option<(String, usize)>, Error> {
        if !self.is_ours() {
            return Ok(None);
        }
        let reply = self.request("cmd=amlink_parent", "parent")?;
        let program = field(&reply, "appnum").and_then(|number| number.parse().ok());
        Ok(field(&reply, "value").map(String::from).zip(program))
    }

    fn disconnect_from_parent(&mut self) {
        // An older launcher refuses, and then ends all its jobs together.
        let _ = self.request("cmd=amlink_disconnect", "disconnect_ack");
    }

    fn can_resume(&self) -> bool {
        self.is_ours()
    }

    /// Only our launcher takes another `init` after a `finalize`. The others close the connection.
    fn set_in_job(&mut self, in_job: bool) -> Result<(), Error> {
        if self.is_ours() && !in_job {
            self.finalize();
        } else if !std::mem::replace(&mut self.is_initialized, true) {
            self.request(INIT, "response_to_init")?;
        }
        Ok(())
    }

    fn finalize(&mut self) {
        if std::mem::take(&mut self.is_initialized) {
            // A launcher that has gone needs no goodbye.
            let _ = self.request("cmd=finalize", "finalize_ack");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_gives_the_ranks_of_a_host_and_repeats() {
        assert_eq!(ranks_beside("(vector,(0,2,2),(2,1,1))", 3, 5), Some(vec![2, 3]));
        assert_eq!(ranks_beside("(vector,(0,2,1))", 3, 6), Some(vec![1, 3, 5]));
        for mapping in ["", "(vector,)", "(vector,(0,0,4))", "(vector,(0,x,4))"] {
            assert_eq!(ranks_beside(mapping, 0, 4), None, "{mapping}");
        }
    }
}
