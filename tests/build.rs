//! Sets `cfg(service = "...")` for each service that `scripts/test` has set up. The tests of the
//! others are ignored, and so are counted as skipped.

fn main() {
    println!("cargo::rerun-if-env-changed=HALTABLE_TEST_SERVICES");
    let all = r#""chromium", "docker", "local_model", "mcp_sdk", "postgres", "python3", "ruby", "temporal", "xvfb""#;
    println!("cargo::rustc-check-cfg=cfg(service, values({all}))");
    for service in std::env::var("HALTABLE_TEST_SERVICES").unwrap_or_default().split_whitespace() {
        println!(r#"cargo::rustc-cfg=service="{service}""#);
    }
}
