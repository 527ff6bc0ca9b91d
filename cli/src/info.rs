//! `amlink info`.

use crate::failure::{Result, print};
use crate::settings::OneJob;
use crate::table::Table;
use amlink_am::Offload;
use amlink_am::internal::{self, SETTINGS, show_cores, show_size};

pub fn main(args: OneJob) -> Result {
    let settings = args.flags().resolve()?;
    let mask = internal::allowed_cores();
    let seats = internal::seats(&settings, vec![mask.clone(); settings.ranks])?;
    let quota =
        internal::cpu_quota(mask.len()).map_or("none".into(), |cores| format!("{cores} of those cores"));
    let pinning =
        if internal::pin(&mask).is_some() { "works" } else { "is denied here, so threads run unpinned" };
    let transport = match amlink_am::Job::threads(1)
        .offload(Offload::Off)
        .run(|rank| amlink_am::Result::<_>::Ok(rank.transport()))
    {
        Ok(transports) => format!("{} works", transports[0]),
        Err(error) => format!("none works: {error}"),
    };
    print(format_args!("amlink {}", env!("CARGO_PKG_VERSION")))?;
    print(format_args!("Cores: {}. CPU quota: {quota}. Pinning {pinning}.", show_cores(&mask)))?;
    print(format_args!("Transports: {transport}.\n"))?;

    let mut placement = Table::new(["Rank", "Cores", "Co-processor"]);
    let note = |alone| if alone { "" } else { " (shared)" };
    for (rank, seat) in seats.iter().enumerate() {
        let coprocessor = match seat.coprocessor {
            Some(core) => format!("{core}{}", note(seat.coprocessor_alone)),
            None => if settings.offload == Offload::Off { "none" } else { "unpinned" }.into(),
        };
        placement.push([rank.to_string(), show_cores(&seat.cores) + note(seat.rank_alone), coprocessor]);
    }
    print(placement)?;

    let mut values = Table::new(["Variable", "Flag", "Value", "Allowed"]);
    for setting in &SETTINGS {
        values.push([
            setting.variable.into(),
            format!("--{}", setting.flag),
            (setting.show)(&settings),
            setting.values.into(),
        ]);
    }
    print(values)?;

    let mut limits = Table::new(["Limit", "Value"]);
    for (what, value) in [
        ("Ranks", internal::MAX_RANKS.to_string()),
        ("One message", show_size(settings.max_message_bytes)),
        ("All segments together", show_size(2 * settings.max_message_bytes)),
        ("Handlers in a job", internal::MAX_HANDLERS.to_string()),
        ("Segments in a job", internal::MAX_SEGMENTS.to_string()),
        ("Outstanding calls at a rank", internal::MAX_CALLS.to_string()),
        ("Co-processor's tick", format!("{:?}, times the ranks on each core", internal::TICK)),
    ] {
        limits.push([what.into(), value]);
    }
    print(limits.to_string().trim_end())
}
