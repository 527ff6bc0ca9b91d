fn main() {}

pub fn misuse(rank: &amlink_am::Rank, other: amlink_am::Handler<u64>) -> amlink_am::Result<()> {
    rank.handler((), move |(), x: u64, _| rank.send(other, 0, x).unwrap()).map(drop)
}
