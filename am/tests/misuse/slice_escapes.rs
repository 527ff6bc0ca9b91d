fn main() {}

pub fn misuse(rank: &amlink_am::Rank) -> amlink_am::Result<()> {
    let kept = rank.state(Vec::<&'static str>::new())?;
    rank.slice_handler(kept, |kept, (), text: &str, _| kept.push(text)).map(drop)
}
