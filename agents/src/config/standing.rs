//! Reads the `[standing.NAME]` tables of an agent file.

use std::ops::Range;

use haltable::NewSchedule;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::spec::StandingSpec;

const MAX_SCHEDULES: usize = 256;
const MAX_SCHEDULE_NAME_BYTES: usize = 100;
/// This is the most that a session accepts.
const MAX_TEXT_KIB: usize = 64;

type Item<'a> = Spanned<DeValue<'a>>;
type Span = Range<usize>;

/// Reads the value of the key `standing`, and returns the agents and all errors.
pub fn read(
    item: &Item<'_>,
    line_of: &dyn Fn(&Span) -> usize,
) -> (Vec<StandingSpec>, Vec<(Span, String)>) {
    let mut reader = Reader::default();
    let mut agents = Vec::new();
    for (name, span, table) in reader.tables(item, "standing agent", "standing.NAME") {
        #[cfg(feature = "service")]
        if let Err(cause) = crate::host::session_name::check(name) {
            reader.report(span.clone(), format!("This cannot name a standing agent: {cause}."));
        }
        reader.refuse_other_keys(table, &["user", "schedules"]);
        let user = reader.text(table, "user").map(Spanned::into_inner);
        let schedules = table.get("schedules").map(|item| reader.schedules(item));
        let schedules = schedules.unwrap_or_default();
        agents.push(StandingSpec { name: name.into(), user, schedules, line: line_of(&span) });
    }
    (agents, reader.errors)
}

#[derive(Default)]
struct Reader {
    errors: Vec<(Span, String)>,
}

impl Reader {
    fn schedules(&mut self, item: &Item<'_>) -> Vec<(String, NewSchedule)> {
        let tables = self.tables(item, "schedule", "standing.NAME.schedules.NAME");
        if let Some((_, span, _)) = tables.get(MAX_SCHEDULES) {
            let message =
                format!("A standing agent can have {MAX_SCHEDULES} schedules. Remove the others.");
            self.report(span.clone(), message);
        }

        let mut schedules = Vec::new();
        for (name, span, table) in tables.into_iter().take(MAX_SCHEDULES) {
            let has_valid_length = (1..=MAX_SCHEDULE_NAME_BYTES).contains(&name.len());
            if !has_valid_length || name.contains(char::is_control) {
                let message = format!(
                    "A schedule's name must be one line of 1 to {MAX_SCHEDULE_NAME_BYTES} bytes."
                );
                self.report(span.clone(), message);
            }
            schedules.extend(self.schedule(table, span).map(|schedule| (name.into(), schedule)));
        }
        schedules
    }

    fn schedule(&mut self, table: &DeTable<'_>, span: Span) -> Option<NewSchedule> {
        self.refuse_other_keys(table, &["cron", "zone", "text"]);
        for key in ["cron", "text"].into_iter().filter(|key| table.get(*key).is_none()) {
            self.report(span.clone(), format!("This schedule needs a `{key}`."));
        }
        let [cron, zone, text] = ["cron", "zone", "text"].map(|key| self.text(table, key));

        if let Some(text) = &text
            && !(1..=MAX_TEXT_KIB * 1024).contains(&text.get_ref().len())
        {
            let message = format!("`text` must say what to do, in at most {MAX_TEXT_KIB} KiB.");
            self.report(text.span(), message);
        }
        // The line and the zone are checked apart, so that each error is shown where it is.
        if let Some(cron) = &cron {
            self.check_timing("cron", cron.span(), &NewSchedule::cron(cron.get_ref(), ""));
        }
        if let Some(zone) = &zone {
            let every_minute = NewSchedule::cron("* * * * *", "");
            self.check_timing("zone", zone.span(), &every_minute.zone(zone.get_ref()));
        }

        let mut schedule = NewSchedule::cron(cron?.into_inner(), text?.into_inner());
        schedule.zone = zone.map(Spanned::into_inner);
        Some(schedule)
    }

    fn check_timing(&mut self, key: &str, span: Span, schedule: &NewSchedule) {
        if let Err(cause) = schedule.check_timing() {
            self.report(span, format!("In `{key}`: {cause}."));
        }
    }

    /// Returns the name, the place and the contents of each table in `item`. `what` says what each
    /// describes, and `header` how it is written.
    fn tables<'a, 'i>(
        &mut self,
        item: &'a Item<'i>,
        what: &str,
        header: &str,
    ) -> Vec<(&'a str, Span, &'a DeTable<'i>)> {
        let not_a_table = format!("Write each {what} as a table of its own: [{header}].");
        let Some(items) = item.get_ref().as_table() else {
            self.report(item.span(), not_a_table);
            return Vec::new();
        };

        let mut tables = Vec::new();
        for (name, item) in items {
            match item.get_ref().as_table() {
                Some(table) => tables.push((&**name.get_ref(), name.span(), table)),
                None => self.report(name.span(), not_a_table.clone()),
            }
        }
        tables
    }

    fn refuse_other_keys(&mut self, table: &DeTable<'_>, known: &[&str]) {
        for key in table.keys().filter(|key| !known.contains(&&**key.get_ref())) {
            let (name, known) = (key.get_ref(), known.join("`, `"));
            self.report(
                key.span(),
                format!("There is no key `{name:.80}`. This table takes `{known}`."),
            );
        }
    }

    fn text(&mut self, table: &DeTable<'_>, key: &str) -> Option<Spanned<String>> {
        let item = table.get(key)?;
        let text = item.get_ref().as_str();
        if text.is_none() {
            self.report(item.span(), format!("`{key}` takes text in quotes."));
        }
        Some(Spanned::new(item.span(), text?.trim().into()))
    }

    fn report(&mut self, span: Span, message: String) {
        self.errors.push((span, message));
    }
}
