//! The front matter of `SKILL.md`.

use std::process::Command;

use haltable_tools::skill::ProblemKind::{self, Nonconforming, Skipped, UnknownKey};

use super::*;
use crate::support::program::cached_python;

/// A skill's folder, its front matter, and the kind and the line of its only problem.
type Case = (String, String, Option<(ProblemKind, usize)>);

fn cases() -> Vec<Case> {
    let with = |rest: &str, problem| ("a".into(), format!("name: a\n{rest}"), problem);
    let named =
        |name: &str, problem| (name.into(), format!("name: {name}\ndescription: D."), problem);
    let full = "license: MIT\nallowed-tools: Bash(git:*) Read\nmetadata:\n  version: \"1.0\"";
    let compatibility = |length| format!("description: D.\ncompatibility: {}", "x".repeat(length));
    vec![
        with(&format!("description: D.\n{full}"), None),
        with("description: >\n  Two\n  lines.", None),
        with("description: 'Use when: asked.' # A comment.", None),
        with("description: yes", None),
        with(&format!("description: {}", "é".repeat(1024)), None),
        with(&format!("description: {}", "é".repeat(1025)), Some((Nonconforming, 3))),
        with(&compatibility(500), None),
        with(&compatibility(501), Some((Nonconforming, 4))),
        with("description: D.\ncompatibility:\n  - git", Some((Nonconforming, 4))),
        with("description: Use when: it's asked.", Some((Nonconforming, 3))),
        with("description: D.\nargument-hint: x\nmodel: y", Some((UnknownKey, 4))),
        with("description:\u{a0}D.", Some((Nonconforming, 3))),
        with("description: D.\nmetadata:\n\tby: ann", Some((Nonconforming, 5))),
        with("license: MIT", Some((Skipped, 1))),
        with("description: ''", Some((Skipped, 3))),
        with("description:\n  - D.", Some((Nonconforming, 4))),
        with("description: D.\ndescription: E.", Some((Skipped, 4))),
        with("description: \"D.\" and more", Some((Nonconforming, 3))),
        with("description: D.\nmetadata:\n  note: a: b", Some((Nonconforming, 5))),
        ("a".into(), "description: D.".into(), Some((Nonconforming, 1))),
        ("a".into(), "name: b\ndescription: D.".into(), Some((Nonconforming, 2))),
        ("cafe\u{301}".into(), "name: café\ndescription: D.".into(), None),
        named("pdf-2", None),
        named("2048", None),
        named("技能", None),
        named(&"a".repeat(64), None),
        named(&"a".repeat(65), Some((Nonconforming, 2))),
        named(&"a".repeat(129), Some((Skipped, 2))),
        named("Pdf", Some((Nonconforming, 2))),
        named("a_b", Some((Nonconforming, 2))),
        named("a--b", Some((Nonconforming, 2))),
        named("a-", Some((Nonconforming, 2))),
        named("a<b", Some((Skipped, 2))),
    ]
}

fn load(home: &TestHome, folder: &str, bytes: impl AsRef<[u8]>) -> Skills {
    home.write(&format!("{folder}/SKILL.md"), bytes);
    Skills::new(home.root()).with_folder(home.root().join(folder))
}

#[test]
fn each_fault_has_its_line_and_only_a_hopeless_skill_is_left_out() {
    for (folder, yaml, expected) in cases() {
        let skills = load(&TestHome::new(), &folder, format!("---\n{yaml}\n---\nBody.\n"));
        let found: Vec<_> =
            skills.problems().iter().map(|it| (it.kind, it.line.unwrap())).collect();
        assert_eq!(found, Vec::from_iter(expected), "{yaml}\n{}", problems(&skills));
        assert_eq!(skills.is_empty(), matches!(expected, Some((Skipped, _))), "{yaml}");
    }
}

#[test]
fn a_description_without_quotes_loses_no_word() {
    for text in
        ["Posts to #releases. Use it.", "!Use it.", "[WIP] Posts.", "*Always* use it.", "Use: it."]
    {
        for gap in [" ", "\n  "] {
            let file = format!("---\nname: a\ndescription:{gap}{text}\n---\nBody.\n");
            let skills = load(&TestHome::new(), "a", file);
            assert_has(&problems(&skills), "Put the value in quotes");
            let tool = SkillTool::new(skills).into_tool().unwrap();
            assert_has(tool.description(), &format!("a: {text}"));
        }
    }
}

#[test]
#[cfg_attr(not(service = "client_sdks"), ignore = "needs the package skills-ref")]
fn the_reference_validator_finds_fault_with_the_same_skills() {
    let home = TestHome::new();
    let script = "import sys, pathlib, skills_ref\n\
        for path in sys.argv[1:]: print(str(not skills_ref.validate(pathlib.Path(path))).lower())";
    let mut python = Command::new(cached_python("haltable-client-sdks"));
    python.args(["-c", script]).current_dir(home.root());

    let mut ours = Vec::new();
    for (number, (folder, yaml, _)) in cases().into_iter().enumerate() {
        let folder = format!("{number}/{folder}");
        let skills = load(&home, &folder, format!("---\n{yaml}\n---\nBody.\n"));
        ours.push((yaml, skills.problems().is_empty().to_string()));
        python.arg(folder);
    }

    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs = String::from_utf8(output.stdout).unwrap();
    assert_eq!(theirs.lines().count(), ours.len());
    for ((yaml, is_valid), verdict) in ours.iter().zip(theirs.lines()) {
        assert_eq!(is_valid, verdict, "{yaml}");
    }
}

#[test]
fn a_file_is_read_however_an_editor_has_saved_it() {
    let text = "---\nname: a\ndescription: Für a --- b,\n  when: it's asked.\nargument-hint: [x] [y]\n---\nBody.\n---\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 7] = [
        text.into(),
        format!("\u{feff}{text}").into(),
        format!("\n\n{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', " \n").into(),
        utf16,
    ];
    for bytes in variants {
        let skills = load(&TestHome::new(), "a", &bytes);
        let skill = skills.get("a").unwrap_or_else(|| panic!("{}", problems(&skills)));
        assert_eq!(skill.description(), "Für a --- b, when: it's asked.");
    }

    let latin = load(&TestHome::new(), "a", b"---\nname: a\ndescription: D.\n---\nF\xfcr\n");
    assert_eq!(names(&latin), ["a"]);
    assert_has(&problems(&latin), "SKILL.md:5: This is not UTF-8");
}

#[test]
fn a_file_that_is_no_skill_or_is_too_large_is_left_out() {
    let mut bomb =
        String::from("---\nname: a\ndescription: D.\nk0: &k0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        bomb += &format!("k{level}: &k{level} [{}]\n", format!("*k{}, ", level - 1).repeat(8));
    }
    for (text, reason) in [
        (String::new(), "no front matter"),
        ("# Title\n".into(), "no front matter"),
        ("---\nname: a\n".into(), "Close it"),
        ("---\n---\n".into(), "SKILL.md:1:"),
        ("---\n- a\n---\n".into(), "SKILL.md:2:"),
        ("---\n\0".into(), "not UTF-8"),
        (format!("---\nname: {}\n---\n", "x".repeat(70_000)), "64 KiB"),
        ("x".repeat((1 << 20) + 1), "over 1 MiB"),
        (format!("---\nname: a\ndescription: D.\nx: &x {}\n---\n", "[".repeat(30_000)), "as YAML"),
        (bomb + "---\n", "as YAML"),
    ] {
        let skills = load(&TestHome::new(), "a", text);
        assert!(skills.is_empty(), "{reason}");
        assert_has(&problems(&skills), reason);
    }
}
