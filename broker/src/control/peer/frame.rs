//! The bytes on a peer connection.
//!
//! It opens with `CHPR`, a version and a shard, both `u16`. On a control connection frames follow:
//! a `u32` length and that much postcard. Numbers are little-endian.

use std::io::{self, ErrorKind};
use std::time::Duration;

use chiplog_net::pipeline::{MAGIC, VERSION};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

pub(super) const CONTROL_SHARD: u16 = u16::MAX;

pub(super) const MAX_HANDSHAKE_BYTES: usize = 1024;
/// A snapshot is one frame. 200,000 topics with the longest names take about a quarter of this.
pub(super) const MAX_FRAME_BYTES: usize = 512 << 20;
/// A longer frame is decoded on another thread.
const MAX_INLINE_BYTES: usize = 64 << 10;
/// A machine that has acknowledged nothing for this long is given up, and connected to anew.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// The shard that it names.
pub(super) fn read_preamble(bytes: [u8; 8]) -> io::Result<u16> {
    let number = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
    if !bytes.starts_with(&MAGIC) {
        return Err(invalid(format!(
            "its magic is \"{}\", not \"CHPR\": only brokers with this listener's security \
             protocol connect here, and clients to native.listeners",
            bytes[..4].escape_ascii()
        )));
    }
    match number(4) {
        VERSION => Ok(number(6)),
        other => Err(invalid(format!(
            "it speaks peer protocol version {other}, and this release {VERSION}: upgrade the older"
        ))),
    }
}

pub(super) fn configure(stream: &TcpStream) -> io::Result<()> {
    let (socket, pause) = (SockRef::from(stream), SILENCE_TIMEOUT / 2);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause))?;
    socket.set_tcp_user_timeout(Some(SILENCE_TIMEOUT))?;
    stream.set_nodelay(true)
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).expect("plain data encodes");
    let length = check_length(frame.len() - 4, MAX_FRAME_BYTES)?;
    frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(frame)
}

pub(super) async fn write(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_all(frame).await?;
    stream.flush().await
}

pub(super) async fn read<T: DeserializeOwned + Send + 'static>(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<T> {
    let length = check_length(stream.read_u32_le().await? as usize, max_bytes)?;
    // Memory is taken as the bytes arrive, not on the word of the length.
    let mut body = Vec::with_capacity(length.min(MAX_INLINE_BYTES));
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let decode = move || {
        let unknown = |_| invalid("a message is damaged, or needs a newer Chiplog".to_owned());
        postcard::from_bytes(&body).map_err(unknown)
    };
    if length <= MAX_INLINE_BYTES { decode() } else { spawn_blocking(decode).await? }
}

fn check_length(length: usize, max_bytes: usize) -> io::Result<usize> {
    match length <= max_bytes {
        true => Ok(length),
        false => {
            Err(invalid(format!("a frame of {length} bytes is over the limit of {max_bytes}")))
        }
    }
}

pub(super) fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
