//! The sessions to which a session can send messages, and the names by which it knows them.
//!
//! Names are unique in a store. A host that wants them to be unique for each user stores them as
//! `USER/NAME`, and the user's sessions then know each other by `NAME` alone.

use std::sync::Arc;

use super::{DynStore, Filter, SessionInfo, allowance};
use crate::{
    error::Error,
    protocol::SessionId,
    text::{suggest::hint, truncate::truncate_for_message},
};

/// How many of the user's sessions a listing looks at, starting with the last one written.
const MAX_LISTED: usize = 1000;

/// A store's sessions, as one of them sees them.
pub(crate) struct Directory {
    store: Arc<dyn DynStore>,
    own: SessionInfo,
}

impl Directory {
    pub async fn of(store: Arc<dyn DynStore>, session: SessionId) -> Result<Self, Error> {
        let Some(own) = store.find(&session.to_string()).await? else {
            let reason = "only stored sessions can exchange messages; use `Runtime::with_store`";
            return Err(Error::Refused(reason.into()));
        };
        Ok(Self { store, own })
    }

    /// Returns the name by which the other sessions know this one, which is its id if it has none.
    pub fn own_name(&self) -> String {
        display_name(&self.own).map_or_else(|| self.own.id.to_string(), String::from)
    }

    /// Lists the names of the user's other sessions.
    pub async fn names(&self) -> Result<Vec<String>, Error> {
        let filter = Filter { user: self.own.user.clone(), ..Filter::new() };
        let sessions = self.store.list(&filter, MAX_LISTED).await?;
        let peers = sessions.iter().filter(|info| self.can_reach(info));
        let others = peers.filter(|info| info.id != self.own.id);
        let mut names: Vec<String> = others.filter_map(display_name).map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// Finds another session of the same user by its name or its id.
    pub async fn find(&self, name: &str) -> Result<SessionId, Error> {
        let scoped = self.own.user.as_ref().map(|user| format!("{user}/{name}"));
        for key in scoped.as_deref().into_iter().chain([name]) {
            match self.store.find(key).await?.filter(|info| self.can_reach(info)) {
                Some(info) if info.id == self.own.id => {
                    let reason = format!("{name:?} is this session; name another one");
                    return Err(Error::Refused(reason));
                }
                Some(info) => return Ok(info.id),
                None => {}
            }
        }

        let name = truncate_for_message(name);
        let names = self.names().await?;
        let hint = hint(&name, "sessions", names.iter().map(String::as_str));
        Err(Error::Refused(format!("this user has no session named {name:?}. {hint}")))
    }

    fn can_reach(&self, info: &SessionInfo) -> bool {
        info.user == self.own.user && !allowance::is_count(info)
    }
}

/// Returns the name by which a session's user, and that user's other sessions, know it.
pub(crate) fn display_name(info: &SessionInfo) -> Option<&str> {
    let name = info.name.as_deref()?;
    let unscoped = info.user.as_ref().and_then(|user| name.strip_prefix(user.as_str()));
    Some(unscoped.and_then(|rest| rest.strip_prefix('/')).unwrap_or(name))
}
