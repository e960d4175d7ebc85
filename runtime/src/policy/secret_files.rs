//! Recognises the files that usually hold secrets, by their names or their contents.

use std::{
    path::{Component, Path},
    sync::LazyLock,
};

use regex::bytes::Regex;

/// Exact file names, some of them with their parent folder.
const NAMES: &[&str] = &[
    ".aws/credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".dev.vars",
    ".docker/config.json",
    ".envrc",
    ".flaskenv",
    ".git-credentials",
    ".htpasswd",
    ".kube/config",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".pg_service.conf",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".vault-token",
    "_netrc",
    "application_default_credentials.json",
    "credentials.json",
    "gh/hosts.yml",
    "secrets.json",
    "secrets.toml",
    "secrets.yaml",
    "secrets.yml",
    "terraform.tfstate",
];
/// The extensions of private keys and key stores.
const KEY_EXTENSIONS: &[&str] =
    &["jks", "kdbx", "key", "keystore", "p12", "p8", "pem", "pfx", "ppk"];
/// The prefixes of the names of SSH keys.
const SSH_KEY_PREFIXES: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa", "ssh_host_"];
/// Folders in which a key may have any name.
const KEY_FOLDERS: &[&str] = &[".gnupg", ".ssh"];
/// The words that mark an environment file as a template, which holds no real values.
const TEMPLATE_WORDS: &[&str] =
    &["defaults", "dist", "example", "sample", "schema", "template", "tmpl", "tpl"];
/// The suffixes that editors and people add to the name of a backup.
const BACKUP_SUFFIXES: &[&str] = &["~", ".backup", ".bak", ".old", ".orig"];

/// The extension of the files that hold haltable's own OAuth tokens. It makes them secret files.
pub const TOKEN_FILE_EXTENSION: &str = "haltable-oauth.key";

/// How much of the start of a file is searched for a private key.
pub const PRIVATE_KEY_HEAD_BYTES: usize = 8192;
/// Matches a PEM or PGP private key, even inside a JSON string. Requiring a line of Base64 excludes
/// source code that only mentions the format.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\\[rn]|\s|[\w-]+: .*)+[A-Za-z0-9+/]{40}";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether a file that starts with these bytes holds a private key.
pub fn holds_private_key(contents: &[u8]) -> bool {
    PRIVATE_KEY.is_match(&contents[..contents.len().min(PRIVATE_KEY_HEAD_BYTES)])
}

/// Whether a file at this path usually holds secrets. Letter case is ignored, as some file systems
/// ignore it.
pub fn is_secret_file(path: &Path) -> bool {
    let path = path.to_string_lossy().to_ascii_lowercase();
    let original = BACKUP_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix));
    let path = Path::new(original.unwrap_or(&path));
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    // Emacs names its auto-save files `#NAME#`.
    let name = name.trim_matches('#');

    NAMES.iter().any(|known| path.ends_with(known))
        || is_environment_file(name)
        || is_private_key(path, name)
}

fn is_environment_file(name: &str) -> bool {
    let has_known_name = name.ends_with(".env")
        || name.ends_with(".env.local")
        || name.ends_with(".tfvars")
        || name.starts_with("client_secret") && name.ends_with(".json")
        || name.strip_prefix(".env").is_some_and(|rest| rest.starts_with(['.', '-', '_', ' ']));
    has_known_name && !is_template(Path::new(name))
}

/// Whether a file's name marks it as a template, such as `.env.example`.
pub(crate) fn is_template(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let last_word = name.rsplit(['.', '-', '_']).find(|word| *word != "env");
    last_word.is_some_and(|word| TEMPLATE_WORDS.contains(&word))
}

fn is_private_key(path: &Path, name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    if extension == "pub" {
        return false;
    }
    let is_key_folder =
        |part: Component| KEY_FOLDERS.iter().any(|known| part.as_os_str() == *known);
    KEY_EXTENSIONS.contains(&extension)
        || SSH_KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || path.parent().is_some_and(|folder| folder.components().any(is_key_folder))
}
