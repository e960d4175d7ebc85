//! What the tool needs of a computer.

use std::io;

use haltable::Image;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::key::Key;

/// The screen, keyboard and mouse that a [`ComputerTool`](super::ComputerTool) works on.
///
/// Positions are pixels of the screenshot, from its top left. The methods may block, but should be
/// brief, as a cancel takes effect between them. The tool does the waiting, and remembers what to
/// release.
pub trait ComputerDriver: Send + 'static {
    /// The screen's width and height.
    fn screen_size(&mut self) -> io::Result<(u32, u32)>;

    /// The whole screen.
    fn screenshot(&mut self) -> io::Result<Image>;

    /// The pointer's x and y.
    fn mouse_position(&mut self) -> io::Result<(u32, u32)>;

    /// Moves the pointer to a position on the screen.
    fn move_mouse(&mut self, x: u32, y: u32) -> io::Result<()>;

    /// Presses a key or a button. A key gives its character whatever the layout, with Shift if need be.
    fn press(&mut self, input: Input) -> io::Result<()>;

    /// Undoes [`press`](Self::press). It is called also when that failed or panicked.
    fn release(&mut self, input: Input) -> io::Result<()>;

    /// Turns the wheel by one notch.
    fn scroll(&mut self, direction: ScrollDirection) -> io::Result<()>;
}

/// What can be held down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Input {
    /// A key of the keyboard.
    Key(Key),
    /// A button of the mouse.
    Button(MouseButton),
}

/// The buttons of a mouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum MouseButton {
    Left,
    Middle,
    Right,
}

/// The ways to scroll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum ScrollDirection {
    Up,
    Down,
    Left,
    Right,
}
