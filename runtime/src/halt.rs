//! The error that stops the whole loop.

use std::{error::Error, fmt};

use crate::error::causes;

/// Stops the whole run: other calls are cancelled, the model is not asked again, and the caller
/// gets the message.
///
/// It is recognised anywhere in an error's chain of sources.
///
/// ```
/// use haltable::{Halt, ToolError};
///
/// fn check(amount: u32) -> anyhow::Result<()> {
///     anyhow::ensure!(amount < 1000, Halt::new("a refund this large needs a person"));
///     Ok(())
/// }
///
/// let error = ToolError::from(check(5000).unwrap_err());
/// assert!(error.is_halt());
/// ```
#[derive(Clone, Debug)]
pub struct Halt(Signal);

/// Wrappers such as anyhow's and `io::Error` hide the error that they hold from a downcast, but
/// not that error's source. So what is looked for is a `Halt`'s source, and not the `Halt`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the run is halted")]
struct Signal(String);

impl Halt {
    /// A halt with this message for the run's caller.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Signal(message.into()))
    }

    /// The message for the run's caller.
    pub fn message(&self) -> &str {
        &self.0.0
    }

    /// The message of the halt in this error's chain, if there is one.
    pub(crate) fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
        causes(error).find_map(|cause| cause.downcast_ref()).map(|Signal(message)| &**message)
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl Error for Halt {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}
