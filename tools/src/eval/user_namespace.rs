//! Creates the user namespace through which a mount's file owners are mapped.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use haltable::__private::unshare_users;

/// Creates a user namespace in which `map` holds for both users and groups.
pub(super) fn with_map(map: &str) -> io::Result<File> {
    // Only a single-threaded process can create one. This helper lives until its stdin closes.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read -r _"]).env_clear().stdin(Stdio::piped()).process_group(0);
    unshare_users(&mut command);
    let mut holder = command.spawn()?;

    let process = format!("/proc/{}", holder.id());
    let namespace = fs::write(format!("{process}/uid_map"), map)
        .and_then(|()| fs::write(format!("{process}/gid_map"), map))
        .and_then(|()| File::open(format!("{process}/ns/user")));
    holder.wait()?;
    namespace
}
