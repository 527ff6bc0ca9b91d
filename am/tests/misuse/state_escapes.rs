fn main() {}

pub fn misuse(rank: &amlink_am::Rank) -> amlink_am::Result<()> {
    let state = rank.state(0u64)?;
    let escaped = rank.with(state, |state| state)?;
    *escaped += 1;
    Ok(())
}
