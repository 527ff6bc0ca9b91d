fn main() {}

pub fn misuse(rank: &amlink_am::Rank) -> amlink_am::Result<()> {
    let table = [1u8, 2];
    rank.handler((), |(), i: usize, _| table[i]).map(drop)
}
