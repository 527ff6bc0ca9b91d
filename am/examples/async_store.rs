//! A key-value store that tokio tasks use, through a thread handle.
//!
//! The arguments are the number of tasks at each rank, and the number of keys that each task stores and reads back.

use std::collections::HashMap;
use std::time::Instant;

use amlink_am::{Error, Handler, Result, Serde, ThreadHandle};

#[derive(Clone)]
struct Store {
    handle: ThreadHandle,
    set: Handler<[u64; 2]>,
    get: Handler<u64, Serde<Option<u64>>>,
}

impl Store {
    fn owner(&self, key: u64) -> usize {
        key as usize % self.handle.ranks()
    }

    async fn set(&self, key: u64, value: u64) -> Result<()> {
        self.handle.call(self.set, self.owner(key), [key, value])?.await
    }

    async fn get(&self, key: u64) -> Result<Option<u64>> {
        Ok(self.handle.call(self.get, self.owner(key), key)?.await?.0)
    }
}

async fn client(store: Store, keys: std::ops::Range<u64>) -> Result<()> {
    for key in keys {
        assert_eq!(store.get(key).await?, None);
        store.set(key, key * 3).await?;
        assert_eq!(store.get(key).await?, Some(key * 3));
    }
    Ok(())
}

fn argument(place: usize, default: u32) -> Result<u64> {
    let parse =
        |text: String| text.parse().map_err(|error| Error::other(format!("`{text}` is no count: {error}")));
    std::env::args().nth(place).map_or(Ok(default), parse).map(u64::from)
}

fn main() -> Result<()> {
    let (tasks, keys) = (argument(1, 500)?, argument(2, 20)?);
    amlink_am::run(|rank| {
        let table = rank.state(HashMap::new())?;
        let store = Store {
            handle: rank.thread_handle(),
            set: rank.handler(table, |table, [key, value]: [u64; 2], _cx| _ = table.insert(key, value))?,
            get: rank.handler(table, |table, key, _cx| Serde(table.get(&key).copied()))?,
        };
        let workers = rank.placement().cores.len().clamp(1, 4);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .build()
            .map_err(Error::other)?;
        let (first, start) = (rank.id() as u64 * tasks, Instant::now());
        let spawn = |task| runtime.spawn(client(store.clone(), task * keys..(task + 1) * keys));
        for task in Vec::from_iter((first..first + tasks).map(spawn)) {
            runtime.block_on(task).map_err(Error::other)??;
        }
        let stored = rank.quiesce_with(table, |table| table.len() as u64)?;
        let stored = rank.world().allreduce_one(stored, amlink_am::Sum)?;
        assert_eq!(stored, rank.ranks() as u64 * tasks * keys);
        if rank.id() == 0 {
            let rate = 3.0 * stored as f64 / start.elapsed().as_secs_f64() / 1e6;
            println!("{stored} keys on {} ranks: {rate:.2} million calls a second, verified", rank.ranks());
        }
        Ok(())
    })
    .map(drop)
}
