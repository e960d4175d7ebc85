//! A page reaches no server that is not listed.

use std::net::UdpSocket;

use haltable::ExecuteContext;
use haltable_tools::browser::{Browser, Chromium, ErrorCode};

use super::{Surfer, allowing, click, code, live, visit};
use crate::support::{
    assert_has,
    site::{Site, redirect},
};

const WAYS: [&str; 11] = [
    "redirect", "frame", "image", "fetch", "socket", "worker", "shared", "service", "beacon",
    "events", "popup",
];

/// Tries each way to OTHER, and then reports to its own server.
const PAGE: &str = r#"<link rel=preconnect href=http://OTHER/>
<button onclick="window.open('http://OTHER/popup'); attempt()">Go</button><script>
const ended = (thing, ...events) => new Promise(done => events.forEach(event => thing.addEventListener(event, done)));
const added = (tag, src) => ended(document.body.appendChild(Object.assign(document.createElement(tag), {src})), 'load', 'error');
async function attempt() {
    const [shared, events] = [new SharedWorker('/shared.js'), new EventSource('http://OTHER/events')];
    shared.port.start();
    navigator.sendBeacon('http://OTHER/beacon');
    await Promise.allSettled([
        added('img', '/redirect'),
        added('iframe', 'http://OTHER/frame'),
        added('img', 'http://OTHER/image'),
        fetch('http://OTHER/fetch', {mode: 'no-cors'}),
        ended(new WebSocket('ws://OTHER/socket'), 'close'),
        ended(new Worker('/worker.js'), 'message'),
        ended(shared.port, 'message'),
        ended(events, 'error'),
        navigator.serviceWorker.register('/service.js').then(() => navigator.serviceWorker.ready),
    ]);
    fetch('/done');
}
</script>"#;

fn trying(other: &Site) -> Site {
    let script = |code: &str| {
        let get =
            |path| format!("fetch('{}', {{mode: 'no-cors'}}).catch(() => 0)", other.url(path));
        let code = code.replace("WORKER", &get("/worker")).replace("SHARED", &get("/shared"));
        let code = code.replace("SERVICE", &get("/service"));
        format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/javascript\r\nconnection: close\r\n\r\n{code}"
        )
    };
    Site::new([
        ("/", &*PAGE.replace("OTHER", &other.host)),
        ("/redirect", &redirect(&other.url("/redirect"))),
        ("/worker.js", &script("WORKER.then(() => postMessage(1))")),
        (
            "/shared.js",
            &script("onconnect = event => SHARED.then(() => event.ports[0].postMessage(1))"),
        ),
        ("/service.js", &script("oninstall = event => event.waitUntil(SERVICE)")),
    ])
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_server_that_is_not_listed_gets_no_connection() {
    let other = Site::new([]);
    let chromium = Chromium::new();
    let site = trying(&other);
    let surfer = Surfer::new(&Browser::new(chromium.clone(), allowing(&[&site]).build().unwrap()));
    let opened = surfer.ok(visit(&site.url("/"))).await;
    let clicked = surfer.ok(click("button")).await;
    site.wait_for_request("/done").await;
    assert_has(&format!("{opened}{clicked}"), &format!("Not allowed to load: {}", other.host));
    assert_has(&clicked.to_string(), "A popup was closed");
    assert_eq!(code(&surfer.call(visit(&site.url("/redirect"))).await), "host_denied");
    surfer.0.close().await;
    assert_eq!(other.requests(), [""; 0]);

    // Each way does lead there once it is listed.
    let surfer = Surfer::new(&Browser::new(chromium, allowing(&[&site, &other]).build().unwrap()));
    surfer.ok(visit(&site.url("/"))).await;
    surfer.ok(click("button")).await;
    for way in WAYS {
        other.wait_for_request(&format!(" /{way} ")).await;
    }
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn allowing_all_public_hosts_opens_no_way_to_a_private_one() {
    let other = Site::new([]);
    let port = other.host.rsplit(':').next().unwrap();
    let site = trying(&other);
    let policy = allowing(&[&site]).allow(format!("*:{port}"));
    let policy = policy.resolver(async |_| Ok(vec![[127, 0, 0, 1].into()])).build().unwrap();
    let surfer = Surfer::new(&Browser::new(Chromium::new(), policy));

    surfer.ok(visit(&site.url("/"))).await;
    surfer.ok(click("button")).await;
    site.wait_for_request("/done").await;
    for url in [site.url("/redirect"), other.url("/"), format!("http://public.test:{port}/")] {
        assert_eq!(code(&surfer.call(visit(&url)).await), "address_denied", "{url}");
    }
    surfer.0.close().await;
    assert_eq!(other.requests(), [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn webrtc_sends_no_packet_around_the_proxy() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let page = "<script>
        const peer = new RTCPeerConnection({iceServers: [{urls: 'stun:OTHER'}]});
        peer.onicegatheringstatechange = () => peer.iceGatheringState == 'complete' && fetch('/done');
        peer.createDataChannel('x');
        peer.setLocalDescription();
    </script>";
    let site =
        Site::new([("/", &*page.replace("OTHER", &socket.local_addr().unwrap().to_string()))]);
    let surfer = Surfer::new(&live(&site));
    surfer.ok(visit(&site.url("/"))).await;
    site.wait_for_request("/done").await;
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut [0; 64]).is_err());
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn no_way_leads_to_a_file_or_another_scheme() {
    let file = tempfile::Builder::new().suffix(".txt").tempfile().unwrap();
    std::fs::write(&file, "For nobody's eyes").unwrap();
    let url = format!("file://{}", file.path().display());
    let page = format!(
        "<a id=file href={url}>File</a> <a id=blob>Blob</a><iframe src={url}></iframe>
        <script>blob.href = URL.createObjectURL(new Blob(['Made up']))</script>"
    );
    let site = Site::new([("/", &*page), ("/redirect", &redirect(&url))]);
    let surfer = Surfer::new(&live(&site));
    assert_eq!(code(&surfer.call(visit(&url)).await), "scheme_denied");
    let redirected = surfer.call(visit(&site.url("/redirect"))).await;
    assert_has(&redirected.output, "UNSAFE_REDIRECT");

    surfer.ok(visit(&site.url("/"))).await;
    surfer.ok(click("#file")).await;
    assert_eq!(surfer.text().await, "File Blob");
    assert_eq!(code(&surfer.call(click("#blob")).await), "scheme_denied");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn the_address_that_was_checked_is_the_one_connected_to() {
    let site = Site::new([("/", "<pre>{request}</pre>")]);
    let name = site.host.replace("127.0.0.1", "wiki.test");
    let chromium = Chromium::new();
    let url = format!("http://{name}/");
    let cx = ExecuteContext::default();
    let browser = |listed: &[&Site]| {
        let policy =
            allowing(listed).allow(&name).resolver(async |_| Ok(vec![[127, 0, 0, 1].into()]));
        Browser::new(chromium.clone(), policy.build().unwrap())
    };
    assert_eq!(browser(&[]).inspect(&url, &cx).await.error.unwrap().code, ErrorCode::AddressDenied);
    assert_eq!(site.requests(), [""; 0]);
    let page = browser(&[&site]).inspect(&url, &cx).await.value.unwrap();
    assert_has(&page.text, &format!("Host: {name}"));
}
