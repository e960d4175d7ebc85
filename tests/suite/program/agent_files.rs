//! Agent files, and `haltable check`.

use std::fs;

use serde_json::json;

use crate::support::{assert_has, program::*, server::*};

#[test]
fn the_shipped_files_have_no_faults() {
    let files = Vec::from_iter(fs::read_dir(repository().join("agents/files")).unwrap().flatten());
    assert_eq!(files.len(), 3);
    for file in files {
        let (code, _, faults) =
            complete(Place::new().haltable(&["check", file.path().to_str().unwrap()]));
        assert_eq!((code, &*faults), (0, ""));
    }
}

#[test]
fn check_finds_every_fault_with_its_line_and_the_nearest_spelling() {
    let lines = [
        ("", ""),
        ("instuctions = 'x'", "Did you mean `instructions`?"),
        ("tools = ['disk',", ""),
        ("  'evl']", "Did you mean `eval_tool`?"),
        ("api_key = 'sk-hidden'", "Keys come from the environment"),
        ("base_url = 'http://localhost/v1?key=sk-hidden'", "holds a secret"),
        ("model = “small”", "typographic quote"),
        ("deny = ['disk:file_wrte']", "Did you mean `file_write`?"),
        ("ask = ['halper']", "Did you mean `helper`?"),
        ("max_steps = [1]", "takes one text or number"),
        ("yes = true", "Pass --yes"),
        ("output_schema = { type = 'objct' }", "not valid"),
        ("[agents.helper]", "needs a `description`"),
        ("api = 'mesages'", "chat, responses, messages"),
    ];
    let place = Place::new();
    place.write("a.toml", lines.map(|(line, _)| line).join("\n"));
    let (code, _, faults) = complete(place.haltable(&["check", "a.toml"]));
    let expected =
        Vec::from_iter(lines.iter().zip(1..).filter(|((_, fault), _)| !fault.is_empty()));
    assert_eq!(
        (code, faults.lines().count(), faults.contains("hidden")),
        (2, expected.len(), false),
        "{faults}"
    );
    for (found, ((_, fault), line)) in faults.lines().zip(expected) {
        assert!(found.starts_with(&format!("a.toml:{line}: ")) && found.contains(fault), "{found}");
    }
    let (code, _, first) = complete(place.haltable(&["run", "--agent", "a.toml", "Go."]));
    assert!(code == 2 && first.contains("a.toml:2: ") && first.contains("lists all 12"), "{first}");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "instructions = \"\"\"\nGrüße,\n“friend”.\"\"\"\ntools = []\n";
    let crlf = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(crlf.encode_utf16().flat_map(bytes));
    for bytes in
        [clean.into(), crlf.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        let (place, server) = (Place::new(), Server::new([says("Done.")]));
        place.write("a.toml", bytes);
        assert_eq!(complete(place.against(&server, &["run", "--agent", "a.toml", "Go."])).0, 0);
        assert_eq!(server.told("system"), ["Grüße,\n“friend”."]);
    }
    let place = Place::new();
    place.write("a.toml", b"instructions = 'Gr\xfc\xdfe'");
    assert_has(&complete(place.haltable(&["check", "a.toml"])).2, "save it as UTF-8");
}

#[test]
fn options_override_the_file_and_a_sub_agent_inherits_what_it_leaves_out() {
    let elsewhere = Server::new([says("Three.")]);
    let tasks = ["same", "other", "away"].map(|name| calls(&[(name, json!({"task": "Go."}))]));
    let [same, other, away] = tasks;
    let answer = calls(&[("final_answer", json!({"count": 3}))]);
    let (place, server) =
        (Place::new(), Server::new([same, says("One."), other, says("Two."), away, answer]));
    let file = format!(
        "model = 'big'\ntemperature = 0.5\ntop_p = 0.1\nbody_field = {{ seed = 7 }}
        output_schema = {{ type = 'object', properties.count.type = 'integer' }}
        agents.same = {{ description = 'A' }}
        agents.other = {{ description = 'B', model = 'small', temperature = 0 }}
        agents.away = {{ description = 'C', base_url = '{}' }}",
        elsewhere.url
    );
    place.write("a.toml", file);
    let options = ["run", "--agent", "a.toml", "--top-p", "0.9", "--header", "x-pass: word", "Go."];
    let (code, answer, _) = complete(place.against(&server, &options));
    assert_eq!((code, &*answer), (0, "{\"count\":3}\n"));
    let sent = |index: usize| {
        json!(
            ["model", "temperature", "top_p", "seed"]
                .map(|key| server.requests()[index].body[key].clone())
        )
    };
    assert_eq!(
        [sent(0), sent(1), sent(3)],
        [
            json!(["big", 0.5, 0.9, 7]),
            json!(["big", 0.5, 0.9, 7]),
            json!(["small", 0.0, 0.9, null])
        ]
    );
    assert!(
        server.requests()[1].head.contains("x-pass")
            && !elsewhere.requests()[0].head.contains("x-pass")
    );
}

#[test]
fn no_option_lifts_a_rule_of_the_file_and_a_handoff_lasts() {
    let replies = [
        calls(&[("transfer_to_ops", json!({}))]),
        calls(&[shell("touch made")]),
        says("Refused."),
        says("Ops."),
    ];
    let (place, server) = (Place::new(), Server::new(replies));
    place.write("a.toml", "deny = 'eval'\ntools = []\n[handoffs.ops]\ndescription = 'Runs things.'\ninstructions = 'Ops.'\ntools = ['eval']");
    complete(place.against(
        &server,
        &["run", "--agent", "a.toml", "--session", "s", "--allow", "eval", "--yes", "Go."],
    ));
    assert_eq!(complete(place.against(&server, &["run", "--session", "s", "Who?"])).0, 0);
    assert_eq!((server.told("system"), place.read("made")), (vec!["Ops.".into()], None));
}

#[test]
fn one_providers_key_does_not_go_to_the_server_of_another() {
    let (server, anthropic) = (
        Server::new([calls(&[("claude", json!({"task": "Go."}))]), says("Done.")]),
        Server::new([]),
    );
    let place = Place::new();
    place.write("a.toml", format!("model = 'm'\nbase_url = '{}'\nagents.claude = {{ description = 'C', api = 'messages' }}", server.url));
    let mut command = place.haltable(&["run", "--agent", "a.toml", "Go."]);
    command.env("ANTHROPIC_BASE_URL", &anthropic.url).env("ANTHROPIC_API_KEY", "sk-ant-own");
    assert_eq!((complete(command).0, server.requests().len()), (0, 2));
    assert_has(&anthropic.requests()[0].head, "sk-ant-own");
}
