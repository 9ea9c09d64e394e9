//! Builds the probe's extension module, for maturin to put in the wheel beside this crate's. It builds only one itself.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    if env::var_os("CARGO_FEATURE_WITH_PROBE").is_none() || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        println!("cargo::rerun-if-changed=build.rs");
        return Ok(());
    }
    println!("cargo::rerun-if-changed=..");
    println!("cargo::rerun-if-changed=../../Cargo.toml");
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    let (out, target) = (PathBuf::from(env::var_os("OUT_DIR").ok_or("no OUT_DIR")?), env::var("TARGET")?);
    // The outer build has locked its own folder.
    let folder = out.join("target");
    let mut cargo = Command::new(env::var_os("CARGO").ok_or("no CARGO")?);
    cargo.args(["build", "--release", "--package", "leakline-probe", "--target", &target, "--target-dir"]).arg(&folder);
    if !cargo.status()?.success() {
        return Err("the probe could not be built".into());
    }
    std::fs::copy(folder.join(target).join("release/lib_probe.so"), out.join("_probe.abi3.so"))?;
    Ok(())
}
