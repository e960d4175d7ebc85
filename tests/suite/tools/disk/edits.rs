//! An edit keeps all that it does not change, and leaves nothing else behind.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::ExitStatusExt,
    },
    path::Path,
    process::Command,
};

use rustix::{
    fs::{XattrFlags, getxattr, setxattr},
    process::{Signal, geteuid},
};
use serde_json::json;

use super::{call, fails, ok, replace, tool};
use crate::support::{
    assert_has,
    program::{TestHome, built_binary},
};

const ACL: &str = "system.posix_acl_access";

fn bytes(home: &TestHome, path: &str) -> Vec<u8> {
    fs::read(home.root().join(path)).unwrap()
}

fn utf16(text: &str, unit_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit_bytes).collect()
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0_u8; 256];
    let length = getxattr(path, name, &mut value[..]).ok()?;
    Some(value[..length].to_vec())
}

/// An ACL in the kernel's format, which lets the user 4242 write.
fn acl() -> Vec<u8> {
    let mut acl = 2_u32.to_le_bytes().to_vec();
    let anyone = u32::MAX;
    let entries = [(1, 6, anyone), (2, 6, 4242), (4, 4, anyone), (16, 6, anyone), (32, 0, anyone)];
    for (tag, permissions, id) in entries {
        acl.extend(u16::to_le_bytes(tag));
        acl.extend(u16::to_le_bytes(permissions));
        acl.extend(id.to_le_bytes());
    }
    acl
}

#[tokio::test]
async fn a_write_and_a_replace_keep_the_bom_utf16_and_crlf() {
    let home = &TestHome::new();
    let encoders: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for encode in encoders {
        home.write("f", encode("\u{feff}old é\r\n🦀\r\n"));
        let edit =
            json!({"action": "file_replace", "path": "f", "old_text": "🦀", "new_text": "ü"});
        assert_has(&tool(home).preview(&edit).await.unwrap(), " old é\r\n-🦀\r\n+ü\r\n");

        ok(home, "file_replace", "f", replace("old é\n", "1\n世\n")).await;
        assert_eq!(bytes(home, "f"), encode("\u{feff}1\r\n世\r\n🦀\r\n"));
        for text in ["ß\nb\n", "ß\r\nb\r\n", "\u{feff}ß\nb\n"] {
            ok(home, "file_write", "f", json!({"text": text})).await;
            assert_eq!(bytes(home, "f"), encode("\u{feff}ß\r\nb\r\n"));
        }
    }
}

#[tokio::test]
async fn a_write_keeps_the_line_end_of_each_line() {
    let home = &TestHome::new();
    for (old, text, new) in [
        ("a\r\nb\nc\r\n", "0\na\nb\nC\nd", "0\r\na\r\nb\nC\r\nd"),
        ("a\r\nb", "a\nb\n\n", "a\r\nb\r\n\r\n"),
        ("a\r\n", "", ""),
        ("a\n", "a\r\n", "a\r\n"),
    ] {
        home.write("f", old);
        ok(home, "file_write", "f", json!({"text": text})).await;
        assert_eq!(home.read("f").unwrap(), new);
    }
}

#[tokio::test]
async fn only_ascii_goes_into_a_file_of_unknown_encoding() {
    let home = &TestHome::new();
    let latin = b"Gr\xf6\xdfe = TODO\n";
    home.write("f", latin);
    let shown = call(home, "file_read", "f", json!({})).await.data["text"].clone();
    fails(home, "file_write", "f", json!({"text": shown}), "would destroy").await;
    fails(home, "file_write", "f", json!({"text": "Größe"}), "encoding is unknown").await;
    fails(home, "file_replace", "f", replace("TODO", "Höhe"), "encoding is unknown").await;
    fails(home, "file_replace", "f", replace("Größe", "size"), "encoding is unknown").await;
    assert_eq!(bytes(home, "f"), latin);
    ok(home, "file_replace", "f", replace("TODO", "1")).await;
    assert_eq!(bytes(home, "f"), b"Gr\xf6\xdfe = 1\n");

    // In Shift JIS, this is one character.
    home.write("f", b"\x95\\");
    fails(home, "file_replace", "f", replace("\\", "/"), "inside a character").await;
    home.write("f", utf16("no BOM", u16::to_le_bytes));
    fails(home, "file_write", "f", json!({"text": "é"}), "encoding is unknown").await;
    home.write("f", b"\xff\xfea\0\0\xd8b\0");
    fails(home, "file_replace", "f", replace("a", "c"), "valid UTF-16").await;
}

#[tokio::test]
async fn a_file_too_large_to_edit_is_written_in_its_own_encoding() {
    let home = &TestHome::new();
    home.write("f", format!("\u{feff}{}", "世".repeat(12 << 20)));
    ok(home, "file_write", "f", json!({"text": "é"})).await;
    assert_eq!(home.read("f").unwrap(), "\u{feff}é");
}

#[tokio::test]
async fn an_edit_keeps_the_owner_the_mode_the_acl_and_other_attributes() {
    let home = &TestHome::new();
    home.write("f", "old");
    let file = home.root().join("f");
    if geteuid().is_root() {
        chown(&file, Some(4243), Some(4244)).unwrap();
    }
    setxattr(&file, "user.origin", b"mail", XattrFlags::empty()).unwrap();
    setxattr(&file, ACL, &acl(), XattrFlags::empty()).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o2770)).unwrap();
    let state = || {
        let metadata = fs::metadata(&file).unwrap();
        let attributes = [ACL, "user.origin"].map(|name| attribute(&file, name).unwrap());
        (metadata.uid(), metadata.gid(), metadata.mode(), attributes)
    };
    let before = state();

    ok(home, "file_replace", "f", replace("old", "new")).await;
    ok(home, "file_write", "f", json!({"text": "newer"})).await;
    assert_eq!(state(), before);
}

#[tokio::test]
async fn only_a_new_file_inherits_its_folders_acl() {
    let home = &TestHome::new();
    home.write("old", "old");
    setxattr(home.root(), "system.posix_acl_default", &acl(), XattrFlags::empty()).unwrap();
    for path in ["old", "new"] {
        ok(home, "file_write", path, json!({"text": "x"})).await;
    }
    assert_eq!(attribute(&home.root().join("old"), ACL), None);
    assert_eq!(attribute(&home.root().join("new"), ACL), Some(acl()));
}

#[tokio::test]
async fn the_result_says_when_a_file_was_separated_from_its_hard_links() {
    let home = &TestHome::new();
    home.write("a", "old");
    for name in ["b", "c"] {
        fs::hard_link(home.root().join("a"), home.root().join(name)).unwrap();
    }
    assert_has(&ok(home, "file_replace", "a", replace("old", "new")).await, "2 other hard links");
    assert_has(&ok(home, "file_write", "b", json!({"text": "new"})).await, "other hard link,");
    assert_eq!(ok(home, "file_write", "c", json!({"text": "new"})).await, "Wrote 3 bytes to `c`.");
}

#[test]
fn a_crash_in_the_middle_of_a_write_leaves_the_old_file_and_no_other() {
    let home = TestHome::new();
    home.write("f", "old");
    let arguments = json!({"action": "file_write", "path": "f", "text": "x".repeat(10_000)});
    // The kernel kills a process that writes past its limit on the size of a file.
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -c 0; ulimit -f 1; exec "$@""#, "sh"])
        .arg(built_binary("haltable"));
    limited.args(["call", "--yes", "disk_tool", &arguments.to_string()]);
    let ended = limited
        .current_dir(home.root())
        .env("HOME", home.path())
        .env_remove("XDG_CONFIG_HOME")
        .output()
        .unwrap();

    assert_eq!(ended.status.signal(), Some(Signal::XFSZ.as_raw()), "{ended:?}");
    assert_eq!(home.read("f").unwrap(), "old");
    assert_eq!(fs::read_dir(home.root()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_draft_is_cleared_away_once_its_writer_has_died() {
    let home = &TestHome::new();
    let draft = "src/.haltable-0123456789abcdef0123456789abcdef.tmp";
    home.write("src/.haltable-notes.tmp", "the user's");
    for (action, path, more) in [
        ("file_write", "src/f", json!({"text": "x"})),
        ("directory_list", "src", json!({})),
        ("search", ".", json!({"pattern": "x"})),
    ] {
        home.write(draft, "half");
        let writer = fs::File::open(home.root().join(draft)).unwrap();
        writer.lock().unwrap();
        ok(home, action, path, more.clone()).await;
        assert!(home.read(draft).is_some(), "{action}");

        writer.unlock().unwrap();
        ok(home, action, path, more).await;
        assert_eq!(home.read(draft), None, "{action}");
    }
    assert!(home.read("src/.haltable-notes.tmp").is_some());

    let in_root = draft.trim_start_matches("src/");
    home.write(in_root, "half");
    drop(tool(home));
    assert_eq!(home.read(in_root), None);
}

#[tokio::test]
async fn an_edit_that_cannot_keep_or_change_the_form_says_so() {
    let home = &TestHome::new();
    home.write("crlf", "a\r\n");
    fails(home, "file_replace", "crlf", replace("\r\n", "\n"), "delete and create it").await;
    home.write("utf32", b"\xff\xfe\0\0a\0\0\0");
    fails(home, "file_write", "utf32", json!({"text": "b"}), "cannot be kept").await;
}
