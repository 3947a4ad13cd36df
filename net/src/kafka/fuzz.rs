//! The fuzz target for the shape check. An input is a request's frame, from its header on.

use bytes::{Buf, Bytes};
use chiplog_fuzz_harness::{Target, within_memory};

use super::samples::write;
use super::{APIS, Incoming, LENGTH_BYTES, decode, frame_size};

pub const SHAPE: Target = Target { name: "shape", samples, check };

/// An item may take one byte on the wire, and a struct or the node of a tree once decoded.
const MAX_GROWTH: usize = 200;

fn samples() -> Vec<Vec<u8>> {
    let versions = APIS.iter().flat_map(|api| api.versions.clone().map(move |it| (api, it)));
    let frames = versions.flat_map(|(api, it)| (0..2).map(move |seed| write(api, it, seed, None)));
    frames.map(|written| written.frame[LENGTH_BYTES..].to_vec()).collect()
}

fn check(input: &[u8]) -> bool {
    let frame = Bytes::from([&(input.len() as u32).to_be_bytes(), input].concat());
    assert_eq!(frame_size(&frame, usize::MAX), Ok(Some(frame.len())));
    let decoded = within_memory((64 << 10) + MAX_GROWTH * input.len(), || decode(frame));
    let Ok(Incoming::Request(header, _)) = decoded else { return false };
    let (key, version) = (header.request_api_key, header.request_api_version);
    let api = APIS.iter().find(|api| api.key == key).unwrap();

    // Or the decoder has read a count that nothing checked.
    let mut rest = Bytes::copy_from_slice(input);
    api.decode(&mut rest, version).unwrap();
    assert_eq!(api.check_shape(input, version), Ok(rest.remaining()));
    true
}

#[test]
fn whatever_passes_the_check_ends_for_the_decoder_where_it_ended_for_the_check() {
    SHAPE.run_seeded(60_000);
}
