//! Opens the socket to a server.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::{error::ParameterError, parameters::Parameters};

pub type PostgresSocket = Either<TcpStream, UnixStream>;

/// The exact address of one server.
#[derive(Clone, Debug)]
pub(super) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// How a TCP connection finds out that the server is gone. `None` leaves a value to the system.
#[derive(Clone, Copy, Debug)]
pub(super) struct TcpSettings {
    has_keepalives: bool,
    idle: Option<Duration>,
    interval: Option<Duration>,
    retries: Option<u32>,
    user_timeout: Option<Duration>,
}

impl TcpSettings {
    pub fn new(parameters: &Parameters) -> Result<Self, ParameterError> {
        let second = Duration::from_secs(1);
        let retries = parameters.number("keepalives_count")?;
        Ok(Self {
            has_keepalives: parameters.number("keepalives")? != Some(0),
            idle: parameters.duration("keepalives_idle", second)?,
            interval: parameters.duration("keepalives_interval", second)?,
            retries: retries
                .or(parameters.number("keepalives_retries")?)
                .filter(|count| *count > 0),
            user_timeout: parameters.duration("tcp_user_timeout", Duration::from_millis(1))?,
        })
    }

    /// Chooses the values that are not set, so that a connection to a silent server ends in time.
    pub fn notice_silence_within(&mut self, time: Duration) {
        self.user_timeout.get_or_insert(time);
        self.idle.get_or_insert(time / 2);
        self.interval.get_or_insert(time / 10);
    }

    fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(stream);
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(self.user_timeout)?;
        if self.has_keepalives {
            let keepalive =
                self.idle.into_iter().fold(TcpKeepalive::new(), TcpKeepalive::with_time);
            let keepalive = self.interval.into_iter().fold(keepalive, TcpKeepalive::with_interval);
            let keepalive = self.retries.into_iter().fold(keepalive, TcpKeepalive::with_retries);
            socket.set_tcp_keepalive(&keepalive)?;
        }
        Ok(())
    }
}

impl Address {
    pub async fn open(&self, tcp: &TcpSettings) -> io::Result<PostgresSocket> {
        match self {
            Self::Unix(path) => Ok(Either::Right(UnixStream::connect(path).await?)),
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                tcp.apply(&stream)?;
                Ok(Either::Left(stream))
            }
        }
    }
}
