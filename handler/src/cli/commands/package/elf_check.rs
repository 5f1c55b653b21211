//! Whether a binary can run on the Functions host, which is Linux on x86-64 with glibc.

use object::LittleEndian;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

/// The oldest glibc that a Functions image is known to have had.
const HOST_GLIBC: (u32, u32) = (2, 31);
const HOST_LOADER: &[u8] = b"/lib64/ld-linux-x86-64.so.2";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Incompatible {
    #[error("it is not a Linux program")]
    System,
    #[error("it is not built for x86-64")]
    Processor,
    #[error("it needs the loader {0:?}, which the host lacks")]
    Loader(String),
    #[error("it is damaged")]
    Damaged,
}

impl From<object::Error> for Incompatible {
    fn from(_: object::Error) -> Self {
        Self::Damaged
    }
}

/// Fails if the program cannot run on the host, and returns a warning if it may not.
pub fn check(program: &[u8]) -> Result<Option<String>, Incompatible> {
    if !program.starts_with(&elf::ELFMAG) {
        return Err(Incompatible::System);
    }
    let header = FileHeader64::<LittleEndian>::parse(program).map_err(|_| Incompatible::Processor)?;
    if ![elf::ELFOSABI_SYSV, elf::ELFOSABI_GNU].contains(&header.e_ident().os_abi) {
        return Err(Incompatible::System);
    }
    if header.e_machine(LittleEndian) != elf::EM_X86_64 {
        return Err(Incompatible::Processor);
    }
    for segment in header.program_headers(LittleEndian, program)? {
        if let Some(loader) = segment.interpreter(LittleEndian, program)?.filter(|path| *path != HOST_LOADER)
        {
            return Err(Incompatible::Loader(String::from_utf8_lossy(loader).into_owned()));
        }
    }
    let too_new = newest_glibc(header, program)?.filter(|needed| *needed > HOST_GLIBC);
    Ok(too_new.map(|(major, minor)| {
        let (host_major, host_minor) = HOST_GLIBC;
        format!(
            "the binary needs glibc {major}.{minor}, and will not start on a Functions image that has \
             {host_major}.{host_minor}, as some have had"
        )
    }))
}

/// The newest glibc version that the program requires. A static program requires none.
fn newest_glibc(header: &FileHeader64<LittleEndian>, program: &[u8]) -> object::Result<Option<(u32, u32)>> {
    let sections = header.sections(LittleEndian, program)?;
    let Some((mut libraries, link)) = sections.gnu_verneed(LittleEndian, program)? else { return Ok(None) };
    let names = sections.strings(LittleEndian, program, link)?;
    let mut newest = None;
    while let Some((_, mut versions)) = libraries.next()? {
        while let Some(version) = versions.next()? {
            if version.vna_flags.get(LittleEndian) != elf::VER_FLG_WEAK {
                newest = newest.max(glibc_version(version.name(LittleEndian, names)?));
            }
        }
    }
    Ok(newest)
}

fn glibc_version(name: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = str::from_utf8(name).ok()?.strip_prefix("GLIBC_")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header of a static program, with one byte changed.
    fn program(at: usize, byte: u8) -> Vec<u8> {
        let mut bytes = [b"\x7fELF\x02\x01\x01".as_slice(), &[0; 57]].concat();
        bytes[18] = 62;
        bytes[at] = byte;
        bytes
    }

    #[test]
    fn only_linux_on_x86_64_is_accepted() {
        let (class, system, machine, section_table) = (4, 7, 18, 40);
        assert_eq!(check(&program(system, 3)), Ok(None));
        for other in [b"MZ\x90\0".as_slice(), b"\xcf\xfa\xed\xfe", b"#!/bin/sh", b"", &program(system, 9)] {
            assert_eq!(check(other), Err(Incompatible::System));
        }
        assert_eq!(check(&program(machine, 183)), Err(Incompatible::Processor));
        assert_eq!(check(&program(class, 1)), Err(Incompatible::Processor));
        assert_eq!(check(&program(section_table, 200)), Err(Incompatible::Damaged));
    }

    #[test]
    fn versions_compare_as_numbers() {
        assert!(glibc_version(b"GLIBC_2.4") < glibc_version(b"GLIBC_2.31"));
        assert_eq!(glibc_version(b"GLIBC_2.2.5"), Some((2, 2)));
        assert_eq!([glibc_version(b"GLIBC_PRIVATE"), glibc_version(b"GCC_3.0")], [None, None]);
    }
}
