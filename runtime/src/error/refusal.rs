//! Why a provider refused a request, as far as that decides what is tried next.

/// What a provider's error means for the next try.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The error's codes and message in lower case, which have yet to be compared with the request.
    Undiagnosed(Box<str>),
    /// The request is invalid, and a repair may help.
    Invalid(Culprit),
    /// The request is above the tokens that the account may use in a minute.
    OverMinuteBudget,
    /// The provider would not pass on a call that the model wrote. The model should try again.
    MalformedCall,
    /// The provider's usage policy forbids the request or its reply. No other model is asked.
    PolicyBlock,
    /// No repair can help, as with a spent quota or a setting of the user's.
    Unrepairable,
}

/// The part of an invalid request that the error blames.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Culprit {
    /// The error's words are not known.
    Unknown,
    /// The signed or encrypted reasoning of earlier replies.
    Reasoning,
    /// Every image, because the model takes none.
    AllImages,
    /// Some image, or the number of images.
    SomeImages,
    /// The size of a request that has images.
    Size,
    /// A body field that haltable added. A dot leads to a nested field.
    Field(&'static str),
    /// The limit on output tokens that haltable picked. The model allows this many.
    OutputLimit(u64),
    /// A tool choice that forces a call.
    ForcedCall,
    /// The declaration of the tool with this name.
    Tool(Box<str>),
}
