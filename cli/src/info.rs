//! `amlink info`.

use std::net::IpAddr;

use amlink_am::{Job, Offload, TcpBackend, Transport};
use amlink_engine::job::binding;
use amlink_engine::job::notation::show_size;
use amlink_engine::job::settings::SETTINGS;
use amlink_engine::record;
use amlink_nic::net::ofi;
use amlink_profile::show_cores;

use crate::failure::{Result, print};
use crate::settings::OneJob;
use crate::table::Table;

/// What comes of a short job of two threads.
fn trial(job: Job) -> amlink_am::Result<Option<TcpBackend>> {
    job.offload(Offload::Off).run(|rank| Ok(rank.tcp_backend())).map(|backends| backends[0])
}

fn transports(wanted: TcpBackend) -> String {
    let tcp =
        |backend| trial(Job::threads(2).transport(Transport::Tcp).interface("auto").tcp_backend(backend));
    let shm = trial(Job::threads(2).transport(Transport::Shm));
    let shm = shm.map_or_else(|error| format!("shm does not work ({error})"), |_| "shm works".into());
    match (tcp(wanted), tcp(TcpBackend::IoUring)) {
        (Err(error), _) => format!("{shm}; tcp does not work ({error})"),
        (Ok(Some(TcpBackend::IoUring)), _) => format!("{shm}; tcp works, with io_uring"),
        (Ok(_), Ok(_)) => format!("{shm}; tcp works, with plain sockets"),
        (Ok(_), Err(_)) => format!("{shm}; tcp works, with plain sockets because io_uring is denied here"),
    }
}

/// libfabric's providers for a rank at `address`, and what comes of a job on the first.
fn libfabric(address: IpAddr, network: Transport) -> String {
    let providers = match ofi::providers(address) {
        Ok(providers) => providers,
        Err(error) => return format!("libfabric cannot be used: {error}."),
    };
    let names =
        Vec::from_iter(providers.iter().map(|provider| format!("{} on {}", provider.name, provider.domain)));
    let outcome = match trial(Job::threads(2).transport(Transport::Ofi).interface("auto")) {
        Err(error) => format!(" A job on it does not work ({error})."),
        Ok(_) if providers[0].is_hardware && network != Transport::Ofi => {
            " It drives a network card, so try --network ofi.".into()
        }
        Ok(_) => String::new(),
    };
    format!("Providers of libfabric: {}. The transport ofi would use the first.{outcome}", names.join(", "))
}

pub fn main(args: OneJob) -> Result {
    let settings = args.flags().resolve()?;
    args.flags().warn_of_idle_flags(&settings);
    let mask = amlink_offload::allowed_cores();
    let bindings = binding::bindings(&settings, &binding::Neighbours::of_threads(settings.ranks))?;
    let quota = amlink_offload::cpu_quota(mask.len())
        .map_or("none".into(), |cores| format!("{cores} of those cores"));
    let pinning = match amlink_offload::pin(&mask) {
        Some(_) if settings.pins => "works",
        Some(_) => "is switched off, so threads run unpinned",
        None => "is denied here, so threads run unpinned",
    };
    print(format_args!("amlink {}", env!("CARGO_PKG_VERSION")))?;
    print(format_args!("Cores: {}. CPU quota: {quota}. Pinning {pinning}.", show_cores(&mask)))?;
    print(format_args!("Transports: {}.", transports(settings.tcp_backend)))?;
    let offer = settings.interface.offer()?;
    let address = offer.first().map_or_else(|| settings.interface.loopback(), |subnet| Ok(subnet.addr()))?;
    print(libfabric(address, settings.network))?;
    let offer = offer.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    print(format_args!("Addresses for other hosts: {}.\n", if offer.is_empty() { "none" } else { &offer }))?;

    let mut placement = Table::new(["Rank", "Cores", "Co-processor"]);
    let note = |alone| if alone { "" } else { " (shared)" };
    for (rank, binding) in bindings.iter().enumerate() {
        let coprocessor = match binding.coprocessor {
            Some(core) => format!("{core}{}", note(binding.coprocessor_alone)),
            None => if settings.offload == Offload::Off { "none" } else { "unpinned" }.into(),
        };
        placement.push([
            rank.to_string(),
            show_cores(&binding.cores) + note(binding.rank_alone),
            coprocessor,
        ]);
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
        ("Ranks", amlink_profile::MAX_RANKS.to_string()),
        ("One message", show_size(settings.max_message_bytes)),
        ("All segments together", show_size(2 * settings.max_message_bytes)),
        ("Handlers in a job", record::MAX_HANDLERS.to_string()),
        ("Segments in a job", "over two billion".into()),
        ("Outstanding calls at a rank", record::MAX_CALLS.to_string()),
        ("Co-processor's tick", format!("{:?}, times the ranks on each core", amlink_profile::account::TICK)),
    ] {
        limits.push([what.into(), value]);
    }
    print(limits.to_string().trim_end())
}
