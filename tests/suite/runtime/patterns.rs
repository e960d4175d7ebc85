//! A schema's patterns mean what they do in JavaScript.

use haltable::{DynTool, tool::Arguments};
use serde_json::{Value, json};

use crate::support::assert_has;

/// Each pattern, with a text that it matches and one that it does not.
const CASES: &[(&str, &str, &str)] = &[
    (r"^a[^]*z$", "a\n😀z", "a"),
    (r"^(?:[]|a)$", "a", "]"),
    (r"^[^]]$", "x]", "x"),
    (r"^\d\w$", "1_", "١a"),
    (r"^\w$", "a", "é"),
    (r"^\s$", "\u{feff}", "\u{85}"),
    (r"^[^\D\s]+$", "12", "1 2"),
    (r"\bcat\b", "écaté", "cats"),
    (r"a\B", "ab", "aé"),
    (r"^[\b]$", "\u{8}", "b"),
    (r"^\u00e9\uD83D\uDE00\u{1F601}$", "é😀😁", "é😀"),
    (r"^[\uD83D\uDE00-\uD83D\uDE4F]+$", "😀🙏", "a"),
    (r"^[\uD800-\uDBFF][\uDC00-\uDFFF]$", "😀", "ab"),
    (r"^\uD83D[\uDE00-\uDE01]$", "😁", "🙏"),
    (r"^[^\uD800-\uDFFF\u0000-\u001f]+$", "aé", "a\n"),
    (r"^\p{Lu}\P{L}\p{Script=Greek}[^\p{Cs}]$", "É1αx", "É1ax"),
    (r"^\cJ\cj\0$", "\n\n\0", "cJcj0"),
    (r"^\c1\101\8$", r"\c1A8", "\u{11}A8"),
    (r"^\x2e\cI*$", ".\t", "a"),
    (r"^a\/\-\_\a\e\<\>\ \é$", "a/-_ae<> é", "a"),
    (r"^{a}]{,2}x{1, 2}$", "{a}]{,2}x{1, 2}", "{a}]x"),
    (r"^\${[a-z]+}$", "${name}", "$name"),
    (r"^[[a]+[a&&b][+--][~~]$", "[a&,~", "[a&.~"),
    (r"^[[:alpha:]]$", ":]", "b"),
    (r"^[\w-.]+[.-\d]$", "a-b.c-", "a/b-"),
    (r"^(?<$q>['x])a\k<$q>$", "'a'", "'ax"),
    (r"^(a)?\1\x30$", "0", "a0"),
    (r"^\k<a>$", "k<a>", "k"),
    (r"^(?!-)[\w-.]+(?<!\.)$", "a.b", "a."),
    (r"(?<=^a+)b(?=c)", "aabc", "xabc"),
    (r"^a.b$", "a😀b", "a\rb"),
    (r"^a$", "a", "a\n"),
    (r"^(?s:.).$", "\na", "\n\n"),
    // Servers in Python and Rust write these.
    (r"\A(?P<x>\pL)(?P=x)\x{41}\Z", "ééA", "éeA"),
];

fn tool(mut schema: Value) -> DynTool {
    schema["type"] = "object".into();
    let tool = DynTool::declare("tool", async |_: Arguments| Ok(())).parameters(schema.clone());
    tool.build().unwrap_or_else(|error| panic!("{schema}: {error}"))
}

#[test]
fn a_pattern_matches_as_in_javascript() {
    for draft in
        ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"]
    {
        for (pattern, good, bad) in CASES {
            let tool = tool(json!({"$schema": draft, "properties": {"x": {"pattern": pattern}}}));
            assert_eq!(tool.parameters()["properties"]["x"]["pattern"], *pattern);
            assert!(tool.execution(json!({"x": good})).is_ok(), "{pattern}");
            let error = tool.execution(json!({"x": bad})).expect_err(pattern).to_string();
            assert_has(&error, &format!("does not match \"{pattern}\""));
        }
    }
}

#[test]
fn a_flag_can_stand_before_a_pattern() {
    let tool = tool(json!({"properties": {"x": {"pattern": "(?i)^abc$"}}}));
    assert_eq!(["ABC", "abd"].map(|x| tool.execution(json!({"x": x})).is_ok()), [true, false]);
}

#[test]
fn a_name_matches_as_in_javascript() {
    for (pattern, good, bad) in CASES {
        let tool = tool(json!({"patternProperties": {*pattern: {"type": "boolean"}}}));
        assert!(tool.execution(json!({*good: [1]})).is_err(), "{pattern}");
        assert!(tool.execution(json!({*bad: [1]})).is_ok(), "{pattern}");
    }
}

#[test]
fn two_spellings_of_a_name_both_hold_and_can_be_referred_to() {
    let tool = tool(json!({
        "patternProperties": {"^x-": {"minimum": 1}, r"^x\-": {"maximum": 5}},
        "properties": {"y": {"$ref": "#/patternProperties/%5Ex-"}},
    }));
    let accepted =
        [json!({"x-a": 3, "y": 9}), json!({"x-a": 0}), json!({"x-a": 9}), json!({"y": 0})]
            .map(|arguments| tool.execution(arguments).is_ok());
    assert_eq!(accepted, [true, false, false, false]);
}
