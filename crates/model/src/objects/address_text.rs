//! Addresses and CIDRs, read as the API server reads them.
//!
//! It stores spellings that Rust's parsers refuse or take differently: leading
//! zeros, which are not octal, and IPv4 written as `::ffff:a.b.c.d`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

/// A CIDR, with the prefix length that it was written with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cidr {
    pub net: IpNet,
    written_length: u8,
}

impl Cidr {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.split_once('/')?;
        let written_length = length.parse().ok().filter(|_| !length.starts_with('+'))?;
        let net = IpNet::new(parse_as_written(address)?, written_length).ok()?.trunc();
        let net = match net.addr().to_canonical() {
            address if address == net.addr() => net,
            // Truncation has kept all of `::ffff:`, so the length is at least 96.
            address => IpNet::new(address, written_length - 96).ok()?,
        };
        Some(Self { net, written_length })
    }

    /// A CIDR, or an address that stands for itself alone.
    pub fn parse_prefix(text: &str) -> Option<IpNet> {
        Self::parse(text).map(|cidr| cidr.net).or_else(|| parse_as_written(text).map(IpNet::from))
    }

    /// Whether `hole` may stand in this CIDR's `except`. The API server compares the lengths as they are written.
    pub fn may_except(self, hole: Self) -> bool {
        self.net.contains(&hole.net.addr())
            && (hole.net.prefix_len() > self.net.prefix_len() || hole.written_length > self.written_length)
    }
}

/// The sorted addresses among these texts, each with or without a prefix length.
pub fn parse_addresses<'a>(texts: impl IntoIterator<Item = &'a str>) -> Box<[IpAddr]> {
    let parsed = texts.into_iter().filter_map(|text| parse_as_written(text.split('/').next()?.trim()));
    parsed.map(|address| address.to_canonical()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn parse_as_written(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| without_leading_zeros(text).parse().ok())
}

fn without_leading_zeros(text: &str) -> String {
    let groups = text.split_inclusive([':', '.']).map(|group| {
        let digits = group.trim_end_matches([':', '.']).len();
        let zeros = group.bytes().take_while(|byte| *byte == b'0').count();
        &group[zeros.min(digits.saturating_sub(1))..]
    });
    groups.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cidr_means_what_the_api_server_takes_it_for() {
        for (written, meant) in [
            ("010.128.001.000/24", "10.128.1.0/24"),
            ("10.3.0.0/016", "10.3.0.0/16"),
            ("10.3.4.5/16", "10.3.0.0/16"),
            ("00fd00::/64", "fd00::/64"),
            ("::ffff:10.5.0.0/112", "10.5.0.0/16"),
            ("::FFFF:a05:0/112", "10.5.0.0/16"),
            ("::ffff:010.005.0.0/0112", "10.5.0.0/16"),
            ("::ffff:0.0.0.0/96", "0.0.0.0/0"),
            ("::ffff:10.5.0.0/64", "::/64"),
        ] {
            assert_eq!(Cidr::parse(written).map(|cidr| cidr.net), meant.parse().ok(), "{written}");
        }
    }

    #[test]
    fn what_the_api_server_refuses_is_no_cidr() {
        for text in
            ["10.0.0.0", "10.0.0.0/", "10.0.0.0/+8", "10.0.0.0/33", "10.0.0/8", "0256.0.0.0/8", "1fd00::/8", "0é/8"]
        {
            assert_eq!(Cidr::parse(text), None, "{text}");
        }
    }
}
