use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The network of `bits` that holds an address, such as `192.0.2.0/24`.
///
/// A port is ignored, and of a forwarded list the first address is the client's. An IPv4 address has only
/// 32 bits, so `/64` leaves it whole.
pub(crate) fn network(text: &[u8], bits: u8) -> Option<String> {
    let text = str::from_utf8(text).ok()?.split(',').next()?.trim();
    let address: IpAddr =
        text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip())).ok()?;
    Some(match address.to_canonical() {
        IpAddr::V4(address) => {
            let bits = bits.min(32);
            format!(
                "{}/{bits}",
                Ipv4Addr::from_bits(address.to_bits() & !u32::MAX.unbounded_shr(bits.into()))
            )
        }
        IpAddr::V6(address) => {
            format!(
                "{}/{bits}",
                Ipv6Addr::from_bits(address.to_bits() & !u128::MAX.unbounded_shr(bits.into()))
            )
        }
    })
}
