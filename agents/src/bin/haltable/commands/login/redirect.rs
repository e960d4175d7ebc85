//! Receives the address that the browser is sent to after a sign-in: as a request on loopback, or
//! pasted by the user.

use std::{
    io::{BufRead, stdin},
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use haltable::visible;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};

use crate::{
    exit::CliError,
    stdio::{console::Console, tty},
};

/// The limit on the head of a request, which has the cookies of everything else on localhost.
const MAX_HEAD_BYTES: u64 = 256 << 10;
const MAX_CONNECTIONS: usize = 64;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Redirects {
    /// The redirect URI.
    pub uri: String,
    /// There is no listener for a URI that is not on this machine.
    listener: Option<TcpListener>,
}

pub struct Redirect {
    pub url: String,
    /// The browser's connection, unless the address was pasted.
    stream: Option<TcpStream>,
}

impl Redirects {
    /// Listens at the `configured` URI, or else on a free port.
    pub async fn listen(configured: Option<&str>) -> Result<Self, CliError> {
        let Some(uri) = configured else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let uri = format!("http://{}/callback", listener.local_addr()?);
            return Ok(Self { uri, listener: Some(listener) });
        };

        let Some(address) = loopback_address(uri) else {
            return Ok(Self { uri: uri.into(), listener: None });
        };
        let listener = TcpListener::bind(address).await.map_err(|error| {
            CliError::failed(format!(
                "cannot listen on {address}: {error}; end what uses that port, or change `oauth.callbackPort`"
            ))
        })?;
        Ok(Self { uri: uri.into(), listener: Some(listener) })
    }

    /// Waits for the redirect that has the `state` of `authorization_url`. Any other is turned away,
    /// since any program or web page can send one.
    pub async fn answer_to(
        self,
        authorization_url: &str,
        console: &Console,
    ) -> Result<Redirect, CliError> {
        let is_answer = |url: &str| state_of(url) == state_of(authorization_url);
        let mut pasted = read_lines();
        let mut requests = JoinSet::new();
        loop {
            let listener = self.listener.as_ref().filter(|_| requests.len() < MAX_CONNECTIONS);
            tokio::select! {
                // A browser also opens connections on which it sends nothing.
                Some(accepted) = async { Some(listener?.accept().await) } => {
                    requests.spawn(timeout(HEAD_TIMEOUT, read_request(accepted?.0)));
                }
                Some(request) = requests.join_next() => match request {
                    Ok(Ok(Some(redirect))) if is_answer(&redirect.url) => return Ok(redirect),
                    Ok(Ok(Some(other))) => other.respond("404 Not Found", "This is not the sign-in.").await,
                    _ => {}
                },
                Some(line) = pasted.recv() => {
                    let url = line.trim().trim_matches(['"', '\'']);
                    if is_answer(url) && url != authorization_url {
                        return Ok(Redirect { url: url.into(), stream: None });
                    }
                    console.err(format!("Paste the whole address that starts with {}\n", visible(&self.uri))).await;
                }
                else => return Err(CliError::failed("no address was pasted; try again at a terminal")),
            }
        }
    }
}

impl Redirect {
    /// Tells the browser how the sign-in has ended.
    pub async fn report(self, has_succeeded: bool) {
        if has_succeeded {
            self.respond("200 OK", "You are signed in, and can close this page.").await;
        } else {
            self.respond("400 Bad Request", "The sign-in failed. The terminal says why.").await;
        }
    }

    async fn respond(self, status: &str, text: &str) {
        let Some(mut stream) = self.stream else { return };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n{text}",
            text.len()
        );
        let _ = stream.write_all(response.as_bytes()).await;
    }
}

/// Reads the head of a GET request.
async fn read_request(mut stream: TcpStream) -> Option<Redirect> {
    let mut lines = BufReader::new((&mut stream).take(MAX_HEAD_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    let target = first.strip_prefix("GET ")?.split(' ').next()?;
    // Closing a socket that has unread data would reset it, and the browser would show no page.
    while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
    Some(Redirect { url: format!("http://localhost{target}"), stream: Some(stream) })
}

/// Returns the lines of stdin. A job in the background reads none, because that would stop it.
fn read_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    if !tty::in_background() {
        thread::spawn(move || {
            let mut lines = stdin().lock().lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.blocking_send(line))
        });
    }
    lines
}

fn loopback_address(uri: &str) -> Option<SocketAddr> {
    let authority = uri.strip_prefix("http://")?.split(['/', '?']).next()?;
    let address: SocketAddr = authority.replacen("localhost:", "127.0.0.1:", 1).parse().ok()?;
    address.ip().is_loopback().then_some(address)
}

fn state_of(url: &str) -> Option<&str> {
    url.split(['?', '&', '#']).find_map(|pair| pair.strip_prefix("state="))
}
