//! Choosing the address at which each rank listens.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::system_error;
use crate::{Error, ErrorKind, Result};

/// Linux's `IFNAMSIZ`, less the closing zero.
const MAX_NAME_BYTES: usize = 15;

/// Which of a host's addresses a job may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Interface {
    #[default]
    Any,
    Named(String),
    Subnet(IpNet),
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("auto"),
            Self::Named(name) => f.write_str(name),
            Self::Subnet(subnet) => subnet.fmt(f),
        }
    }
}

/// The addresses that other hosts might reach, and loopback's, each with the name of its interface.
fn of_this_host() -> Result<Vec<(String, IpNet)>> {
    let found =
        if_addrs::get_if_addrs().map_err(|error| system_error("list the network interfaces", &error))?;
    let usable = found.into_iter().filter(|it| it.is_loopback() || (it.is_oper_up() && !it.is_link_local()));
    let address = |it: if_addrs::Interface| {
        let prefix = match &it.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        IpNet::new(it.ip(), prefix).ok().map(|net| (it.name, net))
    };
    let mut all: Vec<_> = usable.filter_map(address).collect();
    all.sort_by_key(|(_, net)| net.addr().is_ipv6());
    Ok(all)
}

impl Interface {
    pub fn parse(text: &str) -> Option<Self> {
        let is_name = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(['/', ' ', '\t', ',']);
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(subnet) => Some(Self::Subnet(subnet)),
            Err(_) if text.eq_ignore_ascii_case("auto") => Some(Self::Any),
            Err(_) => is_name.then(|| Self::Named(text.into())),
        }
    }

    fn select(&self, all: &[(String, IpNet)]) -> Result<Vec<IpNet>> {
        let allows = |(name, net): &&(String, IpNet)| match self {
            Self::Any => true,
            Self::Named(wanted) => name == wanted,
            Self::Subnet(subnet) => subnet.contains(&net.addr()),
        };
        let allowed: Vec<IpNet> = all.iter().filter(allows).map(|(_, net)| *net).collect();
        if allowed.is_empty() {
            let all: Vec<_> = all.iter().map(|(name, net)| format!("{name} {net}")).collect();
            let all = if all.is_empty() { "none".into() } else { all.join(", ") };
            let message =
                format!("AMLINK_INTERFACE (--interface) is {self}, but this host's addresses are: {all}");
            return Err(Error::new(ErrorKind::Setting, message));
        }
        Ok(allowed)
    }

    /// What this host offers to other hosts, IPv4 first.
    pub fn offer(&self) -> Result<Vec<IpNet>> {
        let mut allowed = self.select(&of_this_host()?)?;
        allowed.retain(|net| !net.addr().is_loopback());
        Ok(allowed)
    }

    /// The address at which a job on one host waits for others. Other hosts reach it only if the setting says so.
    pub fn for_other_jobs(&self) -> Result<IpAddr> {
        let offer = if *self == Self::Any { Vec::new() } else { self.offer()? };
        offer.first().map_or_else(|| self.loopback(), |net| Ok(net.addr()))
    }

    /// The address for a job on one host. The setting can only choose between loopback's.
    pub fn loopback(&self) -> Result<IpAddr> {
        let all = of_this_host()?;
        let mut addresses =
            self.select(&all)?.into_iter().chain(all.iter().map(|(_, net)| *net)).map(|net| net.addr());
        let message = "TCP on one host needs the loopback interface, which is down";
        addresses.find(IpAddr::is_loopback).ok_or_else(|| Error::new(ErrorKind::System, message))
    }
}

/// The address of `rank`, from each rank's host and offer: on the first subnet that all hosts are on, or else its first.
/// One that several hosts claim, as a container bridge's is, leads nowhere.
pub fn choose<H: PartialEq>(hosts: &[H], offers: &[Vec<IpNet>], rank: usize) -> Result<IpAddr> {
    let mut owners = HashMap::<IpAddr, Option<&H>>::new();
    for (host, offer) in hosts.iter().zip(offers) {
        for net in offer {
            owners.entry(net.addr()).or_insert(Some(host)).take_if(|owner| *owner != host);
        }
    }
    let own = |rank: usize| offers[rank].iter().filter(|net| owners[&net.addr()].is_some());
    let on = |rank, subnet: &IpNet| own(rank).find(|net| subnet.contains(&net.addr()));
    let common = own(0).find(|subnet| (0..offers.len()).all(|rank| on(rank, subnet).is_some()));
    let chosen = common.map_or_else(|| own(rank).next(), |subnet| on(rank, subnet));
    let message =
        "its host has no address of its own that other hosts could reach; see AMLINK_INTERFACE (--interface)";
    chosen.map(IpNet::addr).ok_or_else(|| Error::new(ErrorKind::Setting, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(offers: [&str; 3]) -> [String; 3] {
        let offers = offers.map(|offer| offer.split(' ').map(|net| net.parse().unwrap()).collect());
        [0, 1, 2]
            .map(|rank| choose(&["a", "b", "a"], &offers, rank).map_or("none".into(), |ip| ip.to_string()))
    }

    #[test]
    fn a_subnet_of_all_hosts_comes_before_routing_and_a_shared_address_is_never_used() {
        let (a, b) = ("172.17.0.1/16 10.0.1.1/24 fd00::1/64", "172.17.0.1/16 10.0.2.1/24 fd00::2/64");
        assert_eq!(chosen([a, b, a]), ["fd00::1", "fd00::2", "fd00::1"]);
        assert_eq!(chosen([a, "172.17.0.1/16 10.0.2.1/24", a]), ["10.0.1.1", "10.0.2.1", "10.0.1.1"]);
        assert_eq!(chosen([a, "172.17.0.1/16", a]), ["10.0.1.1", "none", "10.0.1.1"]);
    }

    #[test]
    fn the_setting_is_a_name_a_subnet_or_an_address() {
        let all = [("eth0", "10.0.1.7/24"), ("ib0", "fd00::2/64")]
            .map(|(name, net)| (name.into(), net.parse().unwrap()));
        let select = |text| Interface::parse(text).unwrap().select(&all).map(|nets| format!("{nets:?}"));
        for text in ["ib0", "fd00::/16", "fd00::2"] {
            assert_eq!(select(text).unwrap(), "[fd00::2/64]");
        }
        assert!(select("eth9").unwrap_err().to_string().ends_with("are: eth0 10.0.1.7/24, ib0 fd00::2/64"));
        assert_eq!(["10.0.0.0/33", "eth0,eth1", ""].map(Interface::parse), [None, None, None]);
    }
}
