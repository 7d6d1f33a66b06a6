//! Host patterns and address rules. Nothing here opens a connection.

use std::net::{IpAddr, Ipv4Addr};

use isoplug::{ErrorKind, Grants, Trust};
use isoplug_ops::grants::{HostPattern, Network};
use url::Url;

use crate::support::{Mode, TestEnv};

fn create_network(hosts: &[&str]) -> Network {
    Network::new("p", &hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
}

fn is_allowed(pattern: &str, url: &str) -> bool {
    pattern.parse::<HostPattern>().unwrap().matches(&Url::parse(url).unwrap())
}

#[test]
fn a_pattern_covers_its_hosts_and_no_others() {
    for (pattern, covered, other) in [
        ("api.test", "http://API.test.:81/", "http://api.test.evil.test/"),
        ("api.test", "https://api.test/", "https://api.test@evil.test/"),
        ("api.test:443", "https://api.test/", "http://api.test/"),
        ("*.api.test", "http://a.b.api.test/", "http://api.test/"),
        ("*.api.test:8443", "https://a.api.test:8443/", "https://xapi.test:8443/"),
        ("bücher.test", "http://xn--bcher-kva.test/", "http://bucher.test/"),
        ("127.0.0.1", "http://0x7f.1/", "http://localhost/"),
        ("[::1]:80", "http://[0:0::1]/", "http://[::1]:81/"),
        ("*", "http://any.test/", "http://2130706433/"),
        ("*", "http://203.0.113.1/", "http://[::ffff:10.0.0.1]/"),
    ] {
        assert!(is_allowed(pattern, covered), "{pattern} covers {covered}");
        assert!(!is_allowed(pattern, other), "{pattern} does not cover {other}");
    }
}

#[test]
fn matching_agrees_with_a_label_comparison() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut generate_labels = || -> Vec<_> {
        (0..random.usize(1..4)).map(|_| random.choice(["a", "b", "ab", "a-b"]).unwrap()).collect()
    };
    for _ in 0..3000 {
        let (granted, requested) = (generate_labels(), generate_labels());
        let (name, url) = (granted.join("."), format!("https://{}/", requested.join(".").to_uppercase()));
        assert_eq!(is_allowed(&name, &url), granted == requested, "{name} {url}");
        let is_subdomain = requested.len() > granted.len() && requested.ends_with(&granted);
        assert_eq!(is_allowed(&format!("*.{name}:443"), &url), is_subdomain, "*.{name} {url}");
        assert!(!is_allowed(&format!("{name}:80"), &url));
    }
}

#[test]
fn a_name_reaches_a_local_address_only_if_that_is_granted_too() {
    let local = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.0.1 169.254.1.1 100.64.0.1 \
                 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
    for text in local.split_whitespace() {
        let check = |hosts| create_network(hosts).check_address("api.test", text.parse().unwrap(), 80);
        let exact = ["api.test", text];
        assert!(check(&["api.test", "*"]).is_err(), "{text}");
        assert!(check(&exact).is_ok(), "{text}");
    }
    for text in ["172.15.255.255", "172.32.0.0", "203.0.113.1", "2001:db8::1", "64:ff9b::cb00:7101"] {
        assert!(
            create_network(&["api.test"]).check_address("api.test", text.parse().unwrap(), 80).is_ok(),
            "{text}"
        );
    }
    let check_localhost = |address: &str, port| {
        create_network(&["localhost:80"]).check_address("x", address.parse().unwrap(), port)
    };
    assert!(check_localhost("::1", 80).is_ok());
    assert!(check_localhost("::1", 81).is_err());
    assert!(check_localhost("10.0.0.1", 80).is_err());
}

#[test]
fn address_notation_does_not_change_the_result() {
    let (mut random, any) = (fastrand::Rng::with_seed(4), create_network(&["*"]));
    for _ in 0..3000 {
        let address = Ipv4Addr::from(random.u32(..));
        let allowed = any.check_address("api.test", IpAddr::V4(address), 80).is_ok();
        assert!(!allowed || !(address.is_private() || address.is_loopback() || address.is_link_local()));
        let bits = address.to_bits();
        for host in [
            format!("{bits}"),
            format!("{bits:#x}"),
            format!("0{bits:o}"),
            format!("[{}]", address.to_ipv6_mapped()),
        ] {
            assert_eq!(
                any.check_url(&Url::parse(&format!("http://{host}/")).unwrap()).is_ok(),
                allowed,
                "{host}"
            );
        }
    }
}

#[tokio::test]
async fn a_bad_pattern_is_an_error_at_load() {
    for invalid_pattern in [
        "",
        "https://a.test",
        "a.test/x",
        "a.test:0",
        "a.test:x",
        "a*.test",
        "*.1.2.3.4",
        "a..test",
        "010.0.0.1",
        "a,b",
    ] {
        assert!(invalid_pattern.parse::<HostPattern>().is_err(), "{invalid_pattern}");
    }
    let env = TestEnv::new(Mode::Thread);
    let declared = "export default { id: 'p', permissions: { network: ['https://a.test'] }, setup() {} }";
    let error = env
        .build_engine()
        .load(env.write_file("p.mjs", declared), Trust::Declared)
        .await
        .unwrap_err()
        .to_string();
    assert!(["p.mjs", "permissions.network", "no scheme"].iter().all(|part| error.contains(part)), "{error}");

    let (plugin, grants) = (env.write_plugin("q", ""), Grants::none().network("a.test/x"));
    assert_eq!(
        env.build_engine().load(&plugin, Trust::Only(grants)).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    let output = env.create_command("inspect").arg(plugin).arg("--allow-net=a.test/x").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}
