//! Asks for the fields of an object one at a time, so that nobody has to type JSON.

use haltable::Question;
use serde_json::{Map, Value};

use crate::{
    stdio::escape::one_line,
    ui::terminal::style::{Line, Style},
};

pub(super) const HINT: &str =
    "Type the value, or Enter to keep or skip it. Ctrl-D declines, and Esc stops the run.";

pub(super) struct Form {
    fields: Vec<Field>,
    /// The field that is being asked for. After the last one, the user reviews the answer.
    position: usize,
}

struct Field {
    name: String,
    schema: Value,
    is_required: bool,
    /// The values to choose from, each with its title.
    choices: Vec<(Value, String)>,
    /// What the user has entered, or else the default.
    value: Option<Value>,
}

impl Form {
    /// Returns `None` unless the answer is an object whose fields can each be typed on a line.
    pub fn of(question: &Question) -> Option<Self> {
        let schema = question.schema.as_ref()?;
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let fields = schema["properties"].as_object()?.iter().map(|(name, field)| {
            Field::new(name, field, required.iter().any(|required| required == name))
        });
        let fields: Vec<_> = fields.collect::<Option<_>>()?;
        (!fields.is_empty()).then_some(Self { fields, position: 0 })
    }

    /// Describes the current field, or shows the whole answer for review.
    pub fn lines(&self) -> Vec<Line> {
        if let Some(field) = self.fields.get(self.position) {
            return field.lines();
        }
        let entered = self.fields.iter().filter_map(|field| {
            let value = field.show(field.value.as_ref()?);
            Some((Style::Plain, format!("│   {}: {value}", field.title())))
        });
        let request = "Enter sends this answer. Type anything else to change it.";
        entered.chain([(Style::Bold, request.into())]).collect()
    }

    /// Takes a line, and returns the answer if that completes it. The error says why the line does
    /// not fit its field.
    pub fn take(&mut self, line: &str) -> Result<Option<Value>, &'static str> {
        if let (0, Ok(whole @ Value::Object(_))) = (self.position, serde_json::from_str(line)) {
            return Ok(Some(whole));
        }
        let Some(field) = self.fields.get_mut(self.position) else {
            self.position = 0;
            return Ok(line.is_empty().then(|| self.answer()));
        };

        if !line.is_empty() {
            field.value = Some(field.parse(line)?);
        } else if field.is_required && field.value.is_none() {
            return Err("This field needs a value.");
        }
        // A single field has been reviewed as it was typed.
        if self.fields.len() == 1 {
            return Ok(Some(self.answer()));
        }
        self.position += 1;
        Ok(None)
    }

    fn answer(&self) -> Value {
        let values = self.fields.iter();
        let values = values.filter_map(|field| Some((field.name.clone(), field.value.clone()?)));
        Value::Object(values.collect::<Map<_, _>>())
    }
}

impl Field {
    fn new(name: &str, schema: &Value, is_required: bool) -> Option<Self> {
        let choices = match schema["type"].as_str()? {
            "array" => Some(choices_of(&schema["items"])).filter(|choices| !choices.is_empty())?,
            "string" | "number" | "integer" | "boolean" => choices_of(schema),
            _ => return None,
        };
        let value = schema.get("default").filter(|value| !value.is_null()).cloned();
        Some(Self { name: name.into(), schema: schema.clone(), is_required, choices, value })
    }

    fn title(&self) -> String {
        one_line(self.schema["title"].as_str().unwrap_or(&self.name))
    }

    fn lines(&self) -> Vec<Line> {
        let kind = match self.schema["type"].as_str() {
            Some("array") => Some("any of these, with commas between".into()),
            Some("boolean") => Some("yes or no".into()),
            Some("string") => self.schema["format"].as_str().map(one_line),
            _ => Some("a number".into()),
        };
        let fallback = match &self.value {
            Some(value) => Some(format!("Enter keeps {}", self.show(value))),
            None => (!self.is_required).then(|| "optional".into()),
        };
        let notes: Vec<String> = kind.into_iter().chain(fallback).collect();
        let notes =
            if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };

        let mut lines = vec![(Style::Bold, format!("│ {}{notes}", self.title()))];
        let description = self.schema["description"].as_str();
        lines.extend(description.map(|text| (Style::Dim, format!("│   {}", one_line(text)))));
        for (index, (_, title)) in self.choices.iter().enumerate() {
            let mark = if self.is_numbered() { format!("{}.", index + 1) } else { "-".into() };
            lines.push((Style::Plain, format!("│   {mark} {title}")));
        }
        lines
    }

    /// Whether choices can be picked by number. If one is a number itself, that would be ambiguous.
    fn is_numbered(&self) -> bool {
        self.choices.iter().all(|(_, title)| title.trim().parse::<usize>().is_err())
    }

    fn show(&self, value: &Value) -> String {
        match (value, self.choices.iter().find(|(choice, _)| choice == value)) {
            (_, Some((_, title))) => title.clone(),
            (Value::Array(items), _) => {
                items.iter().map(|item| self.show(item)).collect::<Vec<_>>().join(", ")
            }
            (Value::Bool(is_true), _) => if *is_true { "yes" } else { "no" }.into(),
            _ => plain(value),
        }
    }

    fn parse(&self, line: &str) -> Result<Value, &'static str> {
        match self.schema["type"].as_str() {
            Some("array") => line.split(',').map(|item| self.choose(item.trim())).collect(),
            _ if !self.choices.is_empty() => self.choose(line),
            Some("boolean") => match &*line.to_lowercase() {
                "y" | "yes" | "true" => Ok(true.into()),
                "n" | "no" | "false" => Ok(false.into()),
                _ => Err("Type yes or no."),
            },
            Some("string") => Ok(line.into()),
            _ => line.parse().map(Value::Number).map_err(|_| "Type a number."),
        }
    }

    fn choose(&self, text: &str) -> Result<Value, &'static str> {
        let number = text.parse::<usize>().ok().filter(|_| self.is_numbered());
        let choices = || self.choices.iter();
        let choice = number
            .and_then(|number| self.choices.get(number.checked_sub(1)?))
            .or_else(|| choices().find(|(_, title)| title == text))
            .or_else(|| choices().find(|(_, title)| title.to_lowercase() == text.to_lowercase()))
            .or_else(|| choices().find(|(value, _)| value == text));
        choice.map(|(value, _)| value.clone()).ok_or("That is none of the choices.")
    }
}

/// Returns the values that a schema lists, with their titles, in any of the ways that MCP has.
fn choices_of(schema: &Value) -> Vec<(Value, String)> {
    let titled = |value: &Value, title: &Value| {
        (value.clone(), plain(if title.is_string() { title } else { value }))
    };
    if let Some(values) = schema["enum"].as_array() {
        let values = values.iter().enumerate();
        return values.map(|(index, value)| titled(value, &schema["enumNames"][index])).collect();
    }
    let options = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
    let options = options.into_iter().flatten();
    let choices = options.map(|option| Some(titled(option.get("const")?, &option["title"])));
    choices.collect::<Option<_>>().unwrap_or_default()
}

fn plain(value: &Value) -> String {
    one_line(&value.as_str().map_or_else(|| value.to_string(), String::from))
}
