//! Places the functions in `src/layout.txt` side by side in a release build.
//!
//! Linux maps a program 64 KiB at a time, so code that runs brings its neighbours into memory.
//! Together, what a healthy proxy runs takes half as much. `bench/run layout` writes the list.

use std::env::var;
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/layout.txt");
    let setting = |name| var(name).unwrap_or_default();
    // Of the linkers that one might choose instead, mold and gold cannot read this script.
    let has_usual_linker =
        setting("RUSTC_LINKER").is_empty() && !setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") != "release"
        || setting("CARGO_CFG_TARGET_OS") != "linux"
        || !has_usual_linker
    {
        return Ok(());
    }
    let sections: String = fs::read_to_string("src/layout.txt")?
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|name| format!("*(.text.{name}* .text.unlikely.{name}*)\n"))
        .collect();
    let script = Path::new(&setting("OUT_DIR")).join("layout.ld");
    fs::write(
        &script,
        format!(
            "SECTIONS {{ .text.used : {{ *(.text.startup*) {sections} }} }} INSERT BEFORE .text;"
        ),
    )?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
