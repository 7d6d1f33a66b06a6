//! Network grants: the hosts that a plugin may request, and the addresses to which their names may resolve
//! (SSRF protection).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::{Host, Url};

use super::{Denial, DenialCause, Grant};

/// The addresses of `localhost`, which is never sent to a resolver.
pub(crate) const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// One entry of a `network` list. Without a port it covers every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    hosts: HostSet,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum HostSet {
    /// `*`
    Public,
    /// `*.example.org`, kept as `.example.org`.
    Subdomains(String),
    Name(String),
    Address(IpAddr),
}

/// Text that is not a [`HostPattern`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{text:?} is not a host pattern: {reason}; write it like api.example.com, *.example.org:8443 or [::1]:80"
)]
pub struct BadHostPattern {
    text: String,
    reason: &'static str,
}

impl FromStr for HostPattern {
    type Err = BadHostPattern;

    fn from_str(text: &str) -> Result<Self, BadHostPattern> {
        Self::parse(text.trim()).map_err(|reason| BadHostPattern { text: text.to_owned(), reason })
    }
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(['/', '@', '?', '#']) {
            return Err("a pattern may have no scheme, user or path");
        } else if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self { hosts: HostSet::Address(address.to_canonical()), port: None });
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            None => (text, None),
            Some((host, "*")) => (host, None),
            Some((host, port)) => {
                let port = port.parse().ok().filter(|&port| port > 0);
                (host, Some(port.ok_or("the port must be a number from 1 to 65535")?))
            }
        };
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => HostSet::Public,
            None => Self::parse_host(host)?,
            Some(parent) => match Self::parse_host(parent)? {
                HostSet::Name(parent) => HostSet::Subdomains(format!(".{parent}")),
                _ => return Err("a name must follow `*.`"),
            },
        };
        Ok(Self { hosts, port })
    }

    /// Uses the URL parser, so that patterns and URLs normalize case, IDNA and numeric hosts identically.
    fn parse_host(text: &str) -> Result<HostSet, &'static str> {
        const MALFORMED_MESSAGE: &str = "the host is neither a name nor an address";
        if text.contains('*') {
            return Err("`*` may only stand for the whole first label");
        }
        let is_label_byte = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_label_byte);
        match Host::parse(text).map_err(|_| MALFORMED_MESSAGE)? {
            Host::Domain(name) if strip_trailing_dot(&name).split('.').all(is_label) => {
                Ok(HostSet::Name(strip_trailing_dot(&name).to_owned()))
            }
            Host::Domain(_) => Err(MALFORMED_MESSAGE),
            Host::Ipv4(address) if address.to_string() == text => Ok(HostSet::Address(address.into())),
            // A user who approves `010.0.0.1` would not expect octal, in which it means 8.0.0.1.
            Host::Ipv4(_) => Err("an IPv4 address must be four decimal numbers"),
            Host::Ipv6(address) => Ok(HostSet::Address(address.to_canonical())),
        }
    }

    /// Whether this covers the host and the port of `url`.
    pub fn matches(&self, url: &Url) -> bool {
        let Some((host, port)) = url.host().zip(url.port_or_known_default()) else { return false };
        match host {
            Host::Domain(name) => self.matches_name(strip_trailing_dot(name), port),
            Host::Ipv4(address) => self.matches_address(address.into(), port),
            Host::Ipv6(address) => self.matches_address(address.to_canonical(), port),
        }
    }

    fn matches_name(&self, name: &str, port: u16) -> bool {
        self.covers_port(port)
            && match &self.hosts {
                HostSet::Public => true,
                HostSet::Subdomains(suffix) => name.len() > suffix.len() && name.ends_with(suffix),
                HostSet::Name(granted) => name == granted,
                HostSet::Address(_) => false,
            }
    }

    fn matches_address(&self, address: IpAddr, port: u16) -> bool {
        self.covers_port(port)
            && (self.hosts == HostSet::Address(address)
                || self.hosts == HostSet::Public && is_public(address))
    }

    /// What both patterns cover, if anything.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let narrower =
            [(self, other), (other, self)].into_iter().find(|(wide, narrow)| wide.covers_hosts(narrow))?.1;
        let port = self.port.or(other.port);
        let ports_overlap = port.is_none_or(|port| other.covers_port(port));
        ports_overlap.then(|| Self { hosts: narrower.hosts.clone(), port })
    }

    fn covers_hosts(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (HostSet::Public, HostSet::Address(address)) => is_public(*address),
            (HostSet::Public, HostSet::Name(name)) => name != "localhost",
            (HostSet::Public, _) => true,
            (HostSet::Subdomains(suffix), HostSet::Subdomains(name) | HostSet::Name(name)) => {
                name.ends_with(suffix)
            }
            (own_hosts, other_hosts) => own_hosts == other_hosts,
        }
    }

    fn covers_port(&self, port: u16) -> bool {
        self.port.is_none_or(|granted| granted == port)
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.hosts {
            HostSet::Public => write!(formatter, "*"),
            HostSet::Subdomains(suffix) => write!(formatter, "*{suffix}"),
            HostSet::Name(name) => write!(formatter, "{name}"),
            HostSet::Address(IpAddr::V4(address)) => write!(formatter, "{address}"),
            HostSet::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

/// Returns `name` without a trailing dot.
pub(crate) fn strip_trailing_dot(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}

/// The network allowlist of one plugin.
#[derive(Clone, Debug)]
pub struct Network {
    plugin: String,
    patterns: Vec<HostPattern>,
}

impl Network {
    /// Creates the allowlist of `plugin` from `hosts`. An entry that is not a [`HostPattern`] is ignored.
    pub fn new(plugin: &str, hosts: &[String]) -> Self {
        Self { plugin: plugin.to_owned(), patterns: hosts.iter().flat_map(|host| host.parse()).collect() }
    }

    /// Checks the host and the port of `url`. A name must also pass [`Network::check_address`].
    pub fn check_url(&self, url: &Url) -> Result<(), Denial> {
        if self.patterns.iter().any(|pattern| pattern.matches(url)) {
            return Ok(());
        }
        let host = url.host_str().unwrap_or_default();
        let resource = url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        let denial_cause = DenialCause::Missing(Grant::Network(resource.clone()));
        Err(Denial::new(&self.plugin, "connect to", resource, denial_cause))
    }

    /// Checks an `address` that a granted `name` resolved to.
    pub fn check_address(&self, name: &str, address: IpAddr, port: u16) -> Result<(), Denial> {
        let address = address.to_canonical();
        let covers_address = |pattern: &HostPattern| match &pattern.hosts {
            HostSet::Name(name) => {
                name == "localhost" && LOCALHOST.contains(&address) && pattern.covers_port(port)
            }
            _ => pattern.matches_address(address, port),
        };
        if is_public(address) || self.patterns.iter().any(covers_address) {
            return Ok(());
        }
        let denial_cause = DenialCause::NonPublicAddress(SocketAddr::new(address, port));
        Err(Denial::new(&self.plugin, "connect to", name, denial_cause))
    }
}

/// Whether `address` is globally routable. `IpAddr::is_global` is not stable yet.
fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            // This host, loopback, multicast and reserved.
            [0 | 127 | 224.., ..]
            // Private networks, and carrier-grade NAT, which some VPNs use.
            | [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..]
            // Link-local, protocol assignments and benchmarks.
            | [169, 254, ..] | [192, 0, 0, _] | [198, 18..=19, ..]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 addresses route to the IPv4 address that they embed.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            // Teredo and other protocol assignments.
            [0x2001, ..0x200, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    fn parse_url(authority: &str) -> Url {
        format!("https://{authority}/").parse().unwrap()
    }

    #[test]
    fn patterns_are_normalized() {
        for (text, expected) in [
            (" API.Example.com. ", "api.example.com"),
            ("*.example.org:8443", "*.example.org:8443"),
            ("example.org:*", "example.org"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("::1", "[::1]"),
            ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
        ] {
            assert_eq!(parse_pattern(text).to_string(), expected);
        }
    }

    #[test]
    fn invalid_patterns_are_rejected() {
        let texts = ["", "https://a.test", "user@a.test", "a.test:0", "a.test:65536", "a.*.test", "*a.test"];
        for text in texts.into_iter().chain(["*.10.0.0.1", "010.0.0.1", "a..test"]) {
            assert!(text.parse::<HostPattern>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn patterns_match_whole_labels_and_ports() {
        for (pattern, authority, expected) in [
            ("*.a.test", "x.y.a.test", true),
            ("*.a.test", "a.test", false),
            ("*.a.test", "xa.test", false),
            ("a.test", "a.test.:8443", true),
            ("a.test:443", "a.test", true),
            ("a.test:80", "a.test", false),
            ("*", "10.0.0.1", false),
            ("10.0.0.1", "[::ffff:10.0.0.1]", true),
        ] {
            assert_eq!(
                parse_pattern(pattern).matches(&parse_url(authority)),
                expected,
                "{pattern} {authority}"
            );
        }
    }

    #[test]
    fn intersection_matches_what_both_patterns_match() {
        let hosts = ["a.test", "x.a.test", "y.x.a.test", "b.test", "10.0.0.1", "203.0.113.1"];
        let pattern_hosts = [&hosts[..], &["*", "*.a.test", "*.x.a.test"]].concat();
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate_authority = |hosts: &[&str]| {
            format!("{}{}", hosts[random.usize(..hosts.len())], ["", ":443", ":8443"][random.usize(..3)])
        };
        for _ in 0..5000 {
            let left = parse_pattern(&generate_authority(&pattern_hosts));
            let right = parse_pattern(&generate_authority(&pattern_hosts));
            let url = parse_url(&generate_authority(&hosts));
            let is_matched = left.intersection(&right).is_some_and(|pattern| pattern.matches(&url));
            assert_eq!(is_matched, left.matches(&url) && right.matches(&url), "{left} {right} {url}");
        }
    }

    #[test]
    fn special_purpose_addresses_are_not_public() {
        let ipv4 = "0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.0 172.31.255.255 192.168.0.1 \
                    100.64.0.1 169.254.0.1 224.0.0.1";
        let ipv6 = "::1 fe80::1 fd00::1 ff02::1 2001::1 64:ff9b::a00:1 2002:7f00:1::";
        for text in ipv4.split(' ').chain(ipv6.split(' ')) {
            assert!(!is_public(text.parse().unwrap()), "{text}");
        }
        for text in ["172.15.255.255", "172.32.0.0", "100.128.0.0", "2001:200::", "64:ff9b::cb00:7101"] {
            assert!(is_public(text.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn a_private_address_needs_its_own_grant() {
        let network = Network::new("demo", &["*".into(), "10.0.0.1:80".into(), "localhost:81".into()]);
        let check = |address: &str, port| network.check_address("a.test", address.parse().unwrap(), port);
        assert!(check("::ffff:10.0.0.1", 80).is_ok());
        assert!(check("127.0.0.1", 81).is_ok());
        assert!(check("127.0.0.1", 80).is_err());
        assert_eq!(check("10.0.0.1", 81).unwrap_err().missing_grant.unwrap().network, ["10.0.0.1:81"]);
    }
}
