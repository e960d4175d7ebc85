//! Tells the tests what they can use: the services that are set up, and the manual's programs.

use std::{env, fs, path::Path};

fn main() {
    name_services();
    extract_programs();
}

/// Sets `cfg(service = "...")` for each service that `scripts/test` has set up. The tests of the
/// others are ignored, and so are counted as skipped.
fn name_services() {
    println!("cargo::rerun-if-env-changed=HALTABLE_TEST_SERVICES");
    let all = r#""bubblewrap", "chromium", "client_sdks", "cronsim", "curl", "docker", "gnu", "local_model", "mcp_sdk", "postgres", "python3", "ruby", "temporal", "xvfb""#;
    println!("cargo::rustc-check-cfg=cfg(service, values({all}))");
    for service in env::var("HALTABLE_TEST_SERVICES").unwrap_or_default().split_whitespace() {
        println!(r#"cargo::rustc-cfg=service="{service}""#);
    }
}

/// A `no_run` example needs a server, which no doctest has. `programs.rs` runs these.
fn extract_programs() {
    let out = env::var("OUT_DIR").unwrap();
    for page in
        ["README", "docs/agent-files", "docs/service-router", "docs/sessions", "docs/tools/mcp"]
    {
        println!("cargo::rerun-if-changed=../{page}.md");
        let text = fs::read_to_string(format!("../{page}.md")).unwrap();
        let (_, rest) = text.split_once("```rust,no_run\n").unwrap();
        let name = Path::new(page).with_extension("rs");
        let file = Path::new(&out).join(name.file_name().unwrap());
        fs::write(file, rest.split("```").next().unwrap()).unwrap();
    }
}
