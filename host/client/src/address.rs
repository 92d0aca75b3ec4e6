//! Which addresses are on the public internet, by IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const fn v4(a: u8, b: u8, c: u8, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), length)
}

const fn v6(a: u16, b: u16, length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), length)
}

const SPECIAL_V4: [Ipv4Net; 15] = [
    v4(0, 0, 0, 8),
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(169, 254, 0, 16),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 88, 99, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    v4(224, 0, 0, 3),
    // Azure's platform endpoint, which is public in name only.
    Ipv4Net::new_assert(Ipv4Addr::new(168, 63, 129, 16), 32),
];

/// Only `2000::/3` is public at all. These are Teredo and other protocols, documentation, and 6to4.
const SPECIAL_V6: [Ipv6Net; 4] =
    [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x3fff, 0, 20), v6(0x2002, 0, 16)];

/// An IPv6 address that stands for an IPv4 one, mapped or through NAT64, is judged as that.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|net| net.contains(&address)),
        IpAddr::V6(address) if v6(0x64, 0xff9b, 96).contains(&address) => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            v6(0x2000, 0, 3).contains(&address) && !SPECIAL_V6.iter().any(|net| net.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let mut rng = fastrand::Rng::with_seed(12);
        for _ in 0..50_000 {
            let first = rng.choice([0, 10, 127, 169, 172, 192, 224, 255, 8, 151]).unwrap();
            let second = rng.choice([254, 168, 16, 31, 32, 1]).unwrap();
            let address = Ipv4Addr::new(first, second, rng.u8(..), rng.u8(..));
            let is_local = address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || !(1..224).contains(&first);
            let nat64 = Ipv6Addr::from_bits(0x0064_ff9b << 96 | u128::from(address.to_bits()));
            for spelling in [address.into(), address.to_ipv6_mapped().into(), nat64.into()] {
                assert_eq!(is_public(spelling), !is_local, "{spelling}");
            }
            assert!(!is_public(address.to_ipv6_compatible().into()));
        }
        for special in [
            "::",
            "::1",
            "fe80::1",
            "fd00:ec2::254",
            "ff02::1",
            "2002:7f00:1::",
            "2001::1",
            "64:ff9b:1::1",
            "100.100.100.200",
        ] {
            assert!(!is_public(special.parse().unwrap()), "{special}");
        }
        assert!(is_public("2606:4700::1".parse().unwrap()));
    }
}
