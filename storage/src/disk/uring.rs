//! The real disk: direct I/O through glommio's io_uring. Calls that block go to its thread pool.

#![expect(clippy::disallowed_methods, reason = "this module is the guard around glommio's files")]

use std::path::{Path, PathBuf};
use std::{fs, io};

use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{Mode, OFlags};

use super::{BLOCK, Capacity, Disk, DiskFile, Open};

/// Usable only on a glommio executor.
#[derive(Clone, Copy, Debug)]
pub struct UringDisk;

pub struct UringFile(DmaFile);

impl UringDisk {
    /// Each thread calls this, with an existing file, before it opens another on that device.
    ///
    /// glommio decides whether a device takes polled I/O by reading the first file opened there.
    /// An empty file passes wrongly, and every later read fails. A write-only one always fails
    /// the probe, which leaves polling off.
    pub async fn turn_off_polling(file: &Path) -> io::Result<()> {
        let opened = OpenOptions::new().write(true).dma_open(file).await.map_err(plain)?;
        opened.close().await.map_err(plain)
    }
}

/// Drops glommio's wrapping, which hides the error number and repeats the path.
fn plain(error: glommio::GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    call: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = path.to_owned();
    glommio::executor().spawn_blocking(move || call(path)).await
}

impl Disk for UringDisk {
    type File = UringFile;

    async fn open(&self, path: &Path, mode: Open) -> io::Result<UringFile> {
        let mut options = OpenOptions::new();
        options.read(true).write(mode != Open::ReadOnly).create(mode == Open::Create);
        if mode == Open::SyncedWrites {
            options.custom_flags(libc::O_DSYNC);
        }
        options.dma_open(path).await.map(UringFile).map_err(plain)
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        blocking(path, fs::create_dir_all).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        blocking(path, |path| {
            let mut names = fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        blocking(from, |from| fs::rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        // Freeing a large file's blocks is slow, and happens at its last close. Holding it open
        // lets the caller go on as soon as the name is gone.
        let held = blocking(path, |path| {
            let held = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            fs::remove_file(path).map(|()| held)
        })
        .await?;
        // Its waker needs no guard: the executor itself collects what the pool has finished.
        glommio::spawn_local(glommio::executor().spawn_blocking(move || drop(held))).detach();
        Ok(())
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        blocking(path, fs::remove_dir_all).await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        blocking(path, |path| fs::File::open(path)?.sync_all()).await
    }

    async fn capacity(&self, path: &Path) -> io::Result<Capacity> {
        let stats = blocking(path, |path| Ok(rustix::fs::statvfs(path)?)).await?;
        Ok(Capacity {
            total_bytes: stats.f_blocks * stats.f_frsize,
            used_bytes: (stats.f_blocks - stats.f_bfree) * stats.f_frsize,
            free_bytes: stats.f_bavail * stats.f_frsize,
        })
    }
}

impl DiskFile for UringFile {
    async fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let content: usize = parts.iter().map(|part| part.len()).sum();
        let length = content.next_multiple_of(BLOCK as usize);
        let mut buffer = self.0.alloc_dma_buffer(length);
        let mut rest = buffer.as_bytes_mut();
        for part in parts {
            rest.split_off_mut(..part.len()).expect("sized to fit").copy_from_slice(part);
        }
        rest.fill(0);
        // The kernel stops short only when it runs out of space.
        let written = self.0.write_at(buffer, position).await.map_err(plain)?;
        if written == length { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    async fn read(&self, position: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(&self.0.read_at_aligned(position, length).await.map_err(plain)?);
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        self.0.fdatasync().await.map_err(plain)
    }

    async fn set_length(&self, length: u64) -> io::Result<()> {
        self.0.truncate(length).await.map_err(plain)
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        self.0.pre_allocate(length, false).await.map_err(plain)
    }
}
