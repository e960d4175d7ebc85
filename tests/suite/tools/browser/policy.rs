//! The address rules and the redaction. Nothing here opens a connection.

use std::net::IpAddr;

use haltable::ExecuteContext;
use haltable_tools::browser::{Browser, Element, ErrorCode, FakeBrowser, Observation, Policy};

use crate::support::assert_has;

/// Every name has these addresses.
fn policy(hosts: &[&str], answers: &[&str]) -> Policy {
    let answers: Vec<_> = answers.iter().map(|text| text.parse::<IpAddr>().unwrap()).collect();
    let policy = Policy::builder().resolver(move |_| std::future::ready(Ok(answers.clone())));
    hosts.iter().fold(policy, |policy, host| policy.allow(*host)).build().unwrap()
}

#[test]
fn a_url_needs_a_listed_host_and_port_and_a_web_scheme() {
    assert_eq!(policy(&[], &[]).check("https://a.test/").unwrap_err().code, ErrorCode::HostDenied);
    let policy = policy(&["A.test", "*.b.test", "c.test:8443", "bücher.test", "127.0.0.1:81"], &[]);
    for url in [
        "https://a.test/x",
        "HTTP://A.TEST.:80",
        "https://x.y.b.test",
        "https://c.test:8443",
        "https://xn--bcher-kva.test",
        "http://0x7f.1:81/",
        "http://[::ffff:127.0.0.1]:81/",
    ] {
        assert!(policy.check(url).is_ok(), "{url}");
    }
    for (url, code) in [
        ("https://x.a.test", ErrorCode::HostDenied),
        ("https://a.test.evil.test", ErrorCode::HostDenied),
        ("https://a.test:8443", ErrorCode::HostDenied),
        ("https://b.test", ErrorCode::HostDenied),
        ("https://evilb.test", ErrorCode::HostDenied),
        ("https://c.test", ErrorCode::HostDenied),
        ("https://evil.test\\@a.test", ErrorCode::HostDenied),
        ("http://127.0.0.1:82", ErrorCode::HostDenied),
        ("http://localhost:81", ErrorCode::HostDenied),
        ("https://me:pw@a.test", ErrorCode::InvalidUrl),
        ("https://a.test@evil.test", ErrorCode::InvalidUrl),
        ("a.test/page", ErrorCode::InvalidUrl),
        ("file:///etc/hostname", ErrorCode::SchemeDenied),
        ("view-source:https://a.test", ErrorCode::SchemeDenied),
        ("blob:https://a.test/1", ErrorCode::SchemeDenied),
        ("data:text/html,x", ErrorCode::SchemeDenied),
        ("javascript:1", ErrorCode::SchemeDenied),
        ("chrome://version", ErrorCode::SchemeDenied),
        ("ftp://a.test", ErrorCode::SchemeDenied),
    ] {
        assert_eq!(policy.check(url).unwrap_err().code, code, "{url}");
    }
}

#[tokio::test]
async fn one_answer_that_is_not_public_denies_the_host() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.255.255 192.0.0.8 \
        192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 \
        64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1 fc00::1 fe80::1 ff02::1";
    for address in private.split_whitespace() {
        let denied = policy(&["a.test"], &["1.2.3.4", address]).addresses("a.test", 443).await;
        assert_eq!(denied.unwrap_err().code, ErrorCode::AddressDenied, "{address}");
    }
    for address in "1.2.3.4 172.32.0.1 100.128.0.1 223.1.1.1 2a00::1 64:ff9b::102:304".split(' ') {
        let found = policy(&["a.test"], &[address]).addresses("a.test", 443).await.unwrap();
        assert_eq!(found, [(address.parse::<IpAddr>().unwrap(), 443).into()]);
    }
    let unknown = policy(&["a.test"], &[]).addresses("a.test", 443).await;
    assert_eq!(unknown.unwrap_err().code, ErrorCode::LoadFailed);
}

#[tokio::test]
async fn a_private_address_needs_to_be_listed_with_its_port() {
    let policy = policy(&["wiki.test:81", "wiki.test:82", "10.0.0.5:81"], &["10.0.0.5"]);
    assert!(policy.addresses("wiki.test", 81).await.is_ok());
    assert_eq!(policy.addresses("wiki.test", 82).await.unwrap_err().code, ErrorCode::AddressDenied);
    assert_eq!(policy.addresses("other.test", 81).await.unwrap_err().code, ErrorCode::HostDenied);
}

#[tokio::test]
async fn a_star_allows_every_public_host_and_no_private_one() {
    let open = policy(&["*", "*:8443"], &["1.2.3.4"]);
    for url in ["https://a.test/", "http://x.y.test", "http://1.2.3.4", "https://[2a00::1]:8443"] {
        assert!(open.check(url).is_ok(), "{url}");
    }
    assert!(open.addresses("a.test", 443).await.is_ok());
    assert_eq!(open.check("http://a.test:25").unwrap_err().code, ErrorCode::HostDenied);
    assert_eq!(open.check("file:///x").unwrap_err().code, ErrorCode::SchemeDenied);

    let private = "localhost LOCALHOST. 127.0.0.1 0x7f.1 2130706433 0 10.0.0.1 192.168.1.1 169.254.1.1 \
        100.64.0.1 [::1] [::] [::ffff:127.0.0.1] [64:ff9b::a00:1] [fe80::1] [fd00::1]";
    for host in private.split_whitespace() {
        let refused = open.check(&format!("http://{host}/")).unwrap_err();
        assert_eq!(refused.code, ErrorCode::AddressDenied, "{host}");
        assert_eq!(open.addresses(host, 80).await.unwrap_err().code, refused.code, "{host}");
    }

    // A private address that is listed is reached by its own names, and not by a stranger's.
    let mixed = policy(&["*", "wiki.test", "10.0.0.5:80"], &["10.0.0.5"]);
    assert!(mixed.addresses("wiki.test", 80).await.is_ok());
    assert!(mixed.addresses("10.0.0.5", 80).await.is_ok());
    assert_eq!(mixed.addresses("evil.test", 80).await.unwrap_err().code, ErrorCode::AddressDenied);
}

#[test]
fn a_bad_entry_is_refused_with_its_remedy() {
    for (host, remedy) in [
        ("10.0.0.5", "needs its port"),
        ("localhost", "needs its port"),
        ("https://a.test/", "no scheme"),
        ("*.*", "*.example.com"),
        ("", "*.example.com"),
        ("a.*.test", "*.example.com"),
        ("::1", "brackets"),
        ("a.test:http", "port"),
    ] {
        assert_has(&Policy::builder().allow(host).build().unwrap_err().to_string(), remedy);
    }
    let error = Policy::builder().redact("hunter2(").build().unwrap_err().to_string();
    assert!(error.contains("unclosed") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn secrets_are_taken_out_of_all_that_a_result_holds() {
    let secret = "Zq81xLm40Pw7Rt2Vb9Kd";
    let text = [
        "Keep this.",
        "sk-proj-$ ghp_$ eyJ$.$.$ Bearer $",
        "password: $ API_KEY=$ {\"client_secret\": \"a $\"}",
        "postgres://me:$@db.test/x",
        "-----BEGIN RSA PRIVATE KEY-----\n$\n-----END RSA PRIVATE KEY-----",
        "Customer K-123456. And this.",
    ];
    let mut page = Observation::new(text.join("\n").replace('$', secret));
    page.title = format!("token={secret}");
    page.elements.push(Element::new("#K-123456", "link", &format!("ghp_{secret}")));
    let url = format!("https://a.test/?access_token={secret}&page=2");
    let policy = Policy::builder().allow("a.test").redact(r"K-\d{6}").build().unwrap();
    let browser = Browser::new(FakeBrowser::new().page(&url, page), policy);

    let cx = ExecuteContext::default();
    let missing = browser.inspect(format!("{url}0"), &cx).await;
    let report = serde_json::to_string(&(browser.inspect(&url, &cx).await, missing)).unwrap();
    assert!(!report.contains(secret) && !report.contains("123456"), "{report}");
    for kept in ["Keep this.", "Customer [redacted]. And this.", "[redacted]&page=2", "@db.test"] {
        assert_has(&report, kept);
    }
}
