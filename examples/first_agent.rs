//! An agent with one tool. For a real model, use `OpenAi::from_env("gpt-4o")?`.

use haltable::model::{ScriptedModel, Turn};
use haltable::{Agent, ToolError};

/// Current weather for a city.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Weather {
    city: String,
}

async fn weather(args: Weather) -> Result<String, ToolError> {
    Ok(format!("Rain in {}.", args.city))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ask = Turn::call("weather", serde_json::json!({"city": "Bergen"}));
    let model = ScriptedModel::new([ask, Turn::text("Take an umbrella.")]);

    let agent = Agent::builder(model).tool(weather).build()?;
    println!("{}", agent.spawn().run("Weather in Bergen?").await?.text);
    Ok(())
}
