//! Generates the OpenAPI document with aide, which reads the types in each handler's signature.

use std::{panic::resume_unwind, thread};

use aide::{
    OperationInput, OperationOutput,
    axum::ApiRouter,
    generate::{GenContext, in_context},
    openapi::{MediaType, OpenApi, Operation, Response, SchemaObject, SecurityScheme, StatusCode},
    operation::{ParamLocation, add_parameters, parameters_from_schema},
    transform::{TransformOpenApi, TransformOperation},
};
use axum::{Json, Router};
use haltable::{RunId, SessionId};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, json_schema};
use serde_json::json;

use super::{
    extract::{
        AnySession, IdempotencyKey, JsonBody, LastEventId, MAX_HEADER_BYTES, OwnedSession, PathRun,
        QueryParams, VisibleSession,
    },
    response::JsonResponse,
    state::AppState,
};
use crate::host::error::ApiError;

/// Builds the `routes`, and returns them with their OpenAPI document in JSON.
pub fn build(routes: fn() -> ApiRouter<AppState>) -> (Router<AppState>, String) {
    // aide collects schemas in a thread-local, which an embedder may be using for its own document.
    let builder = thread::spawn(move || {
        // aide defaults to draft 7 of JSON Schema, but OpenAPI 3.1 uses draft 2020-12.
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        in_context(|context| context.schema = settings.into_generator());

        let mut document = OpenApi::default();
        let router = routes().finish_api_with(&mut document, describe_api);
        (router, json!(document).to_string())
    });
    builder.join().unwrap_or_else(|panic| resume_unwind(panic))
}

fn describe_api(api: TransformOpenApi<'_>) -> TransformOpenApi<'_> {
    let bearer = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    api.title("haltable")
        .version(env!("CARGO_PKG_VERSION"))
        .security_scheme("token", bearer)
        .security_requirement("token")
        .default_response::<ApiError>()
}

/// Gives an operation its id and its summary.
pub fn describe(
    id: &'static str,
    summary: &'static str,
) -> impl FnOnce(TransformOperation<'_>) -> TransformOperation<'_> {
    move |operation| operation.id(id).summary(summary)
}

pub fn response(description: &str, media_type: &str, json_schema: Schema) -> Response {
    let schema = SchemaObject { json_schema, external_docs: None, example: None };
    let content = MediaType { schema: Some(schema), ..MediaType::default() };
    Response {
        description: description.into(),
        content: [(media_type.into(), content)].into(),
        ..Response::default()
    }
}

impl OperationInput for AnySession {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let id = context.schema.subschema_for::<SessionId>();
        let schema = json_schema!({"properties": {"id": id}, "required": ["id"]});
        add_properties(context, operation, ParamLocation::Path, schema);
    }
}

impl OperationInput for OwnedSession {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        AnySession::operation_input(context, operation);
    }
}

impl OperationInput for VisibleSession {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        AnySession::operation_input(context, operation);
    }
}

impl OperationInput for PathRun {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let run = context.schema.subschema_for::<RunId>();
        let schema = json_schema!({"properties": {"run": run}, "required": ["run"]});
        add_properties(context, operation, ParamLocation::Path, schema);
    }
}

impl OperationInput for IdempotencyKey {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        add_header(context, operation, "Idempotency-Key", "Makes the request harmless to repeat.");
    }
}

impl OperationInput for LastEventId {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let description = "The `id` of the last event that was read.";
        add_header(context, operation, "Last-Event-ID", description);
    }
}

impl<T: JsonSchema> OperationInput for QueryParams<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema = T::json_schema(&mut context.schema);
        add_properties(context, operation, ParamLocation::Query, schema);
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
    }
}

impl<T: JsonSchema, const STATUS: u16> OperationOutput for JsonResponse<T, STATUS> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<StatusCode>, Response)> {
        let schema = context.schema.subschema_for::<T>();
        vec![(Some(StatusCode::Code(STATUS)), response("Done.", "application/json", schema))]
    }
}

impl OperationOutput for ApiError {
    type Inner = Self;

    fn operation_response(context: &mut GenContext, _: &mut Operation) -> Option<Response> {
        Some(response("A refusal.", "application/json", context.schema.subschema_for::<Self>()))
    }
}

fn add_header(context: &mut GenContext, operation: &mut Operation, name: &str, description: &str) {
    let value =
        json!({"type": "string", "maxLength": MAX_HEADER_BYTES, "description": description});
    let schema = json_schema!({"properties": {name: value}});
    add_properties(context, operation, ParamLocation::Header, schema);
}

/// Adds each property of an object's `schema` to the operation as a parameter.
pub fn add_properties(
    context: &mut GenContext,
    operation: &mut Operation,
    location: ParamLocation,
    schema: Schema,
) {
    let parameters = parameters_from_schema(context, schema, location);
    add_parameters(context, operation, parameters);
}
