//! Takes the steps of a scenario, as a patient client would.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{
    log::Record,
    process::Process,
    scenario::{Action, Answer, Scenario},
    waiting::{WaitingCall, awaited, waiting_calls},
};
use crate::{
    error::Error,
    protocol::{Command, Sender, SessionId},
    sys::clock::{Clock, to_millis},
};

const SENDER: &str = "crash test";
/// How long the agent may work on one step.
const HANG_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long the sessions must store nothing before they count as settled.
const QUIET: Duration = Duration::from_secs(2);
const REAL_QUIET: Duration = Duration::from_millis(5);

/// Awaits the agent's work, unless that takes so long that it must hang.
pub(super) async fn before_hang<T>(work: impl Future<Output = T>) -> Result<T, String> {
    let ended = timeout(HANG_TIMEOUT, work).await;
    ended.map_err(|_| "The run hangs: it is still at work after an hour.".into())
}

/// Takes a scenario's steps. It stands for the client, so it outlives a crash.
pub(super) struct Player<'a> {
    steps: &'a [(SessionId, Action)],
    next_step: usize,
    /// When the current step's wait ends, in milliseconds since the Unix epoch.
    wait_ends: Option<u64>,
    answers: Vec<GivenAnswer<'a>>,
}

/// An answer that the scenario has given. It is given again if a new process asks again.
struct GivenAnswer<'a> {
    to: WaitingCall,
    answer: &'a Answer,
    /// Whether the current process has been sent it.
    is_sent: bool,
}

impl<'a> Player<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { steps: &scenario.steps, next_step: 0, wait_ends: None, answers: Vec::new() }
    }

    /// Takes the remaining steps in this process, and leaves no run open.
    pub async fn play(&mut self, process: &Process, clock: &Clock) -> Result<(), String> {
        self.answers.iter_mut().for_each(|given| given.is_sent = false);
        self.settle(process).await?;

        let steps = self.steps;
        while let Some((session, action)) = steps.get(self.next_step) {
            match action {
                Action::Send(command) => self.send_once(process, *session, command).await?,
                Action::Answer(tool, answer) => self.give(process, *session, tool, answer)?,
                Action::Wait(time) => self.wait(process, clock, *time).await?,
            }
            self.next_step += 1;
            self.settle(process).await?;
        }
        self.finish(process).await
    }

    /// Sends a command with an idempotency key, so that it can be sent again after a crash.
    async fn send_once(
        &self,
        process: &Process,
        session: SessionId,
        command: &Command,
    ) -> Result<(), String> {
        let sender = Sender::new(SENDER).idempotency_key(self.next_step.to_string());
        match send(process, session, sender, command.clone()).await? {
            Ok(()) => Ok(()),
            Err(error) => self.skip(process, &format!("it is refused: {error}")),
        }
    }

    /// Chooses the call that an answer is for. [`settle`](Self::settle) sends it.
    fn give(
        &mut self,
        process: &Process,
        session: SessionId,
        tool: &str,
        answer: &'a Answer,
    ) -> Result<(), String> {
        let is_decision = matches!(answer, Answer::Decision(_));
        let call = waiting_calls(process).into_iter().find(|call| {
            call.session == session
                && &*call.open.call.tool == tool
                && call.wants_approval() == is_decision
        });
        match call {
            Some(to) => {
                self.answers.push(GivenAnswer { to, answer, is_sent: false });
                Ok(())
            }
            None => {
                self.skip(process, &format!("no call of {tool} waits for {}", awaited(is_decision)))
            }
        }
    }

    /// Leaves out a step that a fault has made impossible. Without a fault, the scenario is wrong.
    fn skip(&self, process: &Process, reason: &str) -> Result<(), String> {
        let number = self.next_step + 1;
        if !process.is_disturbed() {
            return Err(format!(
                "Step {number} of the scenario cannot be taken, because {reason}."
            ));
        }
        process.record(Record::Remark(format!("step {number} is left out, because {reason}")));
        Ok(())
    }

    /// Moves the clock from one deadline to the next, so that each is met at its own time.
    async fn wait(
        &mut self,
        process: &Process,
        clock: &Clock,
        time: Duration,
    ) -> Result<(), String> {
        if self.wait_ends.is_none() {
            process.record(Record::Remark(format!("the scenario waits for {time:?}")));
        }
        let end = *self.wait_ends.get_or_insert(clock.millis().saturating_add(to_millis(time)));
        loop {
            let now = clock.millis();
            let next = next_deadline(process, now).map_or(end, |deadline| deadline.min(end));
            clock.advance(Duration::from_millis(next.saturating_sub(now)));
            self.settle(process).await?;
            if next == end {
                self.wait_ends = None;
                return Ok(());
            }
        }
    }

    /// Waits until the sessions can do no more, with the answers that have been given so far.
    async fn settle(&mut self, process: &Process) -> Result<(), String> {
        loop {
            before_hang(rest(process)).await?;
            let due = waiting_calls(process).into_iter().find_map(|call| {
                let is_for_call =
                    |given: &GivenAnswer<'_>| !given.is_sent && given.to.asks_the_same_as(&call);
                Some((self.answers.iter().position(is_for_call)?, call))
            });
            let Some((index, WaitingCall { session, open, .. })) = due else { return Ok(()) };

            self.answers[index].is_sent = true;
            let command = match self.answers[index].answer.clone() {
                Answer::Decision(decision) => Command::answer(open.call.id, decision),
                Answer::Data(data) => Command::result(open.call.id, Ok(data)),
            };
            let sender = open.roles.iter().fold(Sender::new(SENDER), Sender::role);
            let sent = send(process, session, sender, command).await?;
            sent.map_err(|error| format!("The answer to {} is refused: {error}", open.call.tool))?;
        }
    }

    /// Ends the waits that a fault has led to, and for which the scenario has no step.
    async fn finish(&self, process: &Process) -> Result<(), String> {
        process.stop_counting_moments();
        for call in waiting_calls(process) {
            let (tool, awaited) = (&call.open.call.tool, awaited(call.wants_approval()));
            if !process.is_disturbed() {
                return Err(format!(
                    "The scenario ends while {tool} waits for {awaited}. Add a step that gives it."
                ));
            }
            process.record(Record::Remark(format!(
                "no step gives {tool} {awaited}, so it is cancelled"
            )));
            for command in [Command::cancel(), Command::cancel_call(call.outermost)] {
                // An earlier cancel may have ended the call.
                let _ = send(process, call.session, Sender::new(SENDER), command).await?;
            }
        }

        before_hang(rest(process)).await?;
        let log = process.log.lock();
        if log.sessions.iter().any(|session| session.state.runs().next().is_some()) {
            return Err("The run hangs: it has not ended, and nothing is at work on it.".into());
        }
        Ok(())
    }
}

/// Sends a command, and returns the session's reply. The outer error is a hang.
async fn send(
    process: &Process,
    session: SessionId,
    sender: Sender,
    command: Command,
) -> Result<Result<(), Error>, String> {
    let Some(session) = process.session(session) else { return Ok(Err(Error::Closed)) };
    Ok(before_hang(session.send_as(sender, command)).await?.map(drop))
}

/// Waits until no session is at work, and none has set another to work.
async fn rest(process: &Process) {
    let sessions = process.sessions.lock().clone();
    let writes = || {
        let log = process.log.lock();
        log.records.iter().rposition(|record| matches!(record, Record::Stored(..)))
    };
    loop {
        for session in &sessions {
            session.rested().await;
        }
        let before = writes();
        sleep(if process.is_real_time { REAL_QUIET } else { QUIET }).await;
        process.idle.notified().await;
        for session in &sessions {
            session.rested().await;
        }
        if writes() == before {
            return;
        }
    }
}

fn next_deadline(process: &Process, now: u64) -> Option<u64> {
    let log = process.log.lock();
    let deadlines = log.sessions.iter().filter_map(|session| session.state.wake_at);
    deadlines.filter(|deadline| *deadline > now).min()
}
