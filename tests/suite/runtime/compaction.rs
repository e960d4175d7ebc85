//! Conversations that outgrow the model's context.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use haltable::{
    Agent, AgentBuilder, DynTool, Error, RunStatus, Usage,
    model::{DynModel, Message, ModelError, ModelErrorKind, Reply, ScriptedModel, Turn},
    tool::Arguments,
};
use serde_json::json;

use crate::support::{assert_has, probe::*};

const WINDOW: usize = 4000;

/// What a model with a small context was sent.
#[derive(Default)]
struct Seen {
    requests: Vec<Vec<Message>>,
    summaries: usize,
    refusals: usize,
}

/// A model that says `words` bytes and makes two calls, `rounds` times. A token is `density` bytes.
fn narrow(rounds: usize, words: usize, density: usize) -> (ScriptedModel, Arc<Mutex<Seen>>) {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let shared = seen.clone();
    let model = ScriptedModel::from_fn(move |request| {
        let mut seen = shared.lock().unwrap();
        let tokens = request
            .messages
            .iter()
            .map(|message| 5 + message.text().len() / density)
            .sum::<usize>();
        let reply = Reply::new().with_usage(Usage::new(tokens as u64, (words / density) as u64));
        if tokens > WINDOW {
            seen.refusals += 1;
            return ModelError::new(ModelErrorKind::ContextExceeded, "too long").into();
        } else if request.tools.is_empty() {
            seen.summaries += 1;
            return reply.with_text("Much was fetched.").into();
        }
        seen.requests.push(request.messages.to_vec());
        match seen.requests.len() {
            round if round > rounds => reply.with_text("Done."),
            _ => reply
                .with_text("w".repeat(words))
                .with_call("fetch", no_arguments())
                .with_call("fetch", no_arguments()),
        }
        .into()
    });
    (model, seen)
}

fn fetching(model: impl Into<DynModel>, bytes: usize) -> AgentBuilder {
    Agent::builder(model)
        .tool(DynTool::declare("fetch", move |_: Arguments| async move { Ok("r".repeat(bytes)) }))
}

#[tokio::test(start_paused = true)]
async fn old_results_are_elided_first_and_the_transcript_stays_whole() {
    let (model, seen) = narrow(10, 0, 4);
    let run = start_run(fetching(DynModel::new(model).context_window(WINDOW), 1500));
    let session = run.session().clone();
    let (events, end) = collect_events(run).await;
    assert_eq!(end.unwrap().text, "Done.");
    // The later results end with the warning about a call that keeps giving the same result.
    let page = "r".repeat(1500);
    let outputs = results(&session).await.1;
    assert_eq!(outputs.iter().filter(|output| output.starts_with(&page)).count(), 20);

    let seen = seen.lock().unwrap();
    let last = seen.requests.last().unwrap();
    assert_eq!((seen.summaries, seen.refusals, last.len()), (0, 0, 31));
    assert_eq!(last.last().unwrap().text(), outputs[19]);
    assert_has(&last[2].text(), "removed to save space");
    assert!(
        (1..=4).contains(&event_fields(&events, "compacted", "summarised").len()),
        "each one costs the provider's cache"
    );
}

#[tokio::test(start_paused = true)]
async fn then_the_start_is_summarised_and_the_task_kept() {
    let (model, seen) = narrow(40, 1200, 4);
    let session =
        fetching(DynModel::new(model).context_window(WINDOW), 100).build().unwrap().spawn();
    let task = "Fetch it all. ".repeat(200);
    assert_eq!(session.run(&task).await.unwrap().text, "Done.");
    assert_eq!(session.transcript().await.unwrap().len(), 122);

    let seen = seen.lock().unwrap();
    assert!(
        seen.refusals == 0 && (1..20).contains(&seen.summaries),
        "{} summaries",
        seen.summaries
    );
    let first = seen.requests.last().unwrap()[0].text();
    assert!(first.contains("Much was fetched.") && first.ends_with(&task), "{first}");
}

/// The scripted model refuses any request in which a call is parted from its result.
#[tokio::test(start_paused = true)]
async fn every_mix_of_sizes_goes_on_whether_or_not_the_window_is_known() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (model, _) = narrow(25, rng.usize(..2500), rng.usize(1..=6));
        let model =
            if rng.bool() { DynModel::new(model).context_window(WINDOW) } else { model.into() };
        let outcome = start_run(fetching(model, 1 << rng.u32(..17))).await;
        assert_eq!(
            outcome.map(|outcome| outcome.text).map_err(|error| error.to_string()),
            Ok("Done.".into()),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_fit_fails_clearly_and_soon_and_the_session_goes_on() {
    let (model, seen) = narrow(0, 0, 4);
    let session = fetching(DynModel::new(model).context_window(WINDOW), 0).build().unwrap().spawn();
    let Err(Error::Model(error)) = session.run("p".repeat(100_000)).await else {
        panic!("it fitted")
    };
    assert_eq!((error.kind(), seen.lock().unwrap().refusals), (ModelErrorKind::ContextExceeded, 1));
    assert_has(&error.to_string(), "shorten the prompt");

    let (events, end) = collect_events(session.run("Never mind.")).await;
    assert_eq!(
        (end.unwrap().text, event_fields(&events, "compacted", "summarised")),
        ("Done.".into(), vec![json!(1)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_everything_as_too_long_is_given_up_on() {
    let requests = Arc::new(Mutex::new(0));
    let counter = requests.clone();
    let model = ScriptedModel::from_fn(move |request| {
        *counter.lock().unwrap() += 1;
        match request.messages {
            [_] if request.tools.is_empty() => Reply::new().with_text("s".repeat(9000)).into(),
            [prompt] if prompt.text() == "Go." => {
                Reply::new().with_call("fetch", no_arguments()).into()
            }
            _ => ModelError::new(ModelErrorKind::ContextExceeded, "too long").into(),
        }
    });
    assert!(start_run(fetching(model, 60_000)).await.is_err());
    assert!(*requests.lock().unwrap() < 15);
}

#[tokio::test(start_paused = true)]
async fn a_summary_stops_at_the_budget_and_one_that_is_refused_blocks_nothing() {
    let refusal = || ModelError::new(ModelErrorKind::Rejected, "no").into();
    for (summaries, budget, requests) in [
        (vec![Reply::new().with_text("Brief.").with_usage(Usage::new(5000, 0)).into()], 1000, 1),
        ((0..8).map(|_| refusal()).collect::<Vec<_>>(), 9999, 9),
    ] {
        let model = ScriptedModel::new(
            summaries.into_iter().chain([Reply::new().with_text("Done.").into()]),
        );
        let session = fetching(DynModel::new(model.clone()).context_window(WINDOW), 0)
            .max_tokens(budget)
            .build()
            .unwrap()
            .spawn();
        session.import([Message::user("long ".repeat(20_000))]).await.unwrap();
        session.run("Go.").await.unwrap();
        assert_eq!(model.requests().len(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn the_providers_count_is_heeded_and_a_refusal_that_no_compaction_mends_ends_the_run() {
    // Each byte is a token, so only the count shows that the window is nearly full.
    let (model, seen) = narrow(10, 0, 1);
    start_run(fetching(DynModel::new(model).context_window(WINDOW), 300)).await.unwrap();
    assert_eq!(seen.lock().unwrap().refusals, 0);

    let refuses = ScriptedModel::from_fn(|request| match request.tools {
        [] => Reply::new().with_text("Much was said.").into(),
        _ => ModelError::new(ModelErrorKind::ContextExceeded, "too long").into(),
    });
    let session = fetching(refuses, 0).build().unwrap().spawn();
    session.import((0..400).map(|_| Message::user("word ".repeat(400)))).await.unwrap();
    let (events, end) = collect_events(session.run("Go.")).await;
    assert_has(&end.unwrap_err().to_string(), "does not fit");
    assert!((1..=4).contains(&event_fields(&events, "compacted", "run").len()));
}

#[tokio::test(start_paused = true)]
async fn a_requested_summary_can_be_cancelled_or_fail_and_then_changes_nothing() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let shared = requests.clone();
    let model = ScriptedModel::from_fn(move |request| {
        let mut requests = shared.lock().unwrap();
        requests.push(request.messages.iter().map(Message::text).collect::<Vec<_>>());
        match requests.len() {
            2 => Turn::hang(""),
            3 => ModelError::new(ModelErrorKind::Malformed, "no").into(),
            4 => Reply::new().with_text(" ").with_usage(Usage::new(1, 1)).into(),
            _ => Reply::new().with_text("Said.").with_usage(Usage::new(10, 1)).into(),
        }
    });
    let session = Agent::builder(DynModel::new(model).max_retries(0)).build().unwrap().spawn();
    assert!(matches!(session.compact().await, Err(Error::Refused(_))));
    session.run("One.").await.unwrap();

    let hanging = session.compact().await.unwrap();
    assert!(matches!(session.compact().await, Err(Error::Refused(_))));
    tokio::time::sleep(Duration::from_secs(1)).await;
    hanging.cancel();
    assert_eq!(hanging.await.unwrap().status, RunStatus::Cancelled);
    assert!(session.compact().await.unwrap().await.is_err());
    let empty = session.compact().await.unwrap().await.unwrap_err();
    assert_has(&empty.to_string(), "summary was empty");
    assert!(session.resume().await.unwrap().is_none());

    let outcome = session.compact().await.unwrap().await.unwrap();
    assert_eq!((outcome.status, outcome.usage.input_tokens), (RunStatus::Completed, 10));
    session.run("Two.").await.unwrap();

    assert_eq!(session.transcript().await.unwrap().len(), 4);
    assert_eq!(session.usage().await.unwrap().input_tokens, 31);
    let requests = requests.lock().unwrap();
    assert_has(&requests[4][0], "User: One.\nAssistant: Said.");
    assert_eq!(requests[5], ["[A summary stands in for the earlier conversation.]\nSaid.", "Two."]);
}

#[tokio::test]
async fn a_failed_run_can_be_resumed_after_a_requested_summary() {
    let failure = || Turn::from(ModelError::new(ModelErrorKind::Malformed, "no"));
    let turns =
        [Turn::text("Said."), failure(), failure(), Turn::text("Brief."), Turn::text("Late.")];
    let model = DynModel::new(ScriptedModel::new(turns)).max_retries(0);
    let session = Agent::builder(model).build().unwrap().spawn();
    session.run("One.").await.unwrap();
    session.run("Two.").await.unwrap_err();

    session.compact().await.unwrap().await.unwrap_err();
    session.compact().await.unwrap().await.unwrap();

    let resumed = session.resume().await.unwrap().expect("the failed run is forgotten");
    assert_eq!(resumed.await.unwrap().text, "Late.");
    assert!(session.resume().await.unwrap().is_none());
}
