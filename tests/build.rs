//! Sets `cfg(service = "...")` for each service that `scripts/test` has set up. The tests of the
//! others are ignored, and so are counted as skipped.

fn main() {
    println!("cargo::rerun-if-env-changed=HALTABLE_TEST_SERVICES");
    println!(r#"cargo::rustc-check-cfg=cfg(service, values("local_model", "python3", "ruby"))"#);
    for service in std::env::var("HALTABLE_TEST_SERVICES").unwrap_or_default().split_whitespace() {
        println!(r#"cargo::rustc-cfg=service="{service}""#);
    }
}
