//! Builds a model from its settings.

use haltable::{
    Agent, BuildError,
    model::{Anthropic, Credentials, DynModel, Model, ModelBuilder, OpenAi},
};

use crate::spec::{
    environment::variable,
    error::ConfigError,
    settings::{Api, ModelSettings},
};

/// Builds the model that the settings name, with its fallbacks. Without a `key`, the key comes from
/// the environment.
pub fn build_model(
    settings: &ModelSettings,
    key: Option<&Credentials>,
) -> Result<DynModel, ConfigError> {
    let Some(name) = settings.model.as_ref().filter(|name| !name.trim().is_empty()) else {
        return Err(ConfigError::new(
            "no model is named; pass --model NAME, or set HALTABLE_MODEL",
        ));
    };
    let mut model = build_named(name, settings, key)?;
    for fallback in &settings.fallback_model {
        model = model.fallback(build_named(fallback, settings, key)?);
    }
    Ok(model)
}

/// Fails if the settings name a model whose prices are not known. It needs no key.
pub fn check_prices(settings: &ModelSettings) -> Result<(), ConfigError> {
    if settings.model.is_some() && settings.prices.is_none() {
        Agent::builder(build_unasked_model(settings)?).max_cost(f64::MAX).build()?;
    }
    Ok(())
}

/// Builds a model of which only the prices are wanted. It needs no key.
pub fn build_unasked_model(settings: &ModelSettings) -> Result<DynModel, ConfigError> {
    build_model(settings, Some(&Credentials::key(|_| async { Err("no request is made") })))
}

fn build_named(
    name: &str,
    settings: &ModelSettings,
    key: Option<&Credentials>,
) -> Result<DynModel, BuildError> {
    let mut model = match settings.api.unwrap_or(Api::Chat) {
        Api::Chat => build_client(OpenAi::builder(name), settings, key)?,
        Api::Responses => build_client(OpenAi::builder(name).responses(), settings, key)?,
        Api::Messages => build_client(anthropic_builder(name, settings), settings, key)?,
    };
    if let Some(retries) = settings.max_retries {
        model = model.max_retries(retries);
    }
    if let Some(timeout) = settings.stall_timeout {
        model = model.stall_timeout(timeout);
    }
    if let Some(tokens) = settings.context_window {
        model = model.context_window(tokens);
    }
    if let Some(prices) = settings.prices {
        model = model.prices(prices.into());
    }
    Ok(model)
}

/// Starts a client for Anthropic's wire format. If only `OPENAI_BASE_URL` names a server, that server
/// is used with `OPENAI_API_KEY`, so that Anthropic's key is not sent there.
fn anthropic_builder(name: &str, settings: &ModelSettings) -> ModelBuilder<Anthropic> {
    let builder = Anthropic::builder(name);
    if settings.base_url.is_none()
        && variable("ANTHROPIC_BASE_URL").is_none()
        && let Some(url) = variable("OPENAI_BASE_URL")
    {
        return builder.base_url(url).api_key(variable("OPENAI_API_KEY").unwrap_or_default());
    }
    builder
}

/// Applies the settings that go into each request.
fn build_client<M: Model>(
    mut builder: ModelBuilder<M>,
    settings: &ModelSettings,
    key: Option<&Credentials>,
) -> Result<DynModel, BuildError> {
    if let Some(url) = &settings.base_url {
        builder = builder.base_url(url);
    }
    builder = builder.env();
    if let Some(key) = key {
        builder = builder.credentials(key.clone());
    }

    if let Some(dialect) = settings.dialect {
        builder = builder.dialect(dialect);
    }
    if let Some(temperature) = settings.temperature {
        builder = builder.temperature(temperature);
    }
    if let Some(top_p) = settings.top_p {
        builder = builder.top_p(top_p);
    }
    if let Some(tokens) = settings.max_output_tokens {
        builder = builder.max_output_tokens(tokens);
    }
    if let Some(effort) = &settings.reasoning_effort {
        builder = builder.reasoning_effort(effort);
    }
    for (name, value) in &settings.body_field {
        builder = builder.body_field(name, value.clone());
    }
    // A header is parsed only here, because clap's error would quote it, and it may hold a key.
    for header in &settings.header {
        let Some((name, value)) = header.split_once(':') else {
            return Err(BuildError::new("write a --header as 'Name: value'"));
        };
        builder = builder.header(name, value);
    }
    Ok(DynModel::new(builder.build()?))
}
