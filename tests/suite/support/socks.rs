//! A SOCKS5 proxy on loopback, which leads only to a mock model server.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use super::server::Server;

pub struct SocksProxy {
    pub url: String,
    /// The server's URL under a name that is not exempt from proxies, as `localhost` is.
    pub server_url: String,
    hosts: mpsc::Receiver<String>,
}

impl SocksProxy {
    pub fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("socks5h://{}", listener.local_addr().unwrap());
        let target = server.url.split('/').nth(2).unwrap().to_owned();
        let (report, hosts) = mpsc::channel();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let _ = report.send(shake_hands(&mut client).unwrap());
                let server = TcpStream::connect(&target).unwrap();
                relay(client.try_clone().unwrap(), server.try_clone().unwrap());
                relay(server, client);
            }
        });
        Self { url, server_url: server.url.replace("127.0.0.1", "model.localhost"), hosts }
    }

    /// The host that each connection so far has asked for.
    pub fn hosts(&self) -> Vec<String> {
        self.hosts.try_iter().collect()
    }
}

/// Accepts a request to connect to a host by its name, and returns that name.
fn shake_hands(client: &mut TcpStream) -> io::Result<String> {
    let greeting = read(client, 2)?;
    read(client, greeting[1].into())?;
    client.write_all(&[5, 0])?;

    let request = read(client, 5)?;
    assert_eq!(request[..4], [5, 1, 0, 3]);
    let host = read(client, request[4].into())?;
    let _port = read(client, 2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(String::from_utf8_lossy(&host).into())
}

fn read(client: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    client.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
