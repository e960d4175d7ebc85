//! Tries each step of the tutorial and asserts what it shows. No step depends on another.

use std::time::Duration;

use haltable::model::{Reply, ScriptedModel, Turn};
use haltable::store::MemoryStore;
use haltable::tool::IntoTool;
use haltable::{
    CallStatus, Clock, Decision, Error, EventKind, ExecuteContext, Limit, Sender, Usage,
};
use haltable_tools::eval::EvalTool;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::desk::Desk;
use crate::router::Router;
use crate::shop::Shop;
use crate::tools::{Account, look_up_order};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn new_desk(model: &ScriptedModel) -> Desk {
    Desk::new(MemoryStore::default(), model.clone(), Shop::sample())
}

/// The tool result that the model was sent in its latest request.
fn last_result(model: &ScriptedModel) -> String {
    let requests = model.requests();
    let message = requests.last().and_then(|messages| messages.last());
    message.expect("the model has had a request").text()
}

pub async fn call_a_tool() -> Result {
    let tool = look_up_order.into_tool()?;

    let definition = tool.function_definition();
    assert_eq!(definition["function"]["name"], "look_up_order");
    assert_eq!(definition["function"]["parameters"]["required"], json!(["order"]));

    let ann = Account { customer: "ann".into(), shop: Shop::sample() };
    let cx = ExecuteContext::default().with_value(ann);
    let result = tool.call_with(json!({"order": 1001}), &cx).await;
    assert_eq!(result.data["status"], "shipped");

    let bob = Account { customer: "bob".into(), shop: Shop::sample() };
    let cx = ExecuteContext::default().with_value(bob);
    let result = tool.call_with(json!({"order": 1001}), &cx).await;
    assert_eq!(result.status, CallStatus::Error);

    println!("Bob asks for Ann's order. {}", result.output);
    Ok(())
}

pub async fn open_tickets() -> Result {
    let desk = new_desk(&ScriptedModel::new([]));
    let ticket = desk.open_ticket("ann", "English").await?;
    desk.open_ticket("bob", "German").await?;

    let tickets = desk.tickets_of("ann").await?;
    assert_eq!(tickets.len(), 1);
    assert_eq!(tickets[0].id, ticket);
    assert!(desk.receive("bob", ticket, "message-1", "Hello.").await.is_err());

    println!("Ann's ticket has the metadata {}.", tickets[0].metadata);
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn build_an_agent_for_each_ticket() -> Result {
    // This model replies with its instructions.
    let desk = new_desk(&ScriptedModel::from_fn(|request| Turn::text(request.instructions)));

    for (customer, language) in [("ann", "English"), ("bob", "German")] {
        let ticket = desk.open_ticket(customer, language).await?;
        let outcome = desk.session(ticket).await?.run("Hello.").await?;
        assert!(outcome.text.contains(language));
        println!("The instructions for {customer}: {}", outcome.text);
    }
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn receive_a_message_twice() -> Result {
    let model = ScriptedModel::new([Turn::text("Good morning.")]);
    let store = MemoryStore::default();

    let desk = Desk::new(store.clone(), model.clone(), Shop::sample());
    let ticket = desk.open_ticket("ann", "English").await?;
    let first = desk.receive("ann", ticket, "message-1", "Hello.").await?;
    assert_eq!(desk.reply(ticket).await?.as_deref(), Some("Good morning."));
    desk.runtime.shutdown().await;

    let restarted = Desk::new(store, model.clone(), Shop::sample());
    let second = restarted.receive("ann", ticket, "message-1", "Hello.").await?;
    assert_eq!(second, first);
    assert_eq!(model.requests().len(), 1);

    println!("A message that arrived twice was answered once.");
    restarted.runtime.shutdown().await;
    Ok(())
}

pub async fn approve_a_refund() -> Result {
    let model = ScriptedModel::new([
        Turn::call("refund", json!({"order": 1001})),
        Turn::text("Your money is on its way."),
    ]);
    let desk = new_desk(&model);
    let ticket = desk.open_ticket("ann", "English").await?;

    desk.receive("ann", ticket, "message-1", "Please refund order 1001.").await?;
    let call = desk.approvals(ticket).await?[0].call.id;

    let by_ann = desk.approve(Sender::new("ann"), ticket, call).await;
    assert!(matches!(by_ann, Err(Error::Refused(_))));

    desk.approve(Sender::new("mia").role("manager"), ticket, call).await?;
    assert_eq!(desk.reply(ticket).await?.as_deref(), Some("Your money is on its way."));
    assert_eq!(last_result(&model), "Order 1001 is refunded.");

    println!("Mia approves. {}", last_result(&model));
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn hide_a_card_number() -> Result {
    let model = ScriptedModel::new([
        Turn::call("look_up_order", json!({"order": 1001})),
        Turn::text("It has been shipped."),
    ]);
    let desk = new_desk(&model);
    let ticket = desk.open_ticket("ann", "English").await?;
    desk.session(ticket).await?.run("Where is order 1001?").await?;

    assert!(last_result(&model).contains("Paid by phone with the card [card]."));
    let stored = desk.runtime.snapshot(ticket).await?.to_json();
    assert!(!stored.contains("4111111111111111"));

    println!("The model saw {}.", last_result(&model));
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn use_up_an_allowance() -> Result {
    let costly = Reply::new().with_text("Try a restart.").with_usage(Usage::new(18_000, 2_000));
    let desk = new_desk(&ScriptedModel::new([costly.into(), Turn::text("We open at nine.")]));

    let first = desk.open_ticket("ann", "English").await?;
    let outcome = desk.session(first).await?.run("Why is my router slow?").await?;
    assert_eq!(outcome.usage.cost, Some(0.084));

    let second = desk.open_ticket("ann", "English").await?;
    let session = desk.session(second).await?;
    let outcome = session.run("When do you open?").await?;
    assert_eq!(outcome.limit, Some(Limit::Tokens));
    assert_eq!(outcome.text, "You have used up your allowance.");

    desk.renew_allowance("ann");
    let run = session.resume().await?.ok_or("there is no run to resume")?;
    assert_eq!(run.await?.text, "We open at nine.");

    println!("Ann's second ticket had to wait. {}", outcome.text);
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn check_a_router() -> Result {
    let model = ScriptedModel::new([
        Turn::call("eval_tool", json!({"action": "shell", "code": "uptime"})),
        Turn::text("Try a restart."),
    ]);
    let desk = new_desk(&model);
    let ticket = desk.open_ticket("ann", "English").await?;
    desk.session(ticket).await?.run("Why is my router slow?").await?;
    assert!(last_result(&model).starts_with("The router of ann has been up"));

    println!("{}", last_result(&model).trim_end());
    desk.runtime.shutdown().await;
    Ok(())
}

pub async fn cancel_a_ping() -> Result {
    let token = CancellationToken::new();
    let cx = ExecuteContext::default().with_token(&token);
    let cx = cx.with_approver(async |_| Decision::Approve);

    let tool = EvalTool::with_driver(Router { customer: "ann".into() }).into_tool()?;
    let mut execution = tool.execution(json!({"action": "shell", "code": "ping"}))?;
    let mut output = execution.output();
    let cancel_after_one_line = async {
        output.next().await;
        token.cancel();
    };

    let (result, ()) = tokio::join!(execution.run_with(&cx), cancel_after_one_line);
    assert_eq!(result.status, CallStatus::Cancelled);
    assert!(result.output.contains("Reply from the exchange"));

    println!("The ping was {}.", result.status);
    Ok(())
}

pub async fn follow_up() -> Result {
    let reminder = json!({
        "action": "create",
        "text": "Ann has not replied. Follow up.",
        "after": 3 * 24 * 3600,
        "unless_prompted": true,
    });
    let model = ScriptedModel::new([
        Turn::call("schedule_tool", reminder),
        Turn::text("Please restart the router, and tell me what happens."),
        Turn::text("Did the restart help?"),
    ]);
    let clock = Clock::new();
    let desk = new_desk(&model).with_clock(clock.clone());
    desk.start()?;
    let ticket = desk.open_ticket("ann", "English").await?;
    let session = desk.session(ticket).await?;
    session.run("My router is slow.").await?;

    let mut events = session.subscribe();
    clock.advance(Duration::from_secs(3 * 24 * 3600));
    while let Some(event) = events.next().await {
        if let EventKind::RunFinished(outcome) = event.kind {
            assert_eq!(outcome.text, "Did the restart help?");
            break;
        }
    }

    println!("Three days later: {}", desk.reply(ticket).await?.unwrap_or_default());
    desk.runtime.shutdown().await;
    Ok(())
}
