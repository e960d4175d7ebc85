//! Standard input that does not hold up the program's exit.
//!
//! A read of tokio's own cannot be cancelled, and its runtime waits for that at shutdown.

use std::{
    io::{self, ErrorKind, Read},
    thread,
};

use tokio::{
    io::{AsyncWriteExt, DuplexStream, duplex},
    runtime::Handle,
};

const BUFFER_BYTES: usize = 64 * 1024;

pub(super) fn open() -> io::Result<DuplexStream> {
    let ((mut writer, reader), runtime) = (duplex(BUFFER_BYTES), Handle::current());
    thread::Builder::new().name("mcp-stdin".into()).spawn(move || -> io::Result<()> {
        let mut bytes = vec![0; BUFFER_BYTES];
        loop {
            match io::stdin().read(&mut bytes) {
                Ok(0) => return Ok(()),
                Ok(count) => runtime.block_on(writer.write_all(&bytes[..count]))?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    })?;
    Ok(reader)
}
