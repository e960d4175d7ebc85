//! Shows an agent's question, and turns a typed line into its answer.

use haltable::{CallId, Command, Question};

use super::{View, form::Form};
use crate::ui::{
    answers::{DECLINED, choices, numbers_choices, parse_answer},
    style::{Line, Style},
};

pub(super) const PROMPT: &str = "Answer: ";

impl View {
    /// Takes a line as the answer to the question that is on the screen. An empty line is none.
    pub(super) async fn answer_question(&mut self, text: &str) {
        let line = text.trim();
        if self.requests.form.is_some() {
            return self.fill_in_form(line).await;
        }
        let shown = self.requests.shown_question().filter(|_| !line.is_empty());
        let Some((call, question)) = shown else { return };
        let answer = parse_answer(question, line);
        self.echo(&answer.as_str().map_or_else(|| answer.to_string(), String::from)).await;
        if self.send(Command::result(call, Ok(answer))).await {
            self.dismiss_request(call);
        }
    }

    /// Takes a line for the form's current field, and sends the answer once it is complete.
    async fn fill_in_form(&mut self, line: &str) {
        let Some((call, _)) = self.requests.shown_question() else { return };
        let Some(step) = self.requests.form.as_mut().map(|form| form.take(line)) else { return };
        if !line.is_empty() {
            self.echo(line).await;
        }

        match step {
            Err(reason) => return self.notice(reason).await,
            Ok(Some(answer)) => {
                if self.send(Command::result(call, Ok(answer))).await {
                    return self.dismiss_request(call);
                }
            }
            Ok(None) => {}
        }
        let lines = self.requests.form.as_ref().map(Form::lines).unwrap_or_default();
        self.print(&lines).await;
    }

    /// Takes away the question of a call whose tool no longer waits for the answer.
    pub(super) async fn close_question(&mut self, call: CallId) {
        if self.requests.shown_question().is_some_and(|(shown, _)| shown == call) {
            self.notice("The question is withdrawn.").await;
        }
        self.dismiss_request(call);
        self.calls.restart_clock(call);
    }

    pub(super) async fn decline_question(&mut self) {
        let Some((call, _)) = self.requests.shown_question() else { return };
        if self.send(Command::result(call, Err(DECLINED.into()))).await {
            self.dismiss_request(call);
        }
    }
}

/// Formats a question. As in a request for approval, each line from the model starts with `│`.
pub(super) fn lines(question: &Question, form: Option<&Form>, breadcrumbs: &str) -> Vec<Line> {
    let asker = if breadcrumbs.is_empty() {
        "The agent"
    } else {
        breadcrumbs.trim_end_matches([' ', '›'])
    };
    let mut lines = vec![(Style::Bold, format!("? {asker} asks"))];
    lines.extend(question.text.lines().map(|line| (Style::Bold, format!("│ {line}"))));

    lines.extend(choices(question).iter().map(|choice| (Style::Plain, format!("│   {choice}"))));
    if let Some(form) = form {
        lines.extend(form.lines());
    } else if let Some(schema) = &question.schema {
        lines.push((Style::Dim, format!("│ The answer must match {schema}")));
    }
    lines
}

pub(super) fn hint(question: &Question) -> &'static str {
    if numbers_choices(question) {
        "Type a choice or its number. Ctrl-D declines, and Esc stops the run."
    } else if question.schema.as_ref().is_some_and(|schema| schema["type"] != "string") {
        "Type the answer as JSON. Ctrl-D declines, and Esc stops the run."
    } else {
        "Type the answer. Ctrl-D declines, and Esc stops the run."
    }
}
