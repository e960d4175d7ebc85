//! The two tools with which a model lists and reads a server's resources.
//!
//! They are added to the server's own listings, so that filters and rules treat them as its tools.

use std::sync::Arc;

use haltable::{
    ExecuteContext, ToolError,
    tool::{Arguments, Output, cut},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::result::to_output;
use crate::mcp::client::{
    content::Content,
    listing::{ALL, List},
    remote::RemoteServer,
    request,
    resources::{contents_of, read_request},
};

/// The key that marks a listing as one of these tools.
const MARK: &str = "haltable/resources";
/// The most resources that one call lists.
const MAX_LISTED: usize = 200;
/// How much of a resource's description a list has.
const MAX_DESCRIPTION_BYTES: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ResourceTool {
    List,
    Read,
}

impl ResourceTool {
    /// Adds the listings of both tools to those of the server's own.
    pub fn add_listings(server: &str, listings: &mut Vec<Value>) {
        for tool in [Self::List, Self::Read] {
            let mut listing = tool.listing(server);
            if listings.iter().any(|own| own["name"] == listing["name"]) {
                let name = listing["name"].as_str().unwrap_or_default();
                listing["name"] = format!("mcp_{name}").into();
            }
            listings.push(listing);
        }
    }

    pub fn of(listing: &Value) -> Option<Self> {
        Self::deserialize(&listing[MARK]).ok()
    }

    fn listing(self, server: &str) -> Value {
        let (name, description, properties, required) = match self {
            Self::List => (
                "list_resources",
                format!(
                    "Lists the resources of the MCP server `{server}`, such as files or records, and its templates for the URIs of further ones."
                ),
                json!({"offset": {"type": "integer", "minimum": 0, "description": "How many to skip."}}),
                json!([]),
            ),
            Self::Read => (
                "read_resource",
                format!("Reads a resource of the MCP server `{server}`."),
                json!({"uri": {"type": "string", "description": "A URI that the server has listed or linked to, or a template of its own that you have filled in."}}),
                json!(["uri"]),
            ),
        };
        json!({
            "name": name,
            "description": description,
            "inputSchema": {"properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": true},
            MARK: self,
        })
    }

    pub async fn call(
        self,
        server: &Arc<RemoteServer>,
        arguments: Arguments,
        cx: &ExecuteContext,
    ) -> Result<Output, ToolError> {
        let arguments = Value::Object(arguments);
        match self {
            Self::List => {
                let offset = arguments["offset"].as_u64().unwrap_or_default();
                let offset = usize::try_from(offset).unwrap_or(ALL);
                cx.or_cancelled(list(server, offset, cx.max_output_bytes())).await?
            }
            Self::Read => read(server, arguments["uri"].as_str().unwrap_or_default(), cx).await,
        }
    }
}

/// Lists the templates and then the resources, from `offset` on, as far as they fit into a result.
async fn list(
    server: &Arc<RemoteServer>,
    offset: usize,
    max_bytes: usize,
) -> Result<Output, ToolError> {
    // One more is fetched than is shown, to learn whether the list goes on.
    let wanted = offset.saturating_add(MAX_LISTED + 1);
    let mut items = server.list(List::ResourceTemplates, wanted).await?;
    items.extend(server.list(List::Resources, wanted).await?);

    let mut shown = Vec::new();
    let mut text = String::new();
    for item in items.iter().skip(offset).take(MAX_LISTED).map(summary) {
        let line = format!("{item}\n");
        // The rest of the room is for the last line, and for any notes of the runtime's.
        if !shown.is_empty() && text.len() + line.len() > max_bytes / 4 * 3 {
            break;
        }
        text.push_str(&line);
        shown.push(item);
    }

    let next = offset.saturating_add(shown.len());
    if next < items.len() {
        text.push_str(&format!("[There are more. To list them, give the offset {next}.]"));
    } else if shown.is_empty() {
        text.push_str(if offset == 0 {
            "The server lists no resources."
        } else {
            "There are no more."
        });
    }
    Ok(Output::new(shown).text(text.trim_end()))
}

/// Returns what a model needs to know of a resource or a template.
fn summary(item: &Value) -> Value {
    let keys = ["uri", "uriTemplate", "name", "title", "description", "mimeType", "size"];
    let fields = keys.into_iter().filter_map(|key| match item.get(key)? {
        Value::String(text) if key == "description" => {
            Some((key, cut(text, MAX_DESCRIPTION_BYTES).into()))
        }
        value => Some((key, value.clone())),
    });
    fields.collect()
}

async fn read(
    server: &Arc<RemoteServer>,
    uri: &str,
    cx: &ExecuteContext,
) -> Result<Output, ToolError> {
    let response = request::send(server, read_request(uri), cx).await?;
    let mut content = Content::default();
    for resource in contents_of(server, &response.result)? {
        content.add_resource(resource);
    }
    Ok(to_output(content, Value::Null, &response.notes))
}
