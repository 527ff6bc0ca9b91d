//! Loading libfabric, and choosing one of its providers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::abi::*;
use super::endpoint::FabricEndpoint;
use super::rma::Traits;
use super::signals::keeping_signal_handlers;
use super::strict;
use crate::net::rdma::LEAST_BYTES;

const LIBRARY: &CStr = c"libfabric.so.1";
/// The providers that drive a network card, and then those on the kernel's sockets, each from the most wanted. Any other, such
/// as `shm`, is used only if `FI_PROVIDER` leaves none of these.
const HARDWARE: [&str; 6] = ["cxi", "efa", "verbs", "opx", "psm2", "psm3"];
const SOFTWARE: [&str; 4] = ["tcp", "net", "udp", "sockets"];
/// Without a card, an operation waits for a round trip through the kernel and for its target to call the provider.
const LEAST_SOFTWARE_BYTES: usize = 128 << 10;
/// For tests: `basic` asks for the registration mode `FI_MR_BASIC`, and `strict` puts [`strict`] in libfabric's place.
const TEST_VARIABLE: &str = "AMLINK_TEST_OFI";

/// A provider of libfabric's, on one network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    /// Its name, such as `verbs;ofi_rxm`.
    pub name: String,
    /// The interface or device.
    pub domain: String,
    /// Whether it drives a network card.
    pub is_hardware: bool,
}

impl Provider {
    /// `verbs` and `cxi` leave RMA to the card, whose packets hold whole words. Others may copy it in software, in pieces of any
    /// length. `verbs` takes the flag `FI_DELIVERY_COMPLETE`, and does nothing for it.
    fn traits(&self) -> Traits {
        let is_like_verbs = matches!(&*self.name, "verbs;ofi_rxm" | strict::NAME);
        Traits {
            least_bytes: if self.is_hardware || is_like_verbs { LEAST_BYTES } else { LEAST_SOFTWARE_BYTES },
            keeps_words_whole: is_like_verbs || self.name == "cxi",
            segments_datagrams: self.name.ends_with(";ofi_rxm"),
            needs_read_after_write: is_like_verbs,
        }
    }
}

struct Library {
    open_fabric: OpenFabric,
    /// What `fi_getinfo` has offered. The list is never freed.
    offers: Vec<Offer>,
}

struct Offer {
    provider: Provider,
    preference: usize,
    address: Option<IpAddr>,
    info: *mut Info,
}

// SAFETY: an `Info` is used only within `keeping_signal_handlers`, which one thread runs at a time.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

/// # Safety
/// `text` must be null or a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

impl Offer {
    /// # Safety
    /// `info` must come from `fi_getinfo`, and never be freed.
    unsafe fn of(info: *mut Info) -> Self {
        // SAFETY: the caller's promise. In these formats, an address that is there is a whole socket address of its family.
        let (name, domain, address) = unsafe {
            let Info { addr_format, src_addr, fabric_attr, domain_attr, .. } = *info;
            let is_socket = (FI_SOCKADDR..=FI_SOCKADDR_IN6).contains(&addr_format) && !src_addr.is_null();
            let address = match is_socket.then(|| (*src_addr.cast::<libc::sockaddr>()).sa_family.into()) {
                Some(libc::AF_INET) => {
                    Some((*src_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
                }
                Some(libc::AF_INET6) => {
                    Some((*src_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into())
                }
                _ => None,
            };
            (text((*fabric_attr).prov_name), text((*domain_attr).name), address)
        };
        let place = HARDWARE.iter().chain(&SOFTWARE).position(|&known| name.split(';').next() == Some(known));
        let is_hardware = place.is_some_and(|place| place < HARDWARE.len());
        Self {
            provider: Provider { name, domain, is_hardware },
            preference: place.unwrap_or(usize::MAX),
            address,
            info,
        }
    }
}

impl Library {
    fn load() -> Result<Self, String> {
        let test = std::env::var(TEST_VARIABLE).unwrap_or_default();
        if test == "strict" {
            // SAFETY: it is whole, and is never freed.
            let offer = unsafe { Offer::of(strict::info()) };
            return Ok(Self { open_fabric: strict::open_fabric, offers: vec![offer] });
        }
        type GetInfo = unsafe extern "C" fn(
            u32,
            *const c_char,
            *const c_char,
            u64,
            *const Info,
            *mut *mut Info,
        ) -> c_int;
        type DuplicateInfo = unsafe extern "C" fn(*const Info) -> *mut Info;
        // SAFETY: the library is never closed. These versions of its symbols have these types, and our layouts.
        let (get_info, duplicate_info, open_fabric) = unsafe {
            let library = libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            let refused = || {
                format!(
                    "{}. Install libfabric 1.15 or later, such as Debian's package libfabric1",
                    text(libc::dlerror())
                )
            };
            let library = Some(library).filter(|library| !library.is_null()).ok_or_else(refused)?;
            let symbol = |name: &CStr, version: &CStr| {
                Some(libc::dlvsym(library, name.as_ptr(), version.as_ptr()))
                    .filter(|found| !found.is_null())
                    .ok_or_else(refused)
            };
            (
                std::mem::transmute::<*mut c_void, GetInfo>(symbol(c"fi_getinfo", c"FABRIC_1.3")?),
                std::mem::transmute::<*mut c_void, DuplicateInfo>(symbol(c"fi_dupinfo", c"FABRIC_1.3")?),
                std::mem::transmute::<*mut c_void, OpenFabric>(symbol(c"fi_fabric", c"FABRIC_1.1")?),
            )
        };
        let mut offers = Vec::new();
        // SAFETY: duplicating nothing gives zeroed hints with all their attributes. Neither they nor the answers are ever freed.
        unsafe {
            let hints = duplicate_info(null()).as_mut().ok_or("libfabric has no memory")?;
            (hints.mode, (*hints.ep_attr).r#type) = (FI_CONTEXT | FI_CONTEXT2, FI_EP_RDM);
            let domain = &mut *hints.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            let modes = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            domain.mr_mode = if test == "basic" { FI_MR_BASIC } else { modes };
            for (caps, flags) in [(FI_MSG | FI_RMA, FI_DELIVERY_COMPLETE), (FI_MSG, 0)] {
                let mut info = null_mut();
                (hints.caps, (*hints.tx_attr).op_flags) = (caps, flags);
                if !offers.is_empty() || get_info(VERSION, null(), null(), 0, hints, &raw mut info) != 0 {
                    continue;
                }
                while !info.is_null() {
                    // Only writes ask for that flag, since it would slow sends.
                    (*(*info).tx_attr).op_flags &= !FI_DELIVERY_COMPLETE;
                    // This fabric's datagrams are shorter than the one limit that it gives. The fabric `efa` drives the same cards.
                    if text((*(*info).fabric_attr).name) != "efa-direct" {
                        offers.push(Offer::of(info));
                    }
                    info = (*info).next;
                }
            }
        }
        Ok(Self { open_fabric, offers })
    }

    fn get() -> io::Result<&'static Self> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(|| keeping_signal_handlers(Self::load));
        loaded.as_ref().map_err(|error| io::Error::other(error.clone()))
    }

    /// From the most wanted. One on the kernel's sockets must be at the rank's own `address`, and a card may be anywhere.
    fn usable(&self, address: IpAddr) -> io::Result<Vec<&Offer>> {
        let is_here = |offer: &Offer| offer.address.is_none_or(|own| own == address);
        let mut usable =
            Vec::from_iter(self.offers.iter().filter(|offer| offer.provider.is_hardware || is_here(offer)));
        usable.sort_by_key(|offer| (offer.preference, !is_here(offer)));
        if !usable.is_empty() {
            return Ok(usable);
        }
        let describe = |Offer { provider, .. }: &Offer| format!("{} on {}", provider.name, provider.domain);
        let found = Vec::from_iter(std::collections::BTreeSet::from_iter(self.offers.iter().map(describe)))
            .join(", ");
        let filter = std::env::var("FI_PROVIDER")
            .map(|filter| format!(" with FI_PROVIDER={filter}"))
            .unwrap_or_default();
        Err(io::Error::other(format!(
            "libfabric has no provider of reliable datagrams for {address}{filter}; it offers {}. `fi_info -t FI_EP_RDM` lists \
             them, and a card needs its own libraries, such as rdma-core",
            if found.is_empty() { "none at all" } else { &found }
        )))
    }
}

/// The providers that a rank at `address` could use, from the one that it would choose.
pub fn providers(address: IpAddr) -> io::Result<Vec<Provider>> {
    let mut providers = Vec::new();
    for Offer { provider, .. } in Library::get()?.usable(address)? {
        providers.extend((!providers.contains(provider)).then(|| provider.clone()));
    }
    Ok(providers)
}

pub fn open(address: IpAddr) -> io::Result<FabricEndpoint> {
    let library = Library::get()?;
    let Offer { provider, info, .. } = library.usable(address)?[0];
    // SAFETY: the library has given this `Info`, and no other thread uses it meanwhile.
    let opened = keeping_signal_handlers(|| unsafe {
        FabricEndpoint::open(library.open_fabric, *info, provider.traits())
    });
    opened.map_err(|error| io::Error::other(format!("{} on {}: {error}", provider.name, provider.domain)))
}
