//! Identifiers. Each is a UUID that sorts by the time it was made.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

/// Defines an id type. `$noun` is what the id names, and also its key in an event.
macro_rules! define_id {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, schemars::JsonSchema)]
        #[schemars(extend("format" = "uuid"))]
        pub struct $name(#[schemars(with = "String")] Uuid);

        impl $name {
            pub(crate) fn new() -> Self {
                Self(Uuid::now_v7())
            }

            /// The UUID behind this id.
            pub fn uuid(self) -> Uuid {
                self.0
            }
        }

        impl From<Uuid> for $name {
            fn from(uuid: Uuid) -> Self {
                Self(uuid)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let remedy = concat!("that is no ", $noun, " id; copy `", $noun, "` from an event");
                Uuid::deserialize(input).map(Self).map_err(|_| serde::de::Error::custom(remedy))
            }
        }
    };
}

define_id!(
    /// Names one conversation.
    SessionId, "session"
);
define_id!(
    /// Names one run: a prompt, and all that the agent does to answer it.
    RunId, "run"
);
define_id!(
    /// Names one tool call. It is unique whatever id the provider sent.
    CallId, "call"
);

impl CallId {
    /// Derives another UUID from this one, for the machine, which has no source of randomness.
    /// `bit` is among the UUID's random bits, and each kind of derived id has its own.
    fn flip_bit(self, bit: u32) -> Uuid {
        Uuid::from_u128(self.0.as_u128() ^ (1 << bit))
    }
}

impl SessionId {
    /// Returns the id of the sub-agent's session that this call starts.
    pub(crate) fn for_call(call: CallId) -> Self {
        Self(call.flip_bit(31))
    }
}

impl RunId {
    /// Stands in for the run of an entry that belongs to none.
    pub(crate) const NONE: Self = Self(Uuid::nil());

    /// Returns the id of the sub-agent's run that this call starts.
    pub(crate) fn for_call(call: CallId) -> Self {
        Self(call.flip_bit(30))
    }

    /// Returns the id of the run that starts when this background call ends in an idle session.
    pub(crate) fn woken_by(call: CallId) -> Self {
        Self(call.flip_bit(29))
    }
}

/// Identifies a message between sessions, or an outside event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageId(Uuid);

impl MessageId {
    pub(crate) fn new() -> Self {
        Self(Uuid::now_v7())
    }

    /// Returns an id for a schedule, which is short enough for a person or a model to copy.
    pub(crate) fn to_schedule_id(self) -> String {
        format!("{:012x}", self.0.as_u128() & 0xffff_ffff_ffff)
    }
}

impl CallId {
    /// Returns the id of the `index`th thing that this call sets up. A call that is repeated after
    /// a crash gets the same ids, so it sets nothing up twice.
    pub(crate) fn plan_id(self, index: u32) -> MessageId {
        MessageId(Uuid::from_u128(self.0.as_u128() ^ (u128::from(index) << 32)))
    }
}

impl From<Uuid> for MessageId {
    fn from(uuid: Uuid) -> Self {
        Self(uuid)
    }
}

/// Identifies a model request that a tool makes. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(Uuid);

impl RequestId {
    pub fn new() -> Self {
        Self(Uuid::now_v7())
    }
}
