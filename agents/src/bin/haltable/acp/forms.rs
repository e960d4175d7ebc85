//! Puts a question into a form, whose schema must be an object of simple fields.

use agent_client_protocol::v1::schema::{
    CreateElicitationResponse, ElicitationAction, ElicitationPropertySchema, ElicitationSchema,
};
use haltable::Question;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::ui::answers::parse_answer;

/// The only field of a form whose answer is no such object.
const FIELD: &str = "answer";

pub fn schema(question: &Question) -> ElicitationSchema {
    if let Some(form) = own_form(question) {
        return form;
    }
    let with_field = |field: Value| {
        simple_form(&json!({"type": "object", "properties": {FIELD: field}, "required": [FIELD]}))
    };
    let form = match &question.schema {
        _ if !question.choices.is_empty() => {
            with_field(json!({"type": "string", "enum": question.choices}))
        }
        Some(schema) => with_field(schema.clone()).or_else(|| {
            with_field(
                json!({"type": "string", "description": format!("JSON that matches {schema}")}),
            )
        }),
        None => with_field(json!({"type": "string"})),
    };
    form.unwrap_or_default()
}

/// Returns the answer in the editor's reply, or `None` if the user has given none.
pub fn answer(question: &Question, reply: &Value) -> Option<Value> {
    let ElicitationAction::Accept(accepted) =
        CreateElicitationResponse::deserialize(reply).ok()?.action
    else {
        return None;
    };
    let mut fields = serde_json::to_value(accepted.content.unwrap_or_default()).ok()?;
    if own_form(question).is_some() {
        return Some(fields);
    }
    Some(match fields.get_mut(FIELD)?.take() {
        Value::String(text) => parse_answer(question, &text),
        value => value,
    })
}

/// Returns the question's schema, if that is a form as it stands.
fn own_form(question: &Question) -> Option<ElicitationSchema> {
    simple_form(question.schema.as_ref()?)
}

fn simple_form(schema: &Value) -> Option<ElicitationSchema> {
    let form = ElicitationSchema::deserialize(schema).ok()?;
    let is_simple =
        |field: &ElicitationPropertySchema| !matches!(field, ElicitationPropertySchema::Other(_));
    (!form.properties.is_empty() && form.properties.values().all(is_simple)).then_some(form)
}
