//! Lists a question's choices, and reads the answer that a person types.

use haltable::Question;
use serde_json::Value;

use crate::stdio::escape::one_line;

/// What the model is told of a question that the user does not answer.
pub const DECLINED: &str = "The user has declined to answer.";

/// Returns a line for each choice, with its number if it can be picked by that.
pub fn choices(question: &Question) -> Vec<String> {
    let is_numbered = numbers_choices(question);
    let line = |(index, choice): (usize, &String)| {
        let mark = if is_numbered { format!("{}.", index + 1) } else { "-".into() };
        format!("{mark} {}", one_line(choice))
    };
    question.choices.iter().enumerate().map(line).collect()
}

/// Whether choices can be picked by number. If one is a number itself, that would be ambiguous.
pub fn numbers_choices(question: &Question) -> bool {
    let choices = &question.choices;
    !choices.is_empty() && choices.iter().all(|choice| choice.trim().parse::<usize>().is_err())
}

/// Returns what a line most likely means. The session then checks that against the question.
pub fn parse_answer(question: &Question, line: &str) -> Value {
    if let Some(schema) = question.schema.as_ref().filter(|schema| schema["type"] != "string") {
        return match &*line.to_lowercase() {
            "y" | "yes" if schema["type"] == "boolean" => true.into(),
            "n" | "no" if schema["type"] == "boolean" => false.into(),
            _ => serde_json::from_str(line).unwrap_or_else(|_| line.into()),
        };
    }

    let choices = &question.choices;
    let number = line.parse::<usize>().ok().filter(|_| numbers_choices(question));
    let choice = number
        .and_then(|number| choices.get(number.checked_sub(1)?))
        .or_else(|| choices.iter().find(|choice| *choice == line))
        .or_else(|| {
            choices.iter().find(|choice| one_line(choice).to_lowercase() == line.to_lowercase())
        });
    choice.map_or(line, String::as_str).into()
}
