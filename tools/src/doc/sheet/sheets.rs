//! Lists a workbook's sheets, and picks the one to read.

use haltable::tool::{Excerpt, fit};
use serde::Serialize;
use serde_json::{Map, json};

use crate::doc::{
    fault::{Fault, Result},
    limits,
};

/// Several times what spreadsheet programs allow.
const NAME_BYTES: usize = 1024;

pub(super) struct Sheets<'a> {
    wanted: Option<&'a str>,
    all: Vec<Sheet>,
    chosen: Option<usize>,
}

#[derive(Serialize)]
struct Sheet {
    name: String,
    hidden: bool,
}

impl<'a> Sheets<'a> {
    /// With no name, the first sheet that is not hidden is read.
    pub fn new(wanted: Option<&'a str>) -> Self {
        Self { wanted, all: Vec::new(), chosen: None }
    }

    /// Adds the next sheet, and says whether it is the one to read.
    pub fn offer(&mut self, name: String, hidden: bool) -> Result<bool> {
        if self.all.len() == limits::SHEETS || name.len() > NAME_BYTES {
            return Err(Fault::damaged("its list of sheets is too long"));
        }
        let fits =
            self.wanted.map_or(!hidden, |wanted| wanted.to_lowercase() == name.to_lowercase());
        let is_chosen = fits && self.chosen.is_none();
        if is_chosen {
            self.chosen = Some(self.all.len());
        }
        self.all.push(Sheet { name, hidden });
        Ok(is_chosen)
    }

    /// A sentence and data that name the sheets, each in about `room` bytes.
    pub fn describe(self, room: usize) -> Result<(String, Map<String, serde_json::Value>)> {
        let label = |sheet: &Sheet| {
            format!("\"{}\"{}", sheet.name, if sheet.hidden { " (hidden)" } else { "" })
        };
        let mut list = Excerpt::new(room);
        list.push(&Vec::from_iter(self.all.iter().map(label)).join(", "));
        let Some(chosen) = self.chosen.map(|index| &self.all[index]) else {
            let missing =
                self.wanted.map_or("that is visible".into(), |name| format!("\"{name}\""));
            return Err(match self.all.is_empty() {
                true => Fault::damaged("it has no sheet of cells"),
                false => {
                    Fault::new(format!("has no sheet {missing}. Set `sheet` to one of {list}."))
                }
            });
        };
        let heading = match self.all.len() {
            1 => format!("Sheet {}.", label(chosen)),
            _ => format!("Sheet {}. `sheet` can be {list}.", label(chosen)),
        };
        let mut all = json!(self.all);
        fit(&mut all, room);
        Ok((
            heading,
            Map::from_iter([("sheet".into(), json!(chosen.name)), ("sheets".into(), all)]),
        ))
    }
}
