//! The Function App's zip.

mod elf_check;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use rawzip::ZipArchiveWriter;
use rawzip::time::UtcDateTime;
use serde::Serialize;

use crate::cli::args::PackageOptions;
use crate::cli::commands::function_app::{HOST_JSON, functions};
use crate::cli::output::Output;
use crate::console;
use crate::error::{Error, Exit, Result};

/// The binary's name, which must match `defaultExecutablePath` in `host.json`.
const HANDLER: &str = "rollset";

const PORTABLE_BUILD: &str = "Build a portable one with `cargo zigbuild --release --no-default-features \
    --target x86_64-unknown-linux-gnu.2.28`, and name it with --binary";

/// Unix file modes. Azure mounts the zip read-only, so the executable bit must be set in the zip.
const PROGRAM: u32 = 0o100_755;
const TEXT: u32 = 0o100_644;

/// Every file is dated 1 January 2000. A zip entry with no date shows an invalid one.
const DATE: i64 = 946_684_800;

#[derive(Serialize)]
struct Package {
    path: String,
    functions: Vec<&'static str>,
    warnings: Vec<String>,
}

pub fn run(options: PackageOptions, output: Output) -> Result<Exit> {
    let binary = options.binary.map_or_else(std::env::current_exe, Ok);
    let binary = binary.map_err(Error::io("find this program"))?;
    let name = binary.display();
    let path = &options.output;
    let unreadable = |cause: io::Error| Error::Usage(format!("--binary: cannot read {name}: {cause}"));
    if !fs::metadata(&binary).map_err(unreadable)?.is_file() {
        return Err(Error::Usage(format!("--binary: {name} is not a file")));
    }
    if path.canonicalize().is_ok_and(|path| binary.canonicalize().is_ok_and(|binary| binary == path)) {
        return Err(Error::usage("--output: that is the binary itself; give another path"));
    }
    let program = fs::read(&binary).map_err(unreadable)?;
    let warning = elf_check::check(&program)
        .map_err(|reason| Error::Usage(format!("{name} cannot run in Azure: {reason}. {PORTABLE_BUILD}")))?;
    write(path, &program).map_err(Error::io(format!("write {}", path.display())))?;

    let package = Package {
        path: path.display().to_string(),
        functions: functions().map(|(name, _)| name).collect(),
        warnings: warning.iter().map(|warning| format!("{warning}. {PORTABLE_BUILD}")).collect(),
    };
    package.warnings.iter().for_each(console::warn);
    output.print(&package, || package.path.clone())?;
    Ok(Exit::Success)
}

/// Writes the zip atomically and reproducibly: the same binary always gives the same bytes.
fn write(path: &Path, program: &[u8]) -> io::Result<()> {
    let folder = tempfile::tempdir_in(path.parent().unwrap_or(path).join("."))?;
    let draft = folder.path().join("draft");
    let mut zip = ZipArchiveWriter::new(fs::File::create(&draft)?);
    let mut add = |name: &str, mode, content: &[u8]| -> Result<(), rawzip::Error> {
        let (mut entry, config) =
            zip.new_file(name).unix_permissions(mode).last_modified(UtcDateTime::from_unix(DATE)).start()?;
        let mut writer = config.wrap(&mut entry);
        writer.write_all(content)?;
        let (_, summary) = writer.finish()?;
        entry.finish(summary).map(drop)
    };
    add(HANDLER, PROGRAM, program).map_err(io::Error::other)?;
    add("host.json", TEXT, HOST_JSON.as_bytes()).map_err(io::Error::other)?;
    for (name, text) in functions() {
        add(&format!("{name}/function.json"), TEXT, text.as_bytes()).map_err(io::Error::other)?;
    }
    zip.finish().map_err(io::Error::other)?;
    fs::rename(draft, path)
}
