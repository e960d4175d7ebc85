//! A real model on a real server.

use serde_json::json;

use crate::support::{assert_has, program::*};

#[test]
#[cfg_attr(not(service = "local_model"), ignore = "needs the local model; scripts/test starts it")]
fn a_real_model_answers_from_a_real_tool() {
    let (place, url) = (Place::new(), std::env::var("OPENAI_BASE_URL").unwrap());
    place.write("config.toml", "host = \"localhost\"\nport = 8472\n");
    let options = [
        "run",
        "--json",
        "--model",
        "local",
        "--base-url",
        &url,
        "--tools",
        "disk",
        "--max-steps",
        "4",
    ];
    let (code, stdout, _) =
        complete(place.haltable(&[&options[..], &["What is the port in config.toml?"]].concat()));

    let events = Vec::from_iter(
        stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()),
    );
    let call = events.iter().find(|event| event["type"] == "call_finished").expect(&stdout);
    assert_eq!(
        (code, &call["arguments"]["path"], &call["status"]),
        (0, &json!("config.toml"), &json!("ok"))
    );
    let end = events.last().unwrap();
    assert_has(end["text"].as_str().unwrap(), "8472");
    assert!(end["usage"]["output_tokens"].as_u64() > Some(0));
}
