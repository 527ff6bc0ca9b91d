fn main() {}

pub fn misuse(rank: &amlink_am::Rank) -> amlink_am::Result<()> {
    rank.handler((), |(), (), cx| cx.barrier().unwrap()).map(drop)
}
