//! Guardrails are hooks. This one keeps a secret from the model, and a promise from the customer.

use haltable::Agent;
use haltable::hook::{Draft, Hook, HookContext, Veto};
use haltable::model::{Reply, ScriptedModel, Turn};

struct Guardrail;

impl Hook for Guardrail {
    async fn before_request(&self, request: &mut Draft, _: &HookContext) -> Result<(), Veto> {
        for message in &mut request.messages {
            *message = message.map_text(|text| text.replace(|c: char| c.is_ascii_digit(), "#"));
        }
        Ok(())
    }

    async fn after_request(&self, reply: &mut Reply, _: &HookContext) -> Result<(), Veto> {
        if reply.text().contains("guarantee") {
            return Err("Promise nothing.".into());
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = ScriptedModel::new([
        Turn::text("I guarantee a refund."),
        Turn::text("I will look into it."),
    ]);
    // Without deltas, no subscriber sees a reply before the hook has.
    let agent = Agent::builder(model.clone()).hook(Guardrail).without_deltas().build()?;

    let outcome = agent.spawn().run("Card 4111 1111 was charged twice.").await?;
    println!("The model saw: {}", model.requests()[0][0].text());
    println!("The customer saw: {}", outcome.text);
    Ok(())
}
