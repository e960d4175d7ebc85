//! What a tool can set up that outlasts its call: schedules, questions, messages and notes.

use std::sync::{Arc, atomic::Ordering};

use tokio::sync::oneshot;

use super::caller::{Caller, SessionCall, Supervisor};
use crate::{
    context::ExecuteContext,
    error::Error,
    machine::{NewMessage, NewWait, Plan},
    protocol::{NewSchedule, Question, Schedule, SessionId},
    schema::Schema,
    store::{Directory, Notes},
    text::truncate::json_len,
    timing::ZonedSchedule,
};

/// The most that a question can take, with its choices.
const MAX_QUESTION_KIB: usize = 64;
/// An answer is checked in the session's actor, so its schema must be quick to compile.
const MAX_SCHEMA_KIB: usize = 16;

/// Schedules, questions, messages and notes. Each of these methods fails outside a session. In a
/// sub-agent it acts for the session at the top of the tree.
impl ExecuteContext {
    /// Adds a schedule to the session, and returns it once it is stored.
    ///
    /// The schedule is withdrawn if this run is cancelled or the session is halted. Its runs draw
    /// on the budget of the prompt that led to this call.
    pub async fn schedule(&self, mut schedule: NewSchedule) -> Result<Schedule, Error> {
        let (session, _) = self.session()?;
        schedule.id.get_or_insert_with(|| session.next_plan_id().to_schedule_id());
        let plan = Plan::Schedule(ZonedSchedule::new(schedule));
        reply(session.plan(plan)).await?.ok_or(Error::Closed)
    }

    /// Ends a schedule that a tool has made. A tool cannot end one of the host's.
    pub async fn unschedule(&self, id: impl Into<String>) -> Result<(), Error> {
        let (session, _) = self.session()?;
        reply(session.plan(Plan::Unschedule(id.into()))).await.map(drop)
    }

    /// Returns the session's schedules, the next to fire first.
    pub async fn schedules(&self) -> Result<Vec<Schedule>, Error> {
        let (session, _) = self.session()?;
        reply(session.schedules()).await
    }

    /// Makes the user's answer to a question this call's result.
    ///
    /// The question is put when the tool has returned without an error, and what the tool returns
    /// is dropped. No code runs while the call waits, so the wait has no timeout and survives a
    /// restart. A nested call and a background call cannot wait in this way.
    ///
    /// ```
    /// use haltable::{ExecuteContext, Question, ToolError};
    ///
    /// fn ask_size(cx: &ExecuteContext) -> Result<(), ToolError> {
    ///     Ok(cx.ask_user(Question::new("Which size?").choices(["small", "large"]))?)
    /// }
    /// ```
    pub fn ask_user(&self, question: Question) -> Result<(), Error> {
        let (session, _) = self.session()?;
        check_question(&question).map_err(Error::Refused)?;
        wait_for(session, NewWait::Question(Box::new(question)))
    }

    /// Sends a message to another session of the same user, which starts a run there. This returns
    /// once the message is stored, and it is then delivered exactly once.
    pub async fn send_message(&self, to: &str, text: impl Into<String>) -> Result<(), Error> {
        let (session, _) = self.session()?;
        let message = self.new_message(to, text.into()).await?;
        reply(session.plan(Plan::Send(message))).await.map(drop)
    }

    /// Like [`ask_user`](Self::ask_user), but sends a message to another session of the same user.
    /// The call's result is the final answer of the run that the message starts there.
    ///
    /// A cancel of this call stops that run. The call fails if the other session is waiting for this
    /// one, even through others.
    pub async fn ask_session(&self, to: &str, text: impl Into<String>) -> Result<(), Error> {
        let (session, _) = self.session()?;
        let message = self.new_message(to, text.into()).await?;
        wait_for(session, NewWait::Message(Box::new(message)))
    }

    /// Lists the names of the sessions that can be sent a message. It looks only at the user's
    /// 1,000 most recently written sessions.
    pub async fn peers(&self) -> Result<Vec<String>, Error> {
        let (session, id) = self.session()?;
        Directory::of(session.store(), id).await?.names().await
    }

    /// Returns the notes of the session's user.
    pub async fn notes(&self) -> Result<Notes, Error> {
        let (session, id) = self.session()?;
        let store = session.store();
        let info = store.find(&id.to_string()).await?;
        Ok(Notes::new(store, info.and_then(|info| info.user).as_deref()))
    }

    async fn new_message(&self, to_name: &str, text: String) -> Result<NewMessage, Error> {
        let (session, from) = self.session()?;
        let id = session.next_plan_id();
        let directory = Directory::of(session.store(), from).await?;
        let to = directory.find(to_name).await?;
        let from_name = directory.own_name();
        Ok(NewMessage { id, from, from_name, to, to_name: to_name.into(), text })
    }

    /// Returns the call's session, and the id of the session at the top of its tree.
    fn session(&self) -> Result<(&Arc<dyn SessionCall>, SessionId), Error> {
        let supervisor = self.value::<Caller>().map(|caller| &caller.supervisor);
        if let Some(Supervisor::Standalone(root)) = supervisor {
            root.has_lacked_session.store(true, Ordering::Relaxed);
        }
        match (supervisor, self.root_session_id()) {
            (Some(Supervisor::Session(session)), Some(id)) => Ok((session, id)),
            _ => Err(Error::Refused(
                "this works only in a session; give the tool to an agent".into(),
            )),
        }
    }
}

async fn reply<T>(receiver: oneshot::Receiver<Result<T, Error>>) -> Result<T, Error> {
    receiver.await.unwrap_or(Err(Error::Closed))
}

fn wait_for(session: &Arc<dyn SessionCall>, wait: NewWait) -> Result<(), Error> {
    session.wait_for(wait).map_err(|reason| Error::Refused(reason.into()))
}

pub(super) fn check_question(question: &Question) -> Result<(), String> {
    let Question { text, choices, schema, .. } = question;
    if text.trim().is_empty() {
        return Err("the question is empty; say what the user is asked".into());
    }
    if text.len() + choices.iter().map(|choice| choice.len() + 1).sum::<usize>()
        > MAX_QUESTION_KIB * 1024
    {
        return Err(format!("a question may take at most {MAX_QUESTION_KIB} KiB; shorten it"));
    }

    let Some(schema) = schema else { return Ok(()) };
    if !choices.is_empty() {
        Err("give `choices` or `schema`, and not both".into())
    } else if json_len(schema) > MAX_SCHEMA_KIB * 1024 {
        Err(format!("a question's schema may take at most {MAX_SCHEMA_KIB} KiB; simplify it"))
    } else {
        Schema::new(schema.clone()).map(drop).map_err(|error| format!("the question {error}"))
    }
}
