//! Working on code: numbered lines, images, several edits at once, and edits that miss.

use super::*;
use crate::support::PNG;

#[tokio::test]
async fn numbered_lines_stop_at_the_limit_and_leave_the_data_as_it_is() {
    let home = &TestHome::new();
    home.write("f", (1..=50_000).map(|line| format!("line {line}\n")).collect::<String>());
    let read = call(home, "file_read", "f", json!({"line_numbers": true, "offset": 9, "limit": 2}));
    let read = read.await;
    assert_eq!(&*read.output, "9\tline 9\n10\tline 10\n[More follows from line 11.]");
    assert_eq!(read.data["text"], "line 9\nline 10\n");

    let page = ok(home, "file_read", "f", json!({"line_numbers": true})).await;
    let (lines, note) = page.rsplit_once('\n').unwrap();
    assert!(lines.lines().zip(1..).all(|(line, n)| line == format!("{n}\tline {n}")));
    assert_eq!(note, format!("[More follows from line {}.]", lines.lines().count() + 1));

    home.write("f", format!("{}\nnext", "x".repeat(200_000)));
    let long = ok(home, "file_read", "f", json!({"line_numbers": true})).await;
    assert!(long.starts_with("1\tx") && long.ends_with("x\n[More follows from line 2.]"));
}

#[tokio::test]
async fn an_image_is_known_by_its_contents() {
    let home = &TestHome::new();
    for (bytes, media_type) in [
        (PNG, Some("image/png")),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", Some("image/jpeg")),
        (b"GIF89a\x01\0\x01\0", Some("image/gif")),
        (b"RIFF\x1a\0\0\0WEBPVP8L", Some("image/webp")),
        (b"GIF89a is a format.", None),
    ] {
        home.write("picture.png", bytes);
        let read = call(home, "file_read", "picture.png", json!({})).await;
        assert_eq!(read.images.first().map(|image| image.media_type()), media_type);
        assert_eq!(read.data["text"].is_null(), media_type.is_some());
    }
    home.write("huge", [PNG, &vec![0; 20 << 20]].concat());
    fails(home, "file_read", "huge", json!({}), "over 20 MiB; scale it down").await;
}

#[tokio::test]
async fn several_edits_are_made_in_order_or_not_at_all() {
    let home = &TestHome::new();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let before = utf16("\u{feff}one\r\nx x\r\n");
    home.write("f", &before);
    let saved = || fs::read(home.root().join("f")).unwrap();

    let failing = json!({"edits": [replace("one", "1"), replace("x", "y")]});
    fails(home, "file_replace", "f", failing, "edit 2 of 2").await;
    let both = json!({"edits": [replace("one", "1")], "old_text": "x x", "new_text": ""});
    fails(home, "file_replace", "f", both, "Give either").await;
    assert_eq!(saved(), before);

    let every_x = json!({"old_text": "x", "new_text": "é", "all": true});
    let edits = json!([replace("one", "two\nx"), every_x]);
    let arguments = json!({"action": "file_replace", "path": "f", "edits": edits});
    let preview = tool(home).preview(&arguments).await.unwrap();
    assert_has(&preview, "-one\r\n-x x\r\n+two\r\n+é\r\n+é é\r\n");

    let result = call(home, "file_replace", "f", json!({"edits": edits, "old_text": ""})).await;
    assert_eq!(result.data["replaced"], 4);
    assert_eq!(saved(), utf16("\u{feff}two\r\né\r\né é\r\n"));
}

#[tokio::test]
async fn a_replace_that_misses_is_shown_the_nearest_match_and_changes_nothing() {
    let home = &TestHome::new();
    let text = "import os\r\n\r\ndef total(items):\r\n\treturn sum(items) \r\n\
        name = \u{201c}Cafe\u{301}\u{201d}\r\nprice = 5\u{a0}EUR\r\n";
    home.write("f", text);
    for (old, line, difference) in [
        ("def total(items):\n    return", 3, "in indentation (the file has tabs)."),
        ("sum(items)\nname", 4, "in whitespace at the end of a line."),
        ("\"Cafe\u{301}\"", 5, "in quotes or dashes."),
        ("caf\u{e9}", 5, "in upper and lower case, and in the Unicode form"),
        ("5 EUR", 6, "U+00A0"),
        ("3\tdef total(items):\n4\t\treturn", 3, "has line numbers"),
        ("def totals(item):", 3, "Its text differs. The file has:\ndef total(items):"),
    ] {
        let result = call(home, "file_replace", "f", replace(old, "x")).await;
        assert_has(&result.output, &format!("The nearest match is at line {line}."));
        assert_has(&result.output, difference);
    }
    let unlike = call(home, "file_replace", "f", replace("while True: pass", "x")).await;
    assert!(unlike.output.ends_with("copy the text exactly."), "{}", unlike.output);
    assert_eq!(home.read("f").unwrap(), text);
}
