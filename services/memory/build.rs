//! Turns on the contract tests for a Qdrant server when `QDRANT_URL` names one. A test can be
//! reported as skipped only if that is known at compile time.

fn main() {
    println!("cargo::rerun-if-env-changed=QDRANT_URL");
    println!("cargo::rustc-check-cfg=cfg(qdrant_server)");
    if std::env::var_os("QDRANT_URL").is_some_and(|url| !url.is_empty()) {
        println!("cargo::rustc-cfg=qdrant_server");
    }
}
