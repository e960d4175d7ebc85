//! Reads a response with which a server asks for input, and for its request to be sent again.

use rmcp::{
    ServiceError,
    model::{ClientRequest, ElicitationAction, ErrorCode, InputResponses},
};
use serde_json::{Map, Value, json};

use super::{connection::handler::ELICITATION_METHOD, elicitation::Asker, error::ServerError};

/// The error with which a server of version 2025-11-25 has the user visit pages first.
const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

pub(super) struct InputRequired {
    /// The parameters of each elicitation, by the key under which the server wants its answer.
    pub elicitations: Map<String, Value>,
    /// What the server needs to get back in order to go on.
    state: Option<String>,
    /// Whether the next request carries the answers. After [`URL_ELICITATION_REQUIRED`] it does not.
    takes_answers: bool,
}

impl InputRequired {
    /// Returns `None` for a final response.
    pub fn of(response: &Result<Value, ServiceError>) -> Option<Result<Self, ServerError>> {
        match response {
            Ok(result) if result["resultType"] == "input_required" => Some(Self::of_result(result)),
            Err(ServiceError::McpError(error)) if error.code == URL_ELICITATION_REQUIRED => {
                let pages = error.data.as_ref()?["elicitations"].as_array()?;
                let numbered = pages.iter().enumerate();
                let elicitations =
                    numbered.map(|(n, page)| (n.to_string(), page.clone())).collect();
                let input = Self { elicitations, state: None, takes_answers: false };
                (!pages.is_empty()).then_some(Ok(input))
            }
            _ => None,
        }
    }

    fn of_result(result: &Value) -> Result<Self, ServerError> {
        let mut elicitations = Map::new();
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            let method = request["method"].as_str().unwrap_or_default();
            if method != ELICITATION_METHOD {
                let phrase =
                    format!("needs `{method:.80}` from its client, which is not supported");
                return Err(ServerError::new(phrase));
            }
            elicitations.insert(key.clone(), request["params"].clone());
        }

        let state = result["requestState"].as_str().map(String::from);
        if elicitations.is_empty() && state.is_none() {
            return Err(ServerError::new("asks for more input, and does not say which"));
        }
        Ok(Self { elicitations, state, takes_answers: true })
    }

    /// Asks the user, and prepares `request` to be sent again. Returns whether they accepted all.
    pub async fn gather(&self, asker: &mut Asker<'_>, request: &mut ClientRequest) -> bool {
        let mut answers = InputResponses::new();
        let mut has_accepted_all = true;
        for (key, params) in &self.elicitations {
            let answer = asker.ask(params).await;
            has_accepted_all &= answer.action == ElicitationAction::Accept;
            answers.insert(key.clone(), json!(answer));
        }

        let (responses, state) = match request {
            ClientRequest::CallToolRequest(request) => {
                (&mut request.params.input_responses, &mut request.params.request_state)
            }
            ClientRequest::ReadResourceRequest(request) => {
                (&mut request.params.input_responses, &mut request.params.request_state)
            }
            ClientRequest::GetPromptRequest(request) => {
                (&mut request.params.input_responses, &mut request.params.request_state)
            }
            _ => return has_accepted_all,
        };
        *responses = (self.takes_answers && !answers.is_empty()).then_some(answers);
        state.clone_from(&self.state);
        has_accepted_all
    }
}
