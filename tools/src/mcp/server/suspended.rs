//! Keeps the calls that have ended their request with `input_required`, until the answers arrive.
//!
//! The client gets a `requestState` that names the call. That is signed with a key which only this
//! set has, and each user has a set of their own. It is bound to the tool and the arguments, it
//! expires, and using it takes the call out of the set, so that it cannot be used again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer,
    model::{
        InputRequest, InputRequiredResult, InputResponses, RequestId, RequestStateCodec,
        SealOptions,
    },
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{approval::Question, call::OpenCall};
use crate::mcp::McpError;

/// How long a call waits for its answers. A client that has gone cannot cancel it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(super) struct SuspendedCalls {
    codec: RequestStateCodec,
    calls: Arc<Mutex<HashMap<u64, Suspended>>>,
    next_number: AtomicU64,
}

struct Suspended {
    call: OpenCall,
    /// The questions, by their keys in `inputRequests`.
    questions: BTreeMap<String, Question>,
    /// The request that has ended with the questions.
    request: RequestId,
    _expiry: AbortOnDropHandle<()>,
}

/// A tool and its arguments, to which a `requestState` is bound.
pub(super) struct Binding(Vec<u8>);

impl Binding {
    pub fn new(tool: &str, arguments: &Value) -> Self {
        let mut call = json!([tool, arguments]);
        call.sort_all_objects();
        Self(call.to_string().into())
    }
}

impl SuspendedCalls {
    pub fn new() -> Result<Self, McpError> {
        let mut key = [0; RequestStateCodec::MIN_KEY_LENGTH];
        getrandom::fill(&mut key)
            .map_err(|error| McpError(format!("the system gives no random numbers: {error}")))?;
        let codec = RequestStateCodec::new_unchecked(key);
        Ok(Self { codec, calls: Arc::default(), next_number: AtomicU64::new(0) })
    }

    /// Keeps the call, and returns the result that asks its questions.
    pub fn suspend(
        &self,
        call: OpenCall,
        questions: Vec<Question>,
        binding: &Binding,
        request: &RequestContext<RoleServer>,
    ) -> InputRequiredResult {
        let keys = (1..).map(|number: usize| format!("approval-{number}"));
        let questions: BTreeMap<_, _> = keys.zip(questions).collect();
        let forms = questions
            .iter()
            .map(|(key, question)| (key.clone(), InputRequest::Elicitation(question.to_request())))
            .collect();

        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let calls = Arc::downgrade(&self.calls);
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(ANSWER_TIMEOUT).await;
            drop(calls.upgrade().map(|calls| calls.lock().remove(&number)));
        }));
        let suspended = Suspended { call, questions, request: request.id.clone(), _expiry: expiry };
        self.calls.lock().insert(number, suspended);
        // A cancel that came just before would not have found the call.
        if request.ct.is_cancelled() {
            self.calls.lock().remove(&number);
        }

        let options = SealOptions::new().associated_data(&binding.0).ttl(ANSWER_TIMEOUT);
        let state = self.codec.seal_with(&number.to_be_bytes(), &options);
        InputRequiredResult::new(Some(forms), Some(state))
    }

    /// Takes out the call that `state` names, and gives it the answers. Returns it with the
    /// questions that are still unanswered.
    pub fn resume(
        &self,
        state: &str,
        binding: &Binding,
        mut answers: InputResponses,
        request: &RequestContext<RoleServer>,
    ) -> Result<(OpenCall, Vec<Question>), ErrorData> {
        let Suspended { call, questions, .. } = self.take(state, binding).ok_or_else(|| {
            let message = "This `requestState` has been used, has expired, or is not for this call. \
                This request has done nothing. To start a new call, leave it out.";
            ErrorData::invalid_params(message, None)
        })?;

        let mut unanswered = Vec::new();
        for (key, question) in questions {
            let Some(question) = question.screen(request) else { continue };
            match answers.remove(&key).filter(|_| !request.ct.is_cancelled()) {
                Some(answer) => question.answer(serde_json::from_value(answer).ok()),
                None if question.is_withdrawn() => {}
                None => unanswered.push(question),
            }
        }
        Ok((call, unanswered))
    }

    fn take(&self, state: &str, binding: &Binding) -> Option<Suspended> {
        let number = self.codec.open_with(state, &binding.0).ok()?.try_into().ok()?;
        self.calls.lock().remove(&u64::from_be_bytes(number))
    }

    /// Cancels the call that this request has left waiting, if there is one.
    pub fn cancel(&self, request: &RequestId) {
        self.calls.lock().retain(|_, suspended| suspended.request != *request);
    }

    pub fn cancel_all(&self) {
        self.calls.lock().clear();
    }

    pub fn is_empty(&self) -> bool {
        self.calls.lock().is_empty()
    }
}
