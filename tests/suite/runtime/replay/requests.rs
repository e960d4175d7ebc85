//! What the model is sent, and what hooks do to prompts, replies and results.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime},
};

use haltable::{
    Agent, AgentBuilder, Clock, Command, NewSchedule, Runtime, SubAgent, ToolSearch, add_secret,
    model::{DynModel, Message, Part, ScriptedModel, ToolChoice, Turn},
    store::Snapshot,
    testing::DifferenceKind,
    tool::Registry,
};
use serde_json::json;

use super::{On, assert_alike, change, difference, record, replay};
use crate::support::{assert_has, probe::*};

fn talker() -> AgentBuilder {
    Agent::builder(ScriptedModel::from_fn(|_| Turn::text("Hello.")))
}

fn reader() -> AgentBuilder {
    resumable_probe_agent(json!([{"name": "card 4111"}])).0
}

fn count(recording: &Snapshot, text: &str) -> usize {
    recording.to_json().matches(text).count()
}

#[tokio::test]
async fn changed_instructions_are_shown_as_a_diff() {
    let with = |last: &str| talker().instructions(format!("Be kind.\n{last}"));
    let found = change(with("Refund up to 100."), with("Refund up to 50.")).await;
    assert_eq!(found.kind(), DifferenceKind::Request);
    assert_has(&found.to_string(), " Be kind.\n-Refund up to 100.\n+Refund up to 50.");
}

#[tokio::test]
async fn each_change_to_the_offer_differs() {
    let old = || talker().tool(probe());
    let schema = json!({"type": "object"});
    for (new, summary) in [
        (talker(), "probe was offered, and is now missing"),
        (old().tool(probe().name("more")), "more is now offered too"),
        (talker().tool(probe().description("New.")), "description of probe"),
        (talker().tool(probe().background()), "parameters of probe"),
        (old().tool_choice(ToolChoice::None), "tool choice"),
        (old().output_schema(schema), "final_answer is now offered too"),
        (old().tell_date(), "instructions"),
    ] {
        assert_has(change(old(), new).await.summary(), summary);
    }

    let answers =
        || Agent::builder(ScriptedModel::new([Turn::call("final_answer", json!({"value": 7}))]));
    let found = change(answers().output::<u8>(), answers().output::<String>()).await;
    assert_has(found.summary(), "parameters of final_answer");
}

#[tokio::test]
async fn the_date_the_window_and_a_compaction_are_the_recorded_ones() {
    let registry = Registry::new();
    for number in 0..20 {
        registry.register(probe().name(format!("probe_{number}"))).unwrap();
    }
    let agent = |window: usize| {
        let model = DynModel::new(ScriptedModel::from_fn(|_| Turn::text("Hello.")));
        let agent = Agent::builder(model.context_window(window)).tell_date();
        agent.tools_from(&registry).tool_search(ToolSearch::Above(10))
    };
    let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000));
    let session = Runtime::new().clock(clock.clone()).spawn(&agent(4000).build().unwrap());
    for _ in 0..3 {
        session.run("Long. ".repeat(900)).await.unwrap();
        clock.advance(Duration::from_secs(86_400));
    }

    let recording = session.snapshot().await.unwrap();
    assert!(count(&recording, "\"compacted\"") > 0 && count(&recording, "tool_search") > 0);
    assert_eq!((count(&recording, "\"dated\""), count(&recording, "\"set_up\"")), (3, 1));
    assert_alike(replay(agent(1_000_000)), &recording).await;
}

#[tokio::test]
async fn a_setup_is_stored_once_however_many_sub_agents_have_it() {
    let helper = talker().instructions("A long brief.").build().unwrap();
    let tasks = batch("helper", json!([{"task": "One."}, {"task": "Two."}]));
    let model = ScriptedModel::new([tasks, delegate_to("helper"), Turn::text("Done.")]);
    let lead = Agent::builder(model).sub_agent(SubAgent::new("helper", "Helps.", helper));
    let recording = record(&lead).await;
    assert_eq!((count(&recording, "A long brief."), count(&recording, "\"set_up\"")), (1, 4));
    assert_alike(replay(lead), &recording).await;
}

#[tokio::test]
async fn neither_a_secret_nor_what_a_hook_adds_is_stored() {
    let hook = On::Request(|request| {
        request.instructions.push_str(" The customer is Ada.");
        Ok(())
    });
    let agent = talker().instructions("The key is replay-5c1e77a09b.").hook(hook).build().unwrap();
    agent.spawn().run("Go.").await.unwrap();
    add_secret("replay-5c1e77a09b");

    let session = agent.spawn();
    session.run("Go.").await.unwrap();
    let recording = session.snapshot().await.unwrap();
    assert_eq!((count(&recording, "5c1e77a09b"), count(&recording, "Ada")), (0, 0));
    assert_eq!(count(&recording, "The key is"), 1);
}

#[tokio::test]
async fn a_hook_that_changes_or_refuses_requests_differs_when_it_comes_changes_or_goes() {
    let mask = On::Request(|request| {
        request.messages = vec![Message::user("[hidden]")];
        Ok(())
    });
    let other_mask = On::Request(|request| {
        request.messages = vec![Message::user("***")];
        Ok(())
    });
    let found = change(talker(), talker().hook(mask)).await;
    assert_has(&found.to_string(), "-user: Go.\n+user: [hidden]");
    assert_has(change(talker().hook(mask), talker()).await.summary(), "any more");
    assert_has(
        change(talker().hook(mask), talker().hook(other_mask)).await.summary(),
        "another way",
    );

    let no_tools = On::Request(|request| {
        request.tools.clear();
        Ok(())
    });
    assert_has(change(reader(), reader().hook(no_tools)).await.summary(), "request's tools");

    let refuse = On::Request(|_| Err("No.".into()));
    assert_has(change(talker(), talker().hook(refuse)).await.summary(), "now refuses the request");
    assert_has(change(talker().hook(refuse), talker()).await.summary(), "no longer");
}

#[tokio::test]
async fn a_new_hook_on_a_prompt_a_reply_or_a_result_differs() {
    let redact = On::Result(|result| {
        result.output = result.output.replace("4111", "[card]").into();
        Ok(())
    });
    let silence = On::Reply(|reply| {
        reply.parts_mut().retain(|part| !matches!(part, Part::Text(_)));
        Ok(())
    });
    for (hook, summary) in [
        (On::Prompt(|_| Err("No.".into())), "A hook now refuses the prompt."),
        (On::Reply(|_| Err("No.".into())), "A hook now refuses the reply."),
        (silence, "A hook now changes the reply."),
        (redact, "A hook now changes the result of probe."),
        (On::Result(|_| Err("No.".into())), "A hook now withholds the result of probe."),
    ] {
        let idle = On::Call(|_| Ok(()));
        let found = change(reader().hook(idle), reader().hook(idle).hook(hook)).await;
        assert_eq!(found.summary(), summary);

        let recording = record(&reader().hook(hook)).await;
        assert_alike(replay(reader().hook(hook)), &recording).await;
    }
}

#[tokio::test]
async fn a_hook_that_adds_something_each_time_is_a_difference_only_if_it_is_new() {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    fn stamp() -> String {
        NEXT.fetch_add(1, Ordering::Relaxed).to_string()
    }
    for hook in [
        On::Prompt(|prompt| {
            *prompt = prompt.map_text(|text| format!("<user>{text}</user>"));
            Ok(())
        }),
        On::Request(|request| {
            request.instructions.push_str(&stamp());
            Ok(())
        }),
        On::Result(|result| {
            result.output = format!("{} {}", result.output, stamp()).into();
            Ok(())
        }),
    ] {
        change(reader(), reader().hook(hook)).await;
        assert_alike(replay(reader().hook(hook)), &record(&reader().hook(hook)).await).await;
    }

    let stamped = reader().hook(On::Call(|arguments| {
        arguments["name"] = stamp().into();
        Ok(())
    }));
    assert_alike(replay(stamped.clone()), &record(&stamped).await).await;
}

#[tokio::test(start_paused = true)]
async fn steers_events_and_schedules_pass_todays_hooks() {
    let secrets =
        On::Prompt(|it| if it.text().contains("4111") { Err("No.".into()) } else { Ok(()) });
    let schedule = NewSchedule::after(Duration::from_secs(1), "Charge 4111.");
    for (command, subject) in [
        (Command::steer("Use 4111."), "steer"),
        (Command::event("paid", json!({"card": "4111"})), "event"),
        (Command::schedule(schedule), "schedule"),
    ] {
        let agent = resumable_probe_agent(json!([{"name": "slow", "seconds": 5}])).0;
        let mut run = Runtime::new().spawn(&agent.clone().build().unwrap()).run("Go.");
        next_running_call(&mut run).await;
        let session = run.session().clone();
        session.send(command).await.unwrap();
        run.await.unwrap();
        session.idle().await;

        let recording = session.snapshot().await.unwrap();
        assert_alike(replay(agent.clone()), &recording).await;
        assert_has(difference(replay(agent.hook(secrets)), &recording).await.summary(), subject);
    }
}
