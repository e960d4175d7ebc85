//! Lists sessions for a person, as the service and `haltable sessions` do.
//!
//! The store's indexes find the sessions in each state. Whatever else is asked for is checked here,
//! so that it means the same on every store.
//!
//! A store lists the latest first, so a session that is written to can jump from the part of a list
//! that is still to come into the part that has been read. A list therefore ends with the sessions
//! that have been written since it began. Those are in the order of their ids, which no write
//! changes. So a session that matches all along is never missed, though it may come twice.

use std::time::SystemTime;

use haltable::{
    Error, Runtime, SessionId, SessionStatus,
    store::{Filter, SessionInfo, StoreError, Summary},
};

/// How many sessions are read at a time, once a first read has not filled the page.
const BATCH_SIZE: usize = 256;
/// A page ends early once it has looked at this many sessions, so that a search of a large store
/// does not keep that busy for long.
const MAX_EXAMINED: usize = 25_000;

/// A state that sessions can be listed by. A session can be in several.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[cfg_attr(feature = "service", derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
pub enum ListStatus {
    /// A call waits for approval or an answer
    Waiting,
    /// The last run failed or reached a limit
    Failed,
    /// It has a run that does not wait
    #[value(alias = "unfinished")]
    Running,
    /// A background call is running
    Background,
    /// It has no run
    Idle,
}

/// The order of a list.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, serde::Deserialize)]
#[cfg_attr(feature = "service", derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "snake_case")]
pub enum ListOrder {
    /// Those that wait, then those that have failed, and then the others, each the latest first
    #[default]
    Attention,
    /// The latest first
    Recent,
}

/// Which sessions to list.
#[derive(Clone, Debug, Default)]
pub struct ListQuery {
    /// With a user, only that user's sessions are listed.
    pub user: Option<String>,
    /// With a status, the order is always the latest first.
    pub status: Option<ListStatus>,
    /// The order of a list that has no status.
    pub order: ListOrder,
    /// Where the page before has ended.
    pub after: Option<ListCursor>,
}

/// A place in a list, which is just after one session.
#[derive(Clone, Copy, Debug)]
pub struct ListCursor {
    /// The time of the store's last write when the list began.
    pub began: SystemTime,
    /// The number of the list's section that the session is in. The one after the last stands for
    /// the sessions that have been written since `began`.
    pub section: usize,
    pub updated: SystemTime,
    pub id: SessionId,
}

/// A session in a list.
#[derive(Debug)]
pub struct Listed {
    /// What the store has beside its journal.
    pub info: SessionInfo,
    /// What its journal says, whether or not the store keeps a summary.
    pub summary: Summary,
}

#[derive(Debug)]
pub struct ListPage {
    pub sessions: Vec<Listed>,
    /// This is `None` on the last page. An earlier page may have fewer sessions than were asked for.
    pub next: Option<ListCursor>,
}

/// A part of a list, in which the latest session comes first.
#[derive(Clone, Copy)]
struct Section {
    /// The status of its sessions, or `None` for any.
    status: Option<ListStatus>,
    /// The statuses of the sections before it, whose sessions it leaves out.
    except: &'static [ListStatus],
}

/// A page that is being filled.
struct PageBuilder<'a, Keep> {
    runtime: &'a Runtime,
    limit: usize,
    keep: Keep,
    began: SystemTime,
    sessions: Vec<Listed>,
    /// The last session that was looked at.
    passed: Option<ListCursor>,
    examined: usize,
}

impl ListStatus {
    pub(crate) fn matches(self, Listed { info, summary }: &Listed) -> bool {
        match self {
            Self::Waiting => info.status == SessionStatus::Waiting,
            Self::Failed => summary.failure.is_some(),
            Self::Running => info.status == SessionStatus::Running,
            Self::Background => !summary.background_calls.is_empty(),
            Self::Idle => info.status == SessionStatus::Idle,
        }
    }
}

impl Listed {
    /// A damaged session gets an empty summary, so that it can still be found and deleted.
    pub async fn load(runtime: &Runtime, info: SessionInfo) -> Result<Self, Error> {
        let summary = match runtime.summary(&info).await {
            Err(Error::Store(StoreError::Damaged(_))) => Summary::default(),
            summary => summary?,
        };
        Ok(Self { info, summary })
    }
}

impl ListQuery {
    /// Returns the next page of up to `limit` sessions, of those that `keep` accepts.
    pub async fn page(
        &self,
        runtime: &Runtime,
        limit: usize,
        keep: impl Fn(&Listed) -> bool,
    ) -> Result<ListPage, Error> {
        let began = match self.after {
            Some(cursor) => cursor.began,
            None => match runtime.list(&self.filter(), 1).await?.first() {
                Some(latest) => latest.updated,
                None => return Ok(ListPage { sessions: Vec::new(), next: None }),
            },
        };
        let (sessions, passed) = (Vec::new(), self.after);
        let mut page = PageBuilder { runtime, limit, keep, began, sessions, passed, examined: 0 };
        let sections = self.sections();
        let first = self.after.map_or(0, |cursor| cursor.section);

        for (number, section) in sections.iter().copied().enumerate().skip(first) {
            // One session beyond the limit shows that there is another page.
            let mut batch_size = limit.saturating_add(1).min(BATCH_SIZE);
            loop {
                let mut filter = self.filter();
                filter.before = page.passed_in(number).map(|cursor| (cursor.updated, cursor.id));
                let batch = section.read(runtime, filter, batch_size).await?;
                if batch.is_empty() {
                    break;
                }
                if !page.takes_all(number, section, batch).await? {
                    return Ok(ListPage { sessions: page.sessions, next: page.passed });
                }
                batch_size = BATCH_SIZE;
            }
        }

        let (number, section) = (sections.len(), Section { status: self.status, except: &[] });
        let mut written = section.read_written_since(runtime, self.filter(), began).await?;
        let passed = page.passed_in(number).map(|cursor| cursor.id);
        written.retain(|info| Some(info.id) > passed);
        written.sort_by_key(|info| info.id);
        let is_last = page.takes_all(number, section, written).await?;
        Ok(ListPage { sessions: page.sessions, next: page.passed.filter(|_| !is_last) })
    }

    fn filter(&self) -> Filter {
        let mut filter = Filter::new();
        filter.user = self.user.clone();
        filter
    }

    fn sections(&self) -> Vec<Section> {
        use ListStatus::{Failed, Waiting};
        match (self.status, self.order) {
            (None, ListOrder::Attention) => vec![
                Section { status: Some(Waiting), except: &[] },
                Section { status: Some(Failed), except: &[Waiting] },
                Section { status: None, except: &[Waiting, Failed] },
            ],
            (status, _) => vec![Section { status, except: &[] }],
        }
    }
}

impl<Keep: Fn(&Listed) -> bool> PageBuilder<'_, Keep> {
    fn passed_in(&self, section: usize) -> Option<ListCursor> {
        self.passed.filter(|cursor| cursor.section == section)
    }

    /// Adds the wanted sessions of a batch from the section with this number. Returns false if the
    /// page has ended before the batch.
    async fn takes_all(
        &mut self,
        number: usize,
        section: Section,
        batch: Vec<SessionInfo>,
    ) -> Result<bool, Error> {
        for info in batch {
            let SessionInfo { updated, id, .. } = info;
            let session = Listed::load(self.runtime, info).await?;
            // A session may have moved to this section while an earlier one was read.
            let is_wanted = section.has(&session)
                && (self.keep)(&session)
                && !self.sessions.iter().any(|earlier| earlier.info.id == id);
            if self.examined == MAX_EXAMINED || (is_wanted && self.sessions.len() == self.limit) {
                return Ok(false);
            }
            self.sessions.extend(is_wanted.then_some(session));
            self.passed = Some(ListCursor { began: self.began, section: number, updated, id });
            self.examined += 1;
        }
        Ok(true)
    }
}

impl Section {
    /// Reads sessions from the narrowest index that has all of this section's.
    async fn read(
        self,
        runtime: &Runtime,
        filter: Filter,
        limit: usize,
    ) -> Result<Vec<SessionInfo>, Error> {
        match self.status {
            Some(ListStatus::Waiting) => runtime.list(&filter.waiting(), limit).await,
            Some(ListStatus::Failed) => runtime.list_failed(&filter, limit).await,
            Some(ListStatus::Running) => runtime.list(&filter.unfinished(), limit).await,
            Some(ListStatus::Background) => runtime.list_in_background(&filter, limit).await,
            Some(ListStatus::Idle) | None => runtime.list(&filter, limit).await,
        }
    }

    /// Reads the sessions that have been written after `time`. They come from a single read, because
    /// a session could move between two.
    async fn read_written_since(
        self,
        runtime: &Runtime,
        filter: Filter,
        time: SystemTime,
    ) -> Result<Vec<SessionInfo>, Error> {
        let mut limit = 1;
        loop {
            let mut latest = self.read(runtime, filter.clone(), limit).await?;
            latest.retain(|info| info.updated > time);
            if latest.len() < limit {
                return Ok(latest);
            }
            limit *= 8;
        }
    }

    fn has(self, session: &Listed) -> bool {
        self.status.is_none_or(|status| status.matches(session))
            && !self.except.iter().any(|status| status.matches(session))
    }
}

/// Whether each word of `text` is part of one of the `fields`, in any case.
pub fn has_words(text: &str, fields: &[Option<&str>]) -> bool {
    let fields: Vec<_> = fields.iter().flatten().map(|field| field.to_lowercase()).collect();
    text.to_lowercase().split_whitespace().all(|word| fields.iter().any(|it| it.contains(word)))
}
