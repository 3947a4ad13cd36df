//! The two limits that a disk sets for any broker that syncs: the least lag, and the most bytes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

const BLOCK_BYTES: usize = 4096;
const MIB: usize = 1 << 20;
const FLOOR_SAMPLES: u32 = 2000;
const FLOOR_INTERVAL: Duration = Duration::from_micros(500);
const WRITES_IN_FLIGHT: usize = 4;
const MAX_LIMIT_BYTES: u64 = 512 << 20;
/// For each probe, however slow the disk.
const MAX_TIME: Duration = Duration::from_secs(2);

pub(super) struct Floor {
    pub p50: Duration,
    pub p99: Duration,
    pub max: Duration,
}

/// A file with direct, synced writes and no name, so that not even SIGKILL leaves it behind.
pub(super) fn nameless_file(directory: &Path) -> io::Result<File> {
    // rustix's `OFlags::DSYNC` is O_SYNC on some targets.
    let data_sync = OFlags::from_bits_retain(libc::O_DSYNC as u32);
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC | data_sync;
    Ok(rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// A synced 4 KiB overwrite, 2,000 times a second, plus a round trip over loopback.
pub(super) fn floor(directory: &Path) -> io::Result<Floor> {
    let (file, noise) = (nameless_file(directory)?, Noise::new());
    file.write_all_at(noise.aligned(), 0)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let (server, _) = listener.accept()?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(30 * MAX_TIME))?;
    }
    let mut times = thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &server));
        time_commits(&file, &noise, client)
    })?;
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    Ok(Floor { p50: at(50), p99: at(99), max: at(100) })
}

/// At least one sample. Dropping `echo` ends the thread at its other end.
fn time_commits(file: &File, noise: &Noise, mut echo: TcpStream) -> io::Result<Vec<Duration>> {
    let (start, mut times) = (now(), Vec::new());
    for sample in 0..FLOOR_SAMPLES {
        thread::sleep((FLOOR_INTERVAL * sample).saturating_sub(start.elapsed()));
        let sent = now();
        let position = sample as usize * BLOCK_BYTES % MIB;
        file.write_all_at(&noise.aligned()[..BLOCK_BYTES], position as u64)?;
        echo.write_all(&[0])?;
        echo.read_exact(&mut [0])?;
        times.push(sent.elapsed());
        if start.elapsed() > MAX_TIME {
            break;
        }
    }
    Ok(times)
}

/// Bytes a second, of synced 1 MiB writes into a new file of at most `max_bytes`.
pub(super) fn disk_limit(directory: &Path, max_bytes: u64) -> io::Result<f64> {
    let (file, noise) = (nameless_file(directory)?, Noise::new());
    let writes = max_bytes.min(MAX_LIMIT_BYTES) / MIB as u64;
    // Writes that extend a file take turns, so they would not be in flight together.
    match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, writes * MIB as u64) {
        Err(Errno::OPNOTSUPP) => {}
        allocated => allocated?,
    }
    let (start, next) = (now(), AtomicU64::new(0));
    let write = || -> io::Result<()> {
        while start.elapsed() < MAX_TIME
            && let index = next.fetch_add(1, Ordering::Relaxed)
            && index < writes
        {
            file.write_all_at(noise.aligned(), index * MIB as u64)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let writers = [(); WRITES_IN_FLIGHT].map(|()| scope.spawn(write));
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer does not panic"))
    })?;
    Ok((next.into_inner().min(writes) * MIB as u64) as f64 / start.elapsed().as_secs_f64())
}

/// A mebibyte that a disk cannot compress.
struct Noise(Vec<u8>);

impl Noise {
    fn new() -> Self {
        let mut bytes = vec![0; MIB + BLOCK_BYTES];
        SmallRng::seed_from_u64(0).fill_bytes(&mut bytes);
        Self(bytes)
    }

    fn aligned(&self) -> &[u8] {
        &self.0[self.0.as_ptr().align_offset(BLOCK_BYTES)..][..MIB]
    }
}

#[expect(clippy::disallowed_methods, reason = "this measures the real machine")]
fn now() -> Instant {
    Instant::now()
}
