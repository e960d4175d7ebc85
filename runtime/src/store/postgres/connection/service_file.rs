//! Looks a named set of parameters up in libpq's service files.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::{
    connection_string::ConnectionString,
    error::{ParameterError, TargetError},
    files,
};

/// Where the packages of Debian and of Red Hat keep the system's service file.
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"];

/// The service files, in the order in which they are searched. They need not exist.
pub(super) fn paths() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let own = variable("PGSERVICEFILE").or_else(|| files::in_home(".pg_service.conf"));
    let folders = match variable("PGSYSCONFDIR") {
        Some(folder) => vec![folder],
        None => SYSTEM_FOLDERS.map(PathBuf::from).into(),
    };
    own.into_iter().chain(folders.iter().map(|folder| folder.join("pg_service.conf"))).collect()
}

/// Returns the parameters of the first service of this name.
pub(super) fn find(name: &str) -> Result<ConnectionString, TargetError> {
    for path in paths().iter().filter(|path| path.exists()) {
        if let Some(service) = find_in(path, name)? {
            return Ok(service);
        }
    }
    Err(TargetError::UnknownService(name.into()))
}

fn find_in(path: &Path, name: &str) -> Result<Option<ConnectionString>, TargetError> {
    let bytes = files::read(path)?;
    let heading = format!("[{name}]");
    let mut lines = files::lines(&bytes).map(<[u8]>::trim_ascii).zip(1..);
    if !lines.any(|(text, _)| text.starts_with(heading.as_bytes())) {
        return Ok(None);
    }

    let section = lines.take_while(|(text, _)| !text.starts_with(b"["));
    let pairs: Vec<_> =
        section.filter(|(text, _)| !text.is_empty() && !text.starts_with(b"#")).collect();
    let mut service = ConnectionString::default();
    // In a service, the first value of a keyword counts.
    for (text, line) in pairs.into_iter().rev() {
        set(&mut service, text).map_err(|error| TargetError::InvalidService {
            file: path.into(),
            line,
            error,
        })?;
    }
    Ok(Some(service))
}

fn set(service: &mut ConnectionString, pair: &[u8]) -> Result<(), ParameterError> {
    let equals = pair.iter().position(|byte| *byte == b'=').ok_or(ParameterError::NotAPair)?;
    match &*String::from_utf8_lossy(&pair[..equals]) {
        "service" => Err(ParameterError::Unsupported("service")),
        keyword => service.set(keyword, pair[equals + 1..].into()),
    }
}
