//! Tells the crate whether it is optimised, which `cfg` cannot.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=TAPEGRAD_OPT_LEVEL={}", std::env::var("OPT_LEVEL").expect("cargo sets it"));
}
