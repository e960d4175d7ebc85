//! Lets the host list and read a server's resources.

use rmcp::model::{ClientRequest, ReadResourceRequest, ReadResourceRequestParams};
use serde::Deserialize;
use serde_json::Value;

use super::{
    McpClient, content::resource_bytes, error::ServerError, listing::List, remote::RemoteServer,
    request,
};
use crate::mcp::McpError;

/// Something that a server offers for reading, such as a file, or a template for the URIs of such
/// things.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct McpResource {
    /// The URI. That of a template has placeholders, as in `notes://{id}`.
    #[serde(alias = "uriTemplate")]
    pub uri: String,
    /// The server's name for it.
    #[serde(default)]
    pub name: String,
    /// What it holds, in the server's words.
    pub description: Option<String>,
    /// Its media type, such as `text/plain`.
    pub mime_type: Option<String>,
}

/// The content of a resource, or of one of its parts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct McpResourceContent {
    /// The URI of this part.
    pub uri: String,
    /// Its media type, such as `text/plain`.
    pub mime_type: Option<String>,
    /// The content. Text is in UTF-8.
    pub bytes: Vec<u8>,
}

/// Resources. These methods fail on a client that gives each user a server of their own.
impl McpClient {
    /// Lists the server's resources. The list is empty if the server does not have the feature.
    ///
    /// ```
    /// use haltable_tools::mcp::{McpClient, McpError};
    ///
    /// async fn print_all(notes: &McpClient) -> Result<(), McpError> {
    ///     for resource in notes.resources().await? {
    ///         for part in notes.read_resource(&resource.uri).await? {
    ///             println!("{}", String::from_utf8_lossy(&part.bytes));
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn resources(&self) -> Result<Vec<McpResource>, McpError> {
        self.server.list_as(List::Resources).await
    }

    /// Lists the templates for the URIs of resources that the server does not list one by one.
    pub async fn resource_templates(&self) -> Result<Vec<McpResource>, McpError> {
        self.server.list_as(List::ResourceTemplates).await
    }

    /// Reads a resource, which may have several parts, as a folder has.
    pub async fn read_resource(&self, uri: &str) -> Result<Vec<McpResourceContent>, McpError> {
        let result = request::send_for_host(&self.server, read_request(uri)).await?;
        let parts = contents_of(&self.server, &result)?.iter().map(|part| {
            Ok(McpResourceContent {
                uri: part["uri"].as_str().unwrap_or(uri).into(),
                mime_type: part["mimeType"].as_str().map(String::from),
                bytes: resource_bytes(part).ok_or_else(|| not_a_resource(&self.server))?,
            })
        });
        parts.collect()
    }
}

pub(super) fn read_request(uri: &str) -> ClientRequest {
    ReadResourceRequest::new(ReadResourceRequestParams::new(uri)).into()
}

/// Returns the parts in the result of `resources/read`.
pub(super) fn contents_of<'a>(
    server: &RemoteServer,
    result: &'a Value,
) -> Result<&'a Vec<Value>, McpError> {
    result["contents"].as_array().ok_or_else(|| not_a_resource(server))
}

fn not_a_resource(server: &RemoteServer) -> McpError {
    server.error(ServerError::new("answered the request for a resource with something else"))
}
