//! Decides where the browser may go, and what and how much it may return.

pub(crate) mod address;
pub(super) mod budget;
pub(super) mod grant;
mod harmless;
pub(super) mod redact;

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use haltable::BuildError;
use regex::Regex;
use url::Url;

use super::error::{BrowserError, ErrorCode};
use address::{HostName, HostPattern, is_public};
use redact::Redactor;

const MAX_URL_BYTES: usize = 8192;
/// The lowest byte limit. Less would leave no room beside a report's status and provenance.
const MIN_RESULT_BYTES: usize = 2048;

type Resolver = Box<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

/// The hosts that the browser may reach, and the limits on its time and its results.
///
/// No host is allowed until it is listed. Cloning a policy is cheap.
#[derive(Clone)]
pub struct Policy(Arc<PolicyInner>);

struct PolicyInner {
    hosts: Vec<HostPattern>,
    redactor: Redactor,
    settings: PolicyBuilder,
}

/// Builds a [`Policy`].
#[must_use]
pub struct PolicyBuilder {
    hosts: Vec<String>,
    patterns: Vec<String>,
    resolver: Resolver,
    limits: PolicyLimits,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PolicyLimits {
    pub time: Duration,
    pub steps: usize,
    pub result_bytes: usize,
    pub run_bytes: usize,
}

impl PolicyBuilder {
    /// Allows a host: `example.com`, the subdomains `*.example.com`, or `*` for every public host.
    /// Each may end in `:PORT`, and otherwise allows the ports 80 and 443. A private address must
    /// itself be listed, with its port.
    pub fn allow(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Redacts the matches of this regex from results, in addition to keys, tokens and passwords.
    pub fn redact(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Looks names up with `resolve`, instead of the system's resolver.
    pub fn resolver<F>(self, resolve: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<IpAddr>>> + Send + 'static,
    {
        Self { resolver: Box::new(move |name| Box::pin(resolve(name))), ..self }
    }

    /// Sets how long one operation may take. The default is 60 seconds.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.limits.time = time;
        self
    }

    /// Limits the number of steps in one action. The default is 12.
    pub fn max_steps(mut self, steps: usize) -> Self {
        self.limits.steps = steps;
        self
    }

    /// Limits the size of one result. The default is 65,536 bytes, and the minimum 2,048.
    pub fn max_result_bytes(mut self, bytes: usize) -> Self {
        self.limits.result_bytes = bytes;
        self
    }

    /// Limits the page content that one run receives in total. The default is 262,144 bytes.
    pub fn max_run_bytes(mut self, bytes: usize) -> Self {
        self.limits.run_bytes = bytes;
        self
    }

    /// Builds the policy. Fails if a host, a pattern or a limit is not valid.
    pub fn build(self) -> Result<Policy, BuildError> {
        if self.limits.result_bytes.min(self.limits.run_bytes) < MIN_RESULT_BYTES {
            let message = format!("a browser's results need at least {MIN_RESULT_BYTES} bytes");
            return Err(BuildError::new(message));
        }

        let hosts = self.hosts.iter().map(|host| parse_host(host)).collect::<Result<_, _>>()?;
        let patterns = self
            .patterns
            .iter()
            .map(|pattern| compile_pattern(pattern))
            .collect::<Result<_, _>>()?;
        let redactor = Redactor::new(patterns);
        Ok(Policy(Arc::new(PolicyInner { hosts, redactor, settings: self })))
    }
}

fn parse_host(host: &str) -> Result<HostPattern, BuildError> {
    host.trim().parse::<HostPattern>().map_err(|error| {
        // The part before an `@` may be a password, so the message leaves it out.
        let shown = host.rsplit('@').next().unwrap_or_default();
        BuildError::new(format!("`{shown:.200}` cannot be allowed as a host: {error}"))
    })
}

fn compile_pattern(pattern: &str) -> Result<Regex, BuildError> {
    Regex::new(pattern).map_err(|error| {
        // All lines but the last quote the pattern, which may be the secret itself.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default();
        BuildError::new(format!("a pattern to redact is no regex ({reason})"))
    })
}

impl Policy {
    /// Starts a policy that allows no host yet.
    pub fn builder() -> PolicyBuilder {
        let system_resolver = async |name: String| {
            Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
        };
        PolicyBuilder {
            hosts: Vec::new(),
            patterns: Vec::new(),
            resolver: Box::new(move |name| Box::pin(system_resolver(name))),
            limits: PolicyLimits {
                time: Duration::from_secs(60),
                steps: 12,
                result_bytes: 65_536,
                run_bytes: 262_144,
            },
        }
    }

    /// Checks the scheme, host and port of `url`, and returns it normalised as a browser would.
    ///
    /// No name is looked up, so a driver must still connect only to what
    /// [`addresses`](Self::addresses) returns.
    pub fn check(&self, url: &str) -> Result<String, BrowserError> {
        let invalid =
            |reason: &str| BrowserError::new(ErrorCode::InvalidUrl, format!("The URL {reason}."));
        if url.len() > MAX_URL_BYTES {
            return Err(invalid(&format!("is over {MAX_URL_BYTES} bytes")));
        }
        let url = Url::parse(url).map_err(|error| {
            invalid(&format!("cannot be read ({error}). Write it as https://example.com/page"))
        })?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("holds a user name or a password. Leave them out"));
        }

        self.check_location(&url)?;
        Ok(url.into())
    }

    /// Returns the addresses that may be connected to for this host and port. If the resolver gives
    /// even one address that is neither public nor listed, all of them are denied.
    pub async fn addresses(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, BrowserError> {
        let name = self.allowed_host(host, port)?;
        // A stranger's name must not lead to a listed private address, or the stranger's pages could
        // read that server as their own.
        let is_named = self.0.hosts.iter().any(|it| !it.is_any() && it.matches(&name, port));
        let domain = match name {
            HostName::Address(address) => return Ok(vec![(address, port).into()]),
            HostName::Localhost => {
                return Ok(vec![
                    (Ipv4Addr::LOCALHOST, port).into(),
                    (Ipv6Addr::LOCALHOST, port).into(),
                ]);
            }
            HostName::Domain(domain) => domain,
        };

        let resolved = self.resolve(domain).await.map_err(|error| {
            BrowserError::new(ErrorCode::LoadFailed, format!("{host} was not found: {error}."))
        })?;
        resolved.into_iter().map(|ip| self.allowed_address(host, is_named, ip, port)).collect()
    }

    /// Fails unless the scheme, host and port of `url` are allowed.
    pub(super) fn check_location(&self, url: &Url) -> Result<(), BrowserError> {
        match (url.scheme(), url.host_str(), url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => self.allowed_host(host, port).map(drop),
            (scheme, ..) => Err(BrowserError::new(
                ErrorCode::SchemeDenied,
                format!("Only http and https URLs are opened, and not `{scheme:.40}:`."),
            )),
        }
    }

    /// Fails unless a tab may show the page at `url`. A popup may be a blank page that its opener
    /// has filled.
    pub(super) fn check_shown(&self, url: &str) -> Result<(), BrowserError> {
        if url == "about:blank" {
            return Ok(());
        }
        self.check_location(&Url::parse(url).map_err(|error| {
            let message = format!("The page's URL cannot be read: {error}.");
            BrowserError::new(ErrorCode::InvalidUrl, message)
        })?)
    }

    pub(super) fn limits(&self) -> PolicyLimits {
        self.0.settings.limits
    }

    pub(super) fn redactor(&self) -> &Redactor {
        &self.0.redactor
    }

    async fn resolve(&self, domain: String) -> io::Result<Vec<IpAddr>> {
        let addresses = (self.0.settings.resolver)(domain).await?;
        if addresses.is_empty() {
            return Err(io::Error::other("it has no address"));
        }
        Ok(addresses)
    }

    /// Accepts an address that `host` resolved to, if it is public, or if both are listed by name.
    fn allowed_address(
        &self,
        host: &str,
        is_named: bool,
        ip: IpAddr,
        port: u16,
    ) -> Result<SocketAddr, BrowserError> {
        let address = SocketAddr::new(ip.to_canonical(), port);
        let is_listed = self.0.hosts.iter().any(|pattern| pattern.is_exactly(address));
        if is_public(address.ip()) || (is_named && is_listed) {
            return Ok(address);
        }
        let message = format!(
            "{host} has the private address {address}, which is not listed for it. Only the user can allow it."
        );
        Err(BrowserError::new(ErrorCode::AddressDenied, message))
    }

    /// Parses `host`, and accepts it if it is on the allow list with this port.
    fn allowed_host(&self, host: &str, port: u16) -> Result<HostName, BrowserError> {
        match HostName::parse(host) {
            Some(name) if self.0.hosts.iter().any(|pattern| pattern.matches(&name, port)) => {
                return Ok(name);
            }
            Some(name) if name.is_private() && self.0.hosts.iter().any(HostPattern::is_any) => {
                let message = format!(
                    "{host:.255}:{port} is a private address, which is not listed. Only the user can allow it."
                );
                return Err(BrowserError::new(ErrorCode::AddressDenied, message));
            }
            _ => {}
        }

        let port = if matches!(port, 80 | 443) { String::new() } else { format!(":{port}") };
        let hosts = self.0.settings.hosts.iter().map(|host| match host.trim() {
            "*" => "public hosts on the ports 80 and 443",
            _ => host,
        });
        let hosts = hosts.collect::<Vec<_>>().join(", ");
        let hosts = if hosts.is_empty() { "none" } else { &hosts };
        let message = format!(
            "{host:.255}{port} is not an allowed host, and only the user can add it. Allowed: {hosts:.300}."
        );
        Err(BrowserError::new(ErrorCode::HostDenied, message))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Policy").field(&self.0.settings).finish()
    }
}

/// Leaves out the patterns, which may be secrets themselves.
impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder")
            .field("hosts", &self.hosts)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
