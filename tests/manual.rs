//! The Rust examples of the README and the manual, as doctests.
