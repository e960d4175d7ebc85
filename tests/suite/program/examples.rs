//! The examples, as their readers run them.

use std::{fs, process::Command};

use rustix::process::Signal;

use crate::support::{assert_has, program::*};

fn example(name: &str) -> Command {
    Command::new(built_binary(&format!("examples/{name}")))
}

#[test]
fn each_example_prints_what_it_promises() {
    for (name, printed) in [
        ("first_agent", "Take an umbrella.\n"),
        ("halt", "halted: A refund this large needs a person.\n- cancelled\n- halted\n"),
        ("runtime_tool", "ok: hahaha\nerror: Invalid arguments for repeat:"),
        (
            "guardrail",
            "Card #### #### was charged twice.\nThe customer saw: I will look into it.\n",
        ),
        ("team", "  forecaster: cancelled\n"),
        ("agent_file", "  disk_tool: ok\n  reviewer: ok\n  eval_tool: denied\n"),
        (
            "guarded_browsing",
            "\"error\" \"host_denied\"\nact_tool: \"ok\" \"Your order is number 17.\"\n",
        ),
        ("custom_driver", "The niceness is 19\n"),
        ("crash_test", "Your check fails: 80 euros are paid for 1 refund of 40\n"),
        // It asserts each step itself, and this line is its last.
        ("support_desk", "The desk was killed 31 times, and counted its stock on 5 Mondays.\n"),
    ] {
        let (code, stdout, _) = run_to_exit(example(name));
        assert_eq!(code, 0, "{name}");
        assert_has(&stdout, printed);
    }
}

#[test]
fn the_manual_shows_the_report_of_the_crash_test_example() {
    let (_, stdout, _) = run_to_exit(example("crash_test"));
    let (report, last_line) = stdout.rsplit_once("\n\n").unwrap();
    assert_has(&fs::read_to_string(repository().join("docs/crash-tests.md")).unwrap(), report);
    assert_has(last_line, "the refund passes all 22 trials");
}

#[test]
fn ctrl_c_stops_the_counting_example() {
    let counting = PipedChild::start(example("ctrl_c"));
    assert_eq!(counting.line(), "1 ");
    counting.program.signal(Signal::INT);
    let rest = counting.rest().join("\n");
    assert_has(&rest, "Cleaned up.\nThe call was cancelled.");
    assert!(rest.ends_with("The run ended as cancelled."));
}

#[test]
fn the_readmes_first_example_is_short() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let lines = readme
        .lines()
        .skip_while(|line| !line.starts_with("```rust"))
        .skip(1)
        .take_while(|line| *line != "```");
    assert!((1..=25).contains(&lines.count()));
}
