//! A registry of tools by name, and the macro that registers a tool at link time.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering},
};

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use super::{dyn_tool::DynTool, into_tool::IntoTool};
use crate::{
    error::BuildError,
    text::{escape::visible, truncate::cut},
};

const MAX_SERVER_NAME_CHARS: usize = 64;
const MAX_INSTRUCTIONS_BYTES: usize = 8 << 10;

/// A set of tools by name, for hosts that choose an agent's tools at run time.
///
/// Registering a tool does not give it to any agent. Clones are the same registry.
///
/// ```
/// use haltable::{DynTool, tool::{Arguments, Registry}};
///
/// let registry = Registry::new();
/// registry.register(DynTool::declare("ping", async |_: Arguments| Ok("pong")))?;
///
/// assert_eq!(registry.get("ping")?.name(), "ping");
/// assert!(registry.get("pnig").unwrap_err().to_string().contains("Did you mean `ping`?"));
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry(Arc<Contents>);

#[derive(Debug, Default)]
struct Contents {
    tools: DashMap<String, DynTool>,
    server: Mutex<Option<Arc<Server>>>,
    /// Goes up after each change.
    version: AtomicU64,
    /// The copy that [`Registry::frozen`] has made since the last change.
    frozen: Mutex<Option<Registry>>,
}

/// Where a registry's tools come from. Both texts are escaped, so they can stand in a marked-up quote.
#[derive(Debug, PartialEq)]
pub(crate) struct Server {
    pub name: String,
    pub instructions: String,
}

/// A weak handle to a [`Registry`], for a task that updates the registry and is owned by its tools.
#[derive(Clone, Debug)]
pub struct WeakRegistry(Weak<Contents>);

/// The constructor of a tool, which [`register_tool!`](crate::register_tool) submits for
/// [`Registry::linked`] to find.
#[derive(Debug)]
pub struct LinkedTool(pub fn() -> Result<DynTool, BuildError>);

inventory::collect!(LinkedTool);

/// Registers a tool at program start, for [`Registry::linked`] to find. Write it beside the tool.
///
/// ```
/// /// Tells the time.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Clock {}
///
/// async fn clock(_: Clock) -> Result<&'static str, haltable::ToolError> {
///     Ok("12:00")
/// }
/// haltable::register_tool!(clock);
///
/// fn main() -> Result<(), haltable::BuildError> {
///     assert_eq!(haltable::tool::Registry::linked()?.get("clock")?.description(), "Tells the time.");
///     Ok(())
/// }
/// ```
#[macro_export]
macro_rules! register_tool {
    ($tool:expr $(,)?) => {
        $crate::__private::inventory::submit!($crate::__private::LinkedTool(|| {
            $crate::tool::IntoTool::into_tool($tool)
        }));
    };
}

impl Registry {
    /// Creates an empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a registry of all the tools in this program that were registered with
    /// [`register_tool!`](crate::register_tool).
    pub fn linked() -> Result<Self, BuildError> {
        let registry = Self::new();
        for LinkedTool(build) in inventory::iter::<LinkedTool> {
            registry.register(build()?)?;
        }
        Ok(registry)
    }

    /// Adds a tool. If its name is taken, the error says where each of the two was declared.
    #[track_caller]
    pub fn register<Shape>(&self, tool: impl IntoTool<Shape>) -> Result<(), BuildError> {
        let tool = tool.into_tool()?;
        match self.0.tools.entry(tool.name().to_owned()) {
            Entry::Occupied(first) => Err(first.get().duplicate_name_error(&tool)),
            Entry::Vacant(entry) => {
                entry.insert(tool);
                self.mark_changed();
                Ok(())
            }
        }
    }

    /// Adds a tool, and returns the tool of the same name that it replaces, if any. There is no
    /// moment at which the name is unknown.
    pub fn replace(&self, tool: DynTool) -> Option<DynTool> {
        let replaced = self.0.tools.insert(tool.name().to_owned(), tool);
        self.mark_changed();
        replaced
    }

    /// Returns the tool of this name. The error suggests the nearest spelling.
    pub fn get(&self, name: &str) -> Result<DynTool, BuildError> {
        self.find(name)
            .ok_or_else(|| BuildError::new(DynTool::unknown_tool_message(name, &self.list())))
    }

    /// Removes a tool and returns it. Its running calls continue.
    pub fn remove(&self, name: &str) -> Option<DynTool> {
        let (_, tool) = self.0.tools.remove(name)?;
        self.mark_changed();
        Some(tool)
    }

    pub(crate) fn find(&self, name: &str) -> Option<DynTool> {
        self.0.tools.get(name).map(|tool| tool.clone())
    }

    /// Returns all tools, sorted by name.
    pub fn list(&self) -> Vec<DynTool> {
        let mut tools: Vec<DynTool> = self.0.tools.iter().map(|tool| tool.clone()).collect();
        tools.sort_by(|a, b| a.name().cmp(b.name()));
        tools
    }

    /// Names the server that the tools come from, and sets its advice on using them, which may be
    /// empty.
    ///
    /// A model that can use any of the tools is shown up to 8 KiB of `instructions`, marked as the
    /// server's words.
    ///
    /// ```
    /// let ledger = haltable::tool::Registry::new();
    /// ledger.describe("ledger", "Open a ledger before you post to it.");
    /// ```
    pub fn describe(&self, server: &str, instructions: &str) {
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let text = cut(instructions.trim(), MAX_INSTRUCTIONS_BYTES).replace("\r\n", "\n");
        // With no `<`, the text can neither close the element that quotes it nor open another.
        let text = visible(&text).replace('<', "&lt;");
        let server = Server {
            name: server.chars().map(legal).take(MAX_SERVER_NAME_CHARS).collect(),
            instructions: cut(&text, MAX_INSTRUCTIONS_BYTES).into(),
        };

        let server = Arc::new(server);
        let previous = self.0.server.lock().replace(server.clone());
        if previous != Some(server) {
            self.mark_changed();
        }
    }

    /// Returns a separate registry with the tools and the description that this one has now.
    ///
    /// ```
    /// use haltable::{DynTool, tool::{Arguments, Registry}};
    ///
    /// let registry = Registry::new();
    /// let before = registry.snapshot();
    /// registry.register(DynTool::declare("ping", async |_: Arguments| Ok("pong")))?;
    /// assert!(before.list().is_empty());
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    #[must_use]
    pub fn snapshot(&self) -> Self {
        let tools = self.0.tools.clone();
        let server = self.server().into();
        Self(Arc::new(Contents { tools, server, version: 0.into(), frozen: Mutex::default() }))
    }

    /// Returns a snapshot that all callers share, and that none may change.
    pub(crate) fn frozen(&self) -> Self {
        self.0.frozen.lock().get_or_insert_with(|| self.snapshot()).clone()
    }

    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn server(&self) -> Option<Arc<Server>> {
        self.0.server.lock().clone()
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.version.load(Ordering::Acquire)
    }

    /// The caller must hold no lock of the registry, because [`Self::frozen`] takes them all.
    fn mark_changed(&self) {
        // The copy goes first, so that whoever sees the new version gets a new copy.
        let _old = self.0.frozen.lock().take();
        self.0.version.fetch_add(1, Ordering::Release);
    }

    /// Returns a handle that keeps neither the registry nor its tools alive.
    pub fn downgrade(&self) -> WeakRegistry {
        WeakRegistry(Arc::downgrade(&self.0))
    }
}

impl WeakRegistry {
    /// Returns the registry, or `None` if all of its clones have been dropped.
    pub fn upgrade(&self) -> Option<Registry> {
        self.0.upgrade().map(Registry)
    }
}
