//! The list of servers that `host`, `hostaddr` and `port` describe.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use super::{error::ParameterError, parameters::Parameters, socket::Address};

const DEFAULT_PORT: u16 = 5432;
/// Where the packages of Linux distributions put the server's socket.
const PACKAGE_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// One server of the list.
#[derive(Debug)]
pub(super) struct Host {
    /// A host's name or address, or a socket's folder. It is empty if there is only an `address`.
    pub name: String,
    /// Where to connect, in place of looking the name up.
    address: Option<IpAddr>,
    pub port: u16,
}

pub(super) fn parse(parameters: &Parameters) -> Result<Vec<Host>, ParameterError> {
    let list = |keyword| -> Vec<&str> {
        parameters.get(keyword).map(|list| list.split(',').collect()).unwrap_or_default()
    };
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(ParameterError::ListLength("hostaddr"));
    }
    let count = names.len().max(addresses.len()).max(1);
    if ports.len() > 1 && ports.len() != count {
        return Err(ParameterError::ListLength("port"));
    }

    let host_at = |index: usize| {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())];
        let [name, address, port] = [name, address, port].map(|item| item.copied().unwrap_or(""));
        Host::new(name, address, port)
    };
    (0..count).map(host_at).collect()
}

/// The folder of the socket for a connection string that names no host. libpq has this compiled
/// in, and its own default is `/tmp`.
fn default_socket_folder() -> &'static str {
    if Path::new(PACKAGE_SOCKET_FOLDER).is_dir() { PACKAGE_SOCKET_FOLDER } else { "/tmp" }
}

impl Host {
    fn new(name: &str, address: &str, port: &str) -> Result<Self, ParameterError> {
        let invalid_address = |_| ParameterError::InvalidValue {
            keyword: "hostaddr",
            expected: "an IP address".into(),
        };
        let address = (!address.is_empty()).then(|| address.parse()).transpose();
        let address = address.map_err(invalid_address)?;
        let port = match port.trim() {
            "" => DEFAULT_PORT,
            port => port
                .parse::<u16>()
                .ok()
                .filter(|port| *port > 0)
                .ok_or(ParameterError::InvalidPort)?,
        };
        let name =
            if name.is_empty() && address.is_none() { default_socket_folder() } else { name };
        Ok(Self { name: name.into(), address, port })
    }

    /// Whether this is a Unix socket. A name that starts with `@` is in the abstract namespace.
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with(['/', '@'])
    }

    /// The name under which the password file lists this host.
    pub fn name_in_password_file(&self) -> String {
        match self.address {
            Some(address) if self.name.is_empty() => address.to_string(),
            _ if self.name == default_socket_folder() => "localhost".into(),
            _ => self.name.clone(),
        }
    }

    pub async fn resolve(&self) -> io::Result<Vec<Address>> {
        if let Some(address) = self.address {
            return Ok(vec![Address::Tcp(SocketAddr::new(address, self.port))]);
        }
        if self.is_socket() {
            let path = self.to_string();
            let path = path.strip_prefix('@').map(|name| format!("\0{name}")).unwrap_or(path);
            return Ok(vec![Address::Unix(path.into())]);
        }
        Ok(tokio::net::lookup_host((&*self.name, self.port)).await?.map(Address::Tcp).collect())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, address, port } = self;
        match address {
            Some(address) => write!(f, "{address}, port {port}"),
            None if self.is_socket() => write!(f, "{name}/.s.PGSQL.{port}"),
            None => write!(f, "{name}, port {port}"),
        }
    }
}
