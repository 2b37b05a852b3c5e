//! Selects loom's atomics in `src/sync.rs`, so that no `RUSTFLAGS` are needed.

fn main() {
    println!("cargo::rustc-cfg=nextfree_loom");
    println!("cargo::rustc-check-cfg=cfg(nextfree_loom)");
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
    println!("cargo::rustc-env=OPT_LEVEL={}", std::env::var("OPT_LEVEL").unwrap());
    println!("cargo::rerun-if-changed=build.rs");
}
