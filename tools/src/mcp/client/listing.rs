//! Fetches a server's lists of tools, resources and prompts, page by page.

use std::collections::HashSet;

use rmcp::{
    ServiceError,
    model::{
        ClientRequest, ErrorCode, ListPromptsRequest, ListResourceTemplatesRequest,
        ListResourcesRequest, ListToolsRequest, PaginatedRequestParams,
    },
};
use serde_json::{Value, json};

use super::{connection::Connection, error::ServerError};
use crate::mcp::transport::MAX_MESSAGE_BYTES;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 4096;
const MAX_OTHER_ITEMS: usize = 100_000;

/// The number of items that stands for a whole list.
pub(super) const ALL: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Tools,
    Resources,
    ResourceTemplates,
    Prompts,
}

impl List {
    /// Fetches pages until there are at least `wanted` items, or no more. The items stay JSON, so
    /// that a malformed one does not lose the others.
    pub async fn fetch(
        self,
        connection: &Connection,
        wanted: usize,
    ) -> Result<Vec<Value>, ServerError> {
        let is_declared = self.is_declared_by(connection);
        // Every server is asked for tools, because some have them without saying so.
        if !is_declared && self != Self::Tools {
            return Ok(Vec::new());
        }

        let max_items = if self == Self::Tools { MAX_TOOLS } else { MAX_OTHER_ITEMS };
        let mut items = Vec::new();
        let mut bytes = 0;
        let mut cursor = None;
        let mut used_cursors = HashSet::new();

        for _ in 0..MAX_PAGES {
            let mut page = match connection.peer.send_request(self.request(cursor.clone())).await {
                Ok(page) => json!(page),
                // A server may have resources and no method for templates. And one that ends its
                // list with an empty cursor, against the protocol, may refuse that cursor.
                Err(ServiceError::McpError(error))
                    if !is_declared
                        || (self != Self::Tools && error.code == ErrorCode::METHOD_NOT_FOUND)
                        || cursor.as_deref() == Some("") =>
                {
                    return Ok(items);
                }
                Err(error) => return Err(connection.explain(&error).await),
            };

            bytes += page.to_string().len();
            let (mut new_items, next_cursor) = self.read_page(&mut page).ok_or_else(|| {
                let noun = self.noun();
                ServerError::new(format!("answered the request for its {noun} with something else"))
            })?;
            cursor = next_cursor;

            // A cursor that comes again leads in a circle, which may have begun with this page.
            let is_circle = cursor.clone().is_some_and(|cursor| !used_cursors.insert(cursor));
            if is_circle {
                let known: HashSet<&Value> = items.iter().collect();
                new_items.retain(|item| !known.contains(item));
            }
            items.extend(new_items);

            if items.len() > max_items || bytes > MAX_MESSAGE_BYTES {
                break;
            }
            if cursor.is_none() || is_circle || items.len() >= wanted {
                return Ok(items);
            }
        }

        Err(ServerError::new(format!(
            "lists more than {max_items} {}, {MAX_PAGES} pages or {} MiB; have it offer fewer",
            self.noun(),
            MAX_MESSAGE_BYTES >> 20
        )))
    }

    /// Whether the server's capabilities include this list.
    pub fn is_declared_by(self, connection: &Connection) -> bool {
        connection.server_info().is_some_and(|server| match self {
            Self::Tools => server.capabilities.tools.is_some(),
            Self::Resources | Self::ResourceTemplates => server.capabilities.resources.is_some(),
            Self::Prompts => server.capabilities.prompts.is_some(),
        })
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Resources => "resources",
            Self::ResourceTemplates => "resource templates",
            Self::Prompts => "prompts",
        }
    }

    fn request(self, cursor: Option<String>) -> ClientRequest {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        match self {
            Self::Tools => ListToolsRequest::with_param(params).into(),
            Self::Resources => ListResourcesRequest::with_param(params).into(),
            Self::ResourceTemplates => ListResourceTemplatesRequest::with_param(params).into(),
            Self::Prompts => ListPromptsRequest::with_param(params).into(),
        }
    }

    /// Takes a page's items, and the cursor of the next page.
    fn read_page(self, page: &mut Value) -> Option<(Vec<Value>, Option<String>)> {
        let key = if self == Self::ResourceTemplates { "resourceTemplates" } else { self.noun() };
        let items = std::mem::take(page.get_mut(key)?.as_array_mut()?);
        let cursor = match &page["nextCursor"] {
            Value::Null => None,
            cursor => Some(cursor.as_str()?.to_owned()),
        };
        Some((items, cursor))
    }
}
