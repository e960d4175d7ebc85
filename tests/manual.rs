//! The Rust examples of the README and the manual, as doctests.
//!
//! The tutorial is not here. It quotes an example, and `suite/program/tutorial.rs` checks the quotes.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../docs/tool-library.md")]
mod tool_library {}

#[doc = include_str!("../docs/tools/mcp.md")]
mod mcp {}

#[doc = include_str!("../docs/tools/mcp-oauth.md")]
mod mcp_oauth {}

#[doc = include_str!("../docs/guarded-browsing.md")]
mod guarded_browsing {}

#[doc = include_str!("../docs/writing-tools.md")]
mod writing_tools {}

#[doc = include_str!("../docs/tool-search.md")]
mod tool_search {}

#[doc = include_str!("../docs/models.md")]
mod models {}

#[doc = include_str!("../docs/providers.md")]
mod providers {}

#[doc = include_str!("../docs/replay.md")]
mod replay {}

#[doc = include_str!("../docs/crash-tests.md")]
mod crash_tests {}

#[doc = include_str!("../docs/skills.md")]
mod skills {}

#[doc = include_str!("../docs/runs.md")]
mod runs {}

#[doc = include_str!("../docs/service-router.md")]
mod service_router {}

#[doc = include_str!("../docs/sessions.md")]
mod sessions {}

#[doc = include_str!("../docs/writing-stores.md")]
mod writing_stores {}

#[doc = include_str!("../docs/undo.md")]
mod undo {}

#[doc = include_str!("../docs/teams.md")]
mod teams {}

#[doc = include_str!("../docs/agent-files.md")]
mod agent_files {}
