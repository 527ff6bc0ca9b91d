fn main() {}

pub fn misuse(rank: &amlink_am::Rank) -> amlink_am::Result<()> {
    let add = rank.handler((), |(), _: u64, _| ())?;
    rank.send(add, 0, 1.5f32)
}
