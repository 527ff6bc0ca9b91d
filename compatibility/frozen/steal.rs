//! An unbalanced tree search by work stealing. Tasks are too long for a handler, so handlers only hand them over.
//!
//! The optional argument is the number of subtrees at the root.

use amlink_am::{Idle, Result, Sum};
use std::collections::VecDeque;

/// A node has five children about one time in five, so a subtree may be one node or thousands.
fn expand(node: u64) -> impl Iterator<Item = u64> {
    let digest =
        (0..5000).fold(node, |x, _| (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1));
    (1..=5).filter(move |_| (digest >> 32) % 1000 < 195).map(move |child| digest.wrapping_add(child))
}

#[derive(Default)]
struct Pool {
    tasks: VecDeque<u64>,
    /// Ranks that asked when there was nothing to spare. They wait in silence, so the job can come to rest.
    thieves: Vec<usize>,
}

fn main() -> Result<()> {
    let roots: u64 = std::env::args().nth(1).map_or(500, |text| text.parse().expect("a number of subtrees"));
    let (mut stack, mut expected) = (Vec::from_iter(0..roots), 0);
    while let Some(node) = stack.pop() {
        stack.extend(expand(node));
        expected += 1;
    }

    amlink_am::run(|rank| {
        let pool =
            rank.state(Pool { tasks: (0..roots).filter(|_| rank.id() == 0).collect(), ..Pool::default() })?;
        let give = rank.slice_handler(pool, |pool, (), tasks: &[u64], _| pool.tasks.extend(tasks))?;
        let half = |pool: &mut Pool| Vec::from_iter(pool.tasks.drain(..pool.tasks.len() / 2));
        let steal = rank.handler(pool, move |pool, (), cx| match pool.tasks.len() {
            2.. => cx.send_slice(give, cx.sender(), (), &half(pool)),
            _ if pool.thieves.contains(&cx.sender()) => {}
            _ => pool.thieves.push(cx.sender()),
        })?;
        // Victims at distances 1, 2, 4 and so on, so that work reaches every rank in a few hops.
        let victims =
            (0..rank.ranks().next_power_of_two().ilog2()).map(|i| (rank.id() + (1 << i)) % rank.ranks());

        let mut visited = 0u64;
        loop {
            while let Some(node) = rank.with(pool, |pool| pool.tasks.pop_back())? {
                let children = expand(node);
                visited += 1;
                rank.with(pool, |pool| {
                    pool.tasks.extend(children);
                    let thief = pool.thieves.pop_if(|_| pool.tasks.len() >= 2);
                    thief.map_or(Ok(()), |thief| rank.send_slice(give, thief, (), &half(pool)))
                })??;
                rank.poll()?; // needed only with offload off
            }
            victims.clone().try_for_each(|victim| rank.send(steal, victim, ()))?;
            if rank.idle(pool, |pool| !pool.tasks.is_empty())? == Idle::Done {
                break;
            }
        }
        assert_eq!(rank.world().allreduce_one(visited, Sum)?, expected);
        println!("Rank {} visited {visited} of {expected} nodes, verified", rank.id());
        Ok(())
    })
    .map(drop)
}
