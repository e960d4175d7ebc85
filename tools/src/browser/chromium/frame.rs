//! Runs the script of the `script` folder in one frame of a page.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::{CdpConnection, string_of};
use crate::browser::error::{BrowserError, ErrorCode};

const SCRIPT: &str = concat!(
    "function (request, ...nodes) {\n",
    include_str!("script/dom.js"),
    include_str!("script/selectors.js"),
    include_str!("script/text.js"),
    include_str!("script/controls.js"),
    include_str!("script/queries.js"),
    include_str!("script/steps.js"),
    include_str!("script/main.js"),
    "}",
);
/// How long an inner frame may take to reply. One that hangs must not take the page with it.
const INNER_FRAME_TIMEOUT: Duration = Duration::from_secs(10);
/// How many closed shadow trees inside one another are entered.
const MAX_CLOSED_DEPTH: usize = 8;

/// The document that a frame shows at present. It is of no use once the frame has navigated.
pub(super) struct Frame {
    connection: CdpConnection,
    /// The page's session, or the frame's own if it runs in another process.
    pub session: String,
    pub id: String,
    /// The ID of an isolated world, in which the page cannot replace the built-ins.
    world: Value,
    pub owner: Option<FrameOwner>,
}

/// The element that holds an inner frame.
pub(super) struct FrameOwner {
    pub parent: Arc<Frame>,
    /// The element's position among the frames that the parent's last query has listed.
    pub index: usize,
    pub selector: String,
}

/// The value that the script returns.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScriptResult<T> {
    Done(T),
    /// The selector cannot be parsed.
    Invalid(String),
    Unusable(String),
}

impl Frame {
    pub async fn open(
        connection: CdpConnection,
        session: String,
        id: String,
        owner: Option<FrameOwner>,
    ) -> Result<Arc<Self>, BrowserError> {
        let mut frame = Self { connection, session, id, world: Value::Null, owner };
        let params = json!({"frameId": frame.id, "worldName": "haltable"});
        let mut world = frame.call("Page.createIsolatedWorld", params).await?;
        frame.world = world["executionContextId"].take();
        Ok(Arc::new(frame))
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, BrowserError> {
        let reply = self.connection.call(&self.session, method, params);
        if self.owner.is_none() {
            return reply.await;
        }
        timeout(INNER_FRAME_TIMEOUT, reply).await.unwrap_or_else(|_| {
            Err(BrowserError::new(ErrorCode::TimedOut, "A frame of the page does not respond."))
        })
    }

    /// Has the script carry out `request`, which is passed as an argument and so is never code.
    pub async fn run<T: DeserializeOwned>(&self, request: Value) -> Result<T, BrowserError> {
        let mut params = self.invocation(request, Vec::new());
        params["returnByValue"] = true.into();
        let mut reply = self.call("Runtime.callFunctionOn", params).await?;

        match serde_json::from_value(reply["result"]["value"].take()) {
            Ok(ScriptResult::Done(value)) => Ok(value),
            Ok(ScriptResult::Invalid(reason)) => {
                Err(BrowserError::new(ErrorCode::ElementNotFound, reason))
            }
            Ok(ScriptResult::Unusable(reason)) => {
                Err(BrowserError::new(ErrorCode::ElementUnusable, reason))
            }
            Err(_) => Err(BrowserError::new(
                ErrorCode::Crashed,
                "The page could not be read. Visit it again.",
            )),
        }
    }

    /// Returns the browser's descriptions of one of the script's lists of nodes.
    pub async fn nodes(&self, list: &str, handles: Vec<Value>) -> Result<Vec<Value>, BrowserError> {
        let mut params = self.invocation(json!({"nodes": list}), handles);
        params["objectGroup"] = self.id.as_str().into();
        params["serializationOptions"] = json!({"serialization": "deep", "maxDepth": 2});
        let mut reply = self.call("Runtime.callFunctionOn", params).await?;

        let group = json!({"objectGroup": self.id});
        drop(self.connection.call(&self.session, "Runtime.releaseObjectGroup", group));
        let nodes = reply["result"]["deepSerializedValue"]["value"].as_array_mut();
        Ok(nodes.into_iter().flatten().map(|node| node["value"].clone()).collect())
    }

    /// Returns the ID of the frame that an element of [`nodes`](Self::nodes) holds.
    pub async fn frame_held_by(&self, element: &Value) -> Result<String, BrowserError> {
        let params = json!({"backendNodeId": element["backendNodeId"], "depth": 0});
        Ok(string_of(&self.call("DOM.describeNode", params).await?["node"]["frameId"]))
    }

    /// Hands the script the closed shadow roots, which it cannot find by itself.
    pub async fn reveal_closed_roots(&self) -> Result<(), BrowserError> {
        let mut roots = Vec::new();
        for _ in 0..=MAX_CLOSED_DEPTH {
            let candidates = self.nodes("host_candidates", std::mem::take(&mut roots)).await?;
            for candidate in candidates {
                let root = &candidate["shadowRoot"]["value"];
                if root["mode"] != "closed" {
                    continue;
                }
                let params = json!({
                    "backendNodeId": root["backendNodeId"],
                    "executionContextId": self.world,
                    "objectGroup": self.id,
                });
                let resolved = self.call("DOM.resolveNode", params).await?;
                roots.push(json!({"objectId": resolved["object"]["objectId"]}));
            }
            if roots.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn invocation(&self, mut request: Value, mut arguments: Vec<Value>) -> Value {
        request["frame"] = json!(self.owner.as_ref().map(|owner| &owner.selector));
        arguments.insert(0, json!({"value": request}));
        json!({"functionDeclaration": SCRIPT, "executionContextId": self.world, "arguments": arguments})
    }
}
