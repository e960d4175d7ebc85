//! The support desk of a shop that sells routers. docs/tutorial.md builds it step by step.
//!
//! Start reading at `desk.rs`. `steps.rs` tries each part on a scripted model, so no network is needed.

mod agents;
mod allowance;
mod cards;
mod desk;
mod month;
mod recording;
mod router;
mod shop;
mod steps;
#[cfg(test)]
mod tests;
mod tools;

#[tokio::main]
async fn main() -> steps::Result {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => try_each_step().await,
        [command] if command == "record" => recording::record().await,
        // The month starts this program again for each of its days.
        [store, ticket, day] => month::work_one_day(store, ticket.parse()?, day.parse()?).await,
        _ => Err("give no argument, or `record` to renew the recording".into()),
    }
}

async fn try_each_step() -> steps::Result {
    steps::call_a_tool().await?;
    steps::open_tickets().await?;
    steps::build_an_agent_for_each_ticket().await?;
    steps::receive_a_message_twice().await?;
    steps::approve_a_refund().await?;
    steps::hide_a_card_number().await?;
    steps::use_up_an_allowance().await?;
    steps::check_a_router().await?;
    steps::cancel_a_ping().await?;
    steps::follow_up().await?;
    month::run().await
}
