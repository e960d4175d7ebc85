//! Reads the roots, the revocation lists, and the client's certificate and key. All of it blocks.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{
    connector::TlsError,
    encoding::Signed,
    settings::{Mode, TlsSettings},
    verifier::Verifier,
};
use crate::store::postgres::connection::files::{self, FileError};

/// Reads what the certificate of `host` is to be checked against.
pub(super) fn verifier(settings: &TlsSettings, host: &str) -> Result<Verifier, TlsError> {
    let roots = match settings.path_to_check_with(&settings.roots) {
        Some(path) => Some(read_pem(path, "certificate")?),
        None if settings.mode == Mode::VerifyFull => {
            Some(rustls_native_certs::load_native_certs().certs)
        }
        // The default file has vanished since the settings were checked, so nothing is trusted.
        None if settings.mode == Mode::VerifyCa => Some(Vec::new()),
        None => None,
    };
    // libpq passes over a list that it cannot read, and goes on with TLS.
    let lists = if roots.is_some() { revocation_lists(settings) } else { Ok(None) };
    Ok(Verifier {
        revocation_lists: lists.map_err(TlsError::UnsupportedFile)?,
        roots,
        host: (settings.mode == Mode::VerifyFull).then(|| host.into()),
    })
}

fn revocation_lists(
    settings: &TlsSettings,
) -> Result<Option<Vec<CertificateRevocationListDer<'static>>>, FileError> {
    const KIND: &str = "revocation list";

    // The default list belongs to a file of roots, and says nothing of the system's authorities.
    let has_own_roots = settings.path_to_check_with(&settings.roots).is_some();
    let is_named = settings.revocation_file.as_ref().is_some_and(|file| file.is_named);
    let file = settings
        .path_to_check_with(&settings.revocation_file)
        .filter(|_| has_own_roots || is_named);
    let mut lists = file.map(|path| read_pem(path, KIND)).transpose()?;

    if let Some(folder) = settings.path_to_check_with(&settings.revocation_folder) {
        let lists = lists.get_or_insert_default();
        let entries = fs::read_dir(folder).map_err(|error| FileError::unreadable(folder, error))?;
        for path in entries.flatten().map(|entry| entry.path()).filter(|path| is_hashed_list(path))
        {
            lists.extend(read_pem(&path, KIND)?);
        }
    }
    Ok(lists)
}

/// Whether `openssl rehash` would give a revocation list this name, such as `1a2b3c4d.r0`.
fn is_hashed_list(path: &Path) -> bool {
    let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Reads the client's certificate with its key. As in libpq, there is none if its file is missing.
pub(super) fn identity(
    settings: &TlsSettings,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, TlsError> {
    let Some(file) = settings.certificate.as_ref().filter(|file| file.path.exists()) else {
        return Ok(None);
    };
    let chain: Vec<CertificateDer<'_>> = read_pem(&file.path, "certificate")?;
    let key_file = settings.key.as_ref();
    let path =
        &key_file.ok_or_else(|| FileError::new(&file.path, "has no key; set `sslkey`"))?.path;

    let key = provider.key_provider.load_private_key(read_key(path)?).map_err(|_| {
        TlsError::UnsupportedFile(FileError::new(path, "has an unsupported kind of key"))
    })?;
    let certified = Signed::parse(&chain[0]).and_then(|signed| signed.public_key());
    if key.public_key().as_deref() != certified.map(|key| key.0) {
        let problem = format!("is not the key of `{}`", file.path.display());
        return Err(FileError::new(path, problem).into());
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let metadata = path.metadata().map_err(|error| FileError::unreadable(path, error))?;
    // A group may read a key that root owns, so that several users can share it.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if !metadata.is_file() || metadata.mode() & forbidden != 0 {
        let problem = "must be a plain file to which others have no access; run `chmod 600` on it";
        return Err(FileError::new(path, problem).into());
    }

    let bytes = files::read(path)?;
    if memchr::memmem::find(&bytes, b"ENCRYPTED").is_some() {
        let problem = "is encrypted, and `sslpassword` is not supported; decrypt it with `openssl pkey`, or set `sslcertmode=disable`";
        return Err(TlsError::UnsupportedFile(FileError::new(path, problem)));
    }
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok());
    Ok(key.ok_or_else(|| FileError::new(path, "holds no private key"))?)
}

/// Reads all items of one kind from a PEM file, which must have at least one.
fn read_pem<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, FileError> {
    let bytes = files::read(path)?;
    match T::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(FileError::new(path, format!("holds no {kind} in the PEM format"))),
    }
}
