//! Uses each call of whichever process manager started it. `scripts/test-hosts` runs it under the real launchers.

use amlink_launch::{Client, Error};

fn main() -> Result<(), Error> {
    // The second job shows that a connection can be used again.
    for len in [70_000, 0] {
        let client = Client::begin()?.expect("a launcher started this program");
        let key = format!("test-{}", client.job());
        client.with(|manager| {
            let (rank, size) = (manager.rank(), manager.size());
            let (value, next) = (|rank| vec![rank as u8; len + rank], (rank + 1) % size);
            manager.put(&key, &value(rank))?;
            manager.fence(&|| true)?;
            assert_eq!(manager.get(next, &key)?, value(next));
            if len == 0 {
                println!(
                    "{rank} of {size}: program {:?}, beside {:?}",
                    manager.program_number(),
                    manager.local_ranks()
                );
            }
            manager.fence(&|| true)
        })?;
        client.finish();
    }
    Ok(())
}
