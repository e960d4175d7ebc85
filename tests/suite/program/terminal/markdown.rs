//! The model's Markdown, as it is rendered.

use super::*;

const DOCUMENT: &str = "# Plan

Run `rm *.txt` in **bold** and *slanted* text, see [the docs](https://example.com/a).

1. One
   - Inner

     ```sh
     echo **not bold**

     cat __init__.py
     ```
2. Two

> Quoted
> twice

| Name | Count |
|---|--:|
| `a|b` | 1 |
| long name | 22 |

---
Last";

const RENDERED: &str = "Plan

Run rm *.txt in bold and slanted text, see the docs (https://example.com/a).

1. One
   • Inner

       sh
       echo **not bold**

       cat __init__.py
2. Two

│ Quoted
│ twice

Name      │  Count
──────────┼───────
`a        │ b` | 1
long name │     22

────────────────────────────────────────
Last";

fn reply_in_pieces(text: &str, bytes: usize) -> Response {
    let pieces = text.as_bytes().chunks(bytes).map(|piece| str::from_utf8(piece).unwrap());
    let deltas = pieces.map(|piece| delta(json!({"content": piece})));
    Response::events(deltas.chain([finish("stop"), done()]))
}

/// Returns the terminal after a run with this reply.
fn answer(reply: Response, no_color: &str) -> Pty {
    let (home, server) = (TestHome::new(), Server::new([reply]));
    let mut terminal =
        Pty::start(home.haltable_with(&server, &["run", "Go."]).env("NO_COLOR", no_color));
    assert_eq!(terminal.finish(), Some(0));
    terminal
}

fn trimmed(terminal: &Pty) -> String {
    terminal.screen().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

#[test]
fn blocks_are_rendered() {
    let terminal = answer(reply_in_pieces(DOCUMENT, 3), "");
    assert_eq!(trimmed(&terminal), RENDERED);
    assert_has(&String::from_utf8_lossy(&terminal.raw), "\x1b[1mbold\x1b[0m");

    let plain = answer(reply_in_pieces(DOCUMENT, 3), "1");
    assert_has(&plain.screen(), "# Plan\n\nRun `rm *.txt` in bold and");
    assert!(!String::from_utf8_lossy(&plain.raw).contains("\x1b[0m"));
}

#[test]
fn an_unfinished_answer_is_shown_and_ends_the_same() {
    let reply = Response::events([delta(json!({"content": DOCUMENT}))]).then(End::Hold);
    let (home, server) = (TestHome::new(), Server::new([reply]));
    let mut terminal = Pty::start(&home.haltable_with(&server, &["run", "Go."]));
    terminal.wait_for("Last\nEsc or");
    assert!(trimmed(&terminal).starts_with(RENDERED), "{}", terminal.screen());
    terminal.press(ESC);
    assert_eq!(terminal.finish(), Some(130));
    assert_eq!(trimmed(&terminal), format!("{RENDERED}\nCancelled."));
}

#[test]
fn what_only_looks_like_markdown_is_kept() {
    let text = r"Edit __init__.py, rm *.txt and *.log, or src/*.rs,lib/*.rs. 2*3*4 is Vec<String>.
Match \d+\.\d+ in \\host, and call handlers[name](event).
    Indented ~/a and ~/b

[INFO]: started
[INFO]: stopped";
    assert_eq!(trimmed(&answer(text_reply(text), "")).split("\nTokens").next(), Some(text));
}

#[test]
fn prose_is_wrapped_at_spaces_and_a_character_reference_stays_harmless() {
    let text = format!("- {}end &#27;[2J", "word ".repeat(20));
    let expected = format!("• {}word\n  word end \\u{{1b}}[2J", "word ".repeat(18));
    assert_has(&trimmed(&answer(text_reply(&text), "")), &expected);
}

#[test]
fn a_list_keeps_its_markers_after_a_quote_mark_and_a_tab() {
    let terminal = answer(text_reply(">\t- one\n>\t- two"), "");
    assert_has(&trimmed(&terminal), "│ • one\n│ • two");
}

#[test]
fn a_long_block_of_code_has_all_its_lines_in_order() {
    let code: String = (0..5000).map(|number| format!("*line* {number};\n")).collect();
    let terminal = answer(reply_in_pieces(&format!("```\n{code}```\nEnd."), 500), "");
    let raw = String::from_utf8_lossy(&terminal.raw);
    let printed = raw.split("\r\n").filter_map(|row| row.rsplit_once("*line* ")?.1.split_once(';'));
    let mut numbers: Vec<usize> = printed.map(|(number, _)| number.parse().unwrap()).collect();
    // A line may have been previewed before it was printed.
    numbers.dedup();
    assert!(numbers.into_iter().eq(0..5000));
}
