//! The check of exclusion, from a file that every holder of a name writes to.
//!
//! For a mutex the file is a counter. For the other kinds it is a journal, to which a holder appends
//! `S` (shared) or `X` (exclusive) after its grant, and the same in lower case before its release.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::libraries::Kind;

pub struct ExclusionCheck {
    file: NamedTempFile,
    kind: Kind,
}

impl ExclusionCheck {
    /// In memory where the system allows, so that no holder waits for a disk.
    pub fn new(kind: Kind) -> Result<Self> {
        let file = match Path::new("/dev/shm") {
            memory if memory.is_dir() => NamedTempFile::new_in(memory)?,
            _ => NamedTempFile::new()?,
        };
        if kind == Kind::Mutex {
            file.as_file().set_len(8)?;
        }
        Ok(Self { file, kind })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Fails unless the file shows this many grants, and none beside another that excludes it.
    pub fn check(&self, grants: f64) -> Result<()> {
        let bytes = std::fs::read(self.path())?;
        let seen = match self.kind {
            Kind::Mutex => u64::from_be_bytes(bytes.as_slice().try_into()?),
            Kind::Semaphore(permits) => replay(&bytes, permits)?,
            _ => replay(&bytes, u32::MAX)?,
        };
        ensure!(
            seen as f64 == grants,
            "EXCLUSION BROKEN: of {grants} grants, {seen} left their mark"
        );
        Ok(())
    }
}

/// Counts the grants in a journal.
fn replay(journal: &[u8], permits: u32) -> Result<u64> {
    let (mut sharing, mut exclusive, mut grants) = (0, false, 0);
    for &letter in journal {
        match letter {
            b'S' if !exclusive && sharing < permits => sharing += 1,
            b'X' if !exclusive && sharing == 0 => exclusive = true,
            b's' if sharing > 0 => sharing -= 1,
            b'x' if exclusive => exclusive = false,
            _ => bail!(
                "EXCLUSION BROKEN: `{}` beside {sharing} shared and {} exclusive holders",
                char::from(letter),
                u8::from(exclusive)
            ),
        }
        grants += u64::from(letter.is_ascii_uppercase());
    }
    Ok(grants)
}
